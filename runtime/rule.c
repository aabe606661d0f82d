#include "runtime/rule.h"

#include "base/clock.h"
#include "runtime/poison.h"

#include <stdlib.h>

/* ---- A round ---- */

static void timed(double *seconds, void (*work)(const hs_round *), const hs_round *round)
{
    double began = hs_now();
    if (work && round->count > 0)
        work(round);
    *seconds += hs_now() - began;
}

static hs_round view_of(const hs_rule *r, hs_range range, void *const *received)
{
    hs_round view = r->whole;
    view.count = range.count;
    view.x += range.first;
    for (int i = 0; i < HS_MAX_STATE && view.state[i]; i++)
        view.state[i] += range.first;
    view.received = received;
    view.message = hs_wire_packets(&r->wire, range);
    return view;
}

static void send_range(void *self, size_t first, size_t count)
{
    const hs_rule *r = self;
    hs_range range = hs_wire_entries(&r->wire, first, count);
    hs_round view = view_of(r, range, NULL);
    if (r->config->algorithm->send && !r->config->plan.background)
        r->config->algorithm->send(&view);
    hs_wire_pack(&r->wire, range);
}

static void merge_range(void *self, size_t first, size_t count, void *const *received)
{
    const hs_rule *r = self;
    hs_range range = hs_wire_entries(&r->wire, first, count);
    hs_round view = view_of(r, range, received);
    if (r->config->plan.exchange != HS_NEIGHBOURS)
        hs_wire_unpack(&r->wire, range);
    if (r->config->algorithm->merge)
        r->config->algorithm->merge(&view);
}

hs_collective hs_with_neighbours(const hs_rule *r, hs_collective c)
{
    c.neighbours = r->neighbours;
    c.degree = r->whole.degree;
    c.greatest_degree = hs_greatest_degree(r->config->graph);
    return c;
}

/* A message travels in words, so that no stripe ends within a number. */
enum { WORD = 8 };

static hearsay_status inspect_message(void *self, hs_outgoing out)
{
    hs_rule *r = self;
    size_t first = out.first * WORD, end = first + out.count * WORD;
    if (first == 0)
        r->next_part = r->next_part_at = 0;
    for (size_t at = r->next_part_at; at < end; r->next_part++, r->next_part_at = at) {
        hs_span span = hs_numbers_of_part(&r->compressor, r->next_part, &at);
        if (!hs_span_is_finite(span, out.data, first, end - first))
            return hs_name_poison(r->parameters, r->whole.x);
        if (at > end)
            break;
    }
    return HEARSAY_OK;
}

hs_collective hs_rule_collective(hs_rule *r)
{
    hs_exchange exchange = r->config->plan.exchange;
    if (exchange == HS_COMPRESSED)
        return hs_with_neighbours(
            r, (hs_collective){HS_EXCHANGE, r->whole.message, r->message_bytes / WORD, WORD,
                               .device = r->whole.device, .inspect = inspect_message,
                               .inspector = r, .into = r->messages});
    hs_collective c = hs_wire_collective(&r->wire, exchange);
    c.self = r;
    c.prepare = send_range;
    c.merge = merge_range;
    return exchange == HS_NEIGHBOURS ? hs_with_neighbours(r, c) : c;
}

static hearsay_status merge_messages(hs_rule *r)
{
    hs_device *device = r->whole.device;
    if (!r->unmerged)
        return HEARSAY_OK;
    for (int j = 0; j < r->whole.degree; j++) {
        uint32_t damaged;
        hs_receive_message(&r->compressor, r->messages[j], r->damaged);
        HS_TRY(device->copy(device, &damaged, r->damaged, sizeof damaged));
        if (damaged)
            return hs_fail(HEARSAY_ERROR_PEER, "rank %d sent a damaged message",
                           hs_rank_at(r->roster, r->neighbours[j]));
    }
    timed(&r->mixing_seconds, r->config->algorithm->merge, &r->whole);
    r->unmerged = false;
    return HEARSAY_OK;
}

void hs_rule_send(hs_rule *r)
{
    timed(&r->mixing_seconds, r->config->algorithm->send, &r->whole);
}

hearsay_status hs_rule_run(hs_rule *r, bool behind)
{
    r->unmerged = r->config->plan.exchange == HS_COMPRESSED;
    if (r->unmerged)
        timed(&r->compression_seconds, r->config->algorithm->send, &r->whole);
    hs_collective c = hs_rule_collective(r);
    if (behind)
        return hs_engine_start(r->engine, HS_ROUND_LANE, &c);
    HS_TRY(hs_engine_run(r->engine, HS_ROUND_LANE, &c));
    return merge_messages(r);
}

hearsay_status hs_rule_complete(hs_rule *r)
{
    HS_TRY(hs_engine_wait(r->engine, HS_ROUND_LANE));
    return merge_messages(r);
}

/* ---- Starting, and starting again ---- */

void hs_rule_start(hs_rule *r, const float *model)
{
    hs_device *device = r->whole.device;
    size_t bytes = r->whole.count * sizeof(float);
    for (int i = 0; i < HS_MAX_STATE; i++)
        if (r->config->plan.state[i].starts_as_model)
            device->copy(device, r->whole.state[i], model, bytes);
    if (r->wire.keeps_base)
        device->copy(device, r->wire.base, model, bytes);
}

/* A round that broke may have left poison in it that had yet to be inspected. */
static hearsay_status share(hs_rule *r, float *vector)
{
    hs_wire wire = hs_wire_for(r->parameters, vector);
    hs_collective c = hs_wire_broadcast(&wire);
    return hs_engine_run(r->engine, HS_PLAIN_LANE, &c);
}

hearsay_status hs_rule_repair(hs_rule *r)
{
    for (int i = 0; i < HS_MAX_STATE; i++)
        if (r->config->plan.state[i].shared)
            HS_TRY(share(r, r->whole.state[i]));
    if (r->wire.keeps_base)
        HS_TRY(share(r, r->wire.base));
    timed(&r->mixing_seconds, r->config->algorithm->repair, &r->whole);
    return HEARSAY_OK;
}

static void *take(hs_rule *r, size_t bytes, const char *what)
{
    return hs_store_take(r->store, r->whole.device, bytes, what);
}

/* A loss can raise a rank's degree, as when a star's hub dies. */
static hearsay_status make_room_for_messages(hs_rule *r, int degree)
{
    if (r->messages && degree <= r->message_count)
        return HEARSAY_OK;
    void **messages = hs_allocate((size_t)degree, sizeof *messages, "compressed messages");
    if (!messages)
        return HEARSAY_ERROR_SYSTEM;
    for (int j = 0; j < degree; j++)
        messages[j] = r->messages && j < r->message_count
                          ? r->messages[j]
                          : take(r, hs_message_room(&r->compressor), "a compressed message");
    free(r->messages);
    r->whole.received = r->messages = messages;
    r->message_count = degree;
    return HEARSAY_OK;
}

hearsay_status hs_rule_connect(hs_rule *r)
{
    r->unmerged = false;
    if (!hs_uses_graph(&r->config->plan))
        return HEARSAY_OK;
    hs_graph graph = r->config->graph;
    int place = r->roster->place, degree = r->whole.degree = hs_neighbours(graph, place, NULL);
    free(r->neighbours);
    free(r->weights);
    r->neighbours = hs_allocate((size_t)degree, sizeof *r->neighbours, "the graph");
    r->whole.weight = r->weights = hs_allocate((size_t)degree, sizeof *r->weights, "the graph");
    if (!r->neighbours || !r->weights)
        return HEARSAY_ERROR_SYSTEM;
    hs_neighbours(graph, place, r->neighbours);
    for (int j = 0; j < degree; j++)
        r->weights[j] = hs_edge_weight(graph, place, r->neighbours[j]);
    return r->whole.compressor ? make_room_for_messages(r, degree) : HEARSAY_OK;
}

/* ---- Opening and closing ---- */

static hearsay_status cut_into_parts(hs_rule *r, const hs_model *model)
{
    r->parts = hs_allocate(model->count, sizeof *r->parts, "the table of tensors");
    if (!r->parts)
        return HEARSAY_ERROR_SYSTEM;
    bool each_tensor = r->config->settings[HS_SCOPE].number == HS_EACH_TENSOR;
    size_t n = 0;
    for (const hearsay_tensor *t = model->tensors; t < model->tensors + model->count; t++) {
        if (t->kind == HEARSAY_PARAMETER && t->count > 0) {
            n += each_tensor || n == 0;
            r->parts[n - 1] += t->count;
        }
    }
    r->compressor.parts = r->parts;
    r->compressor.part_count = n;
    return HEARSAY_OK;
}

static hearsay_status prepare_compression(hs_rule *r, const hs_model *model)
{
    r->compressor = r->config->compressor;
    r->compressor.device = r->whole.device;
    HS_TRY(cut_into_parts(r, model));
    r->message_bytes = hs_message_bytes(&r->compressor);
    r->compressor.scratch = take(r, hs_scratch_bytes(&r->compressor), "scratch");
    r->damaged = take(r, sizeof *r->damaged, "scratch");
    r->whole.message = take(r, hs_message_room(&r->compressor), "a compressed message");
    r->whole.compressor = &r->compressor;
    return hs_rule_connect(r);
}

hearsay_status hs_rule_open(hs_rule *r, const hs_config *config, hs_engine *engine, hs_model *model,
                            float *x, const hs_roster *roster)
{
    const hs_plan *plan = &config->plan;
    size_t count = model->parameters.count;
    hs_device *device = model->parameters.device;
    *r = (hs_rule){config,        engine,
                   &model->store, &model->parameters,
                   roster,        .whole = {count, x, .option = plan->option, .device = device}};
    for (int i = 0; i < HS_MAX_STATE && plan->state[i].name; i++)
        r->whole.state[i] = take(r, count * sizeof(float), "the algorithm's state");
    if (plan->exchange == HS_COMPRESSED)
        return prepare_compression(r, model);
    r->wire = hs_wire_for(r->parameters, plan->travels == HS_X ? x : r->whole.state[plan->travels]);
    r->whole.coding = hs_coding_of(config->compressor.method);
    if (config->narrow && plan->exchange != HS_NOTHING)
        hs_wire_narrow(&r->wire, r->store, r->whole.coding, plan->exchange, plan->base,
                       r->whole.state[0]);
    return hs_rule_connect(r);
}

void hs_rule_close(hs_rule *r)
{
    free(r->messages);
    free(r->parts);
    free(r->weights);
    free(r->neighbours);
}
