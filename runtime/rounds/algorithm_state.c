#include "runtime/rounds/algorithm_state.h"

#include "base/clock.h"
#include "base/random.h"

/* ---- The callbacks ---- */

static hs_view view_of(hs_rule *r, hs_range range)
{
    hs_view view = hs_view_on(r->vector->device, &r->misuse);
    hearsay_round *round = &view.round;
    round->count = range.count;
    round->x = range.count ? r->whole.x + range.first : NULL;
    for (int i = 0; i < HEARSAY_MAX_STATE && r->whole.state[i]; i++)
        round->state[i] = r->whole.state[i] + range.first;
    round->option = r->config->plan.option;
    round->lr = r->whole.lr;
    round->ranks = r->rank_map->count;
    round->number = r->whole.number;
    round->mass = r->whole.mass;
    return view;
}

static hs_view round_on(hs_rule *r, hs_range range)
{
    hs_view view = view_of(r, range);
    if (hs_asks_for_compressor(r->config)) {
        view.message = r->messages.own;
        view.compressor = &r->messages.compressor;
    } else if (range.count > 0) {
        view.own = r->wire.v + range.first;
        view.message = hs_wire_packets(&r->wire, range);
        view.quantization = r->wire.quantization;
    }
    return view;
}

static void call(void (*work)(const hearsay_round *), hs_view *view)
{
    if (work && view->round.count > 0)
        work(&view->round);
}

static void send(hs_rule *r, hs_range range)
{
    hs_view view = round_on(r, range);
    call(r->config->algorithm->send, &view);
    if (view.compressor && range.count > 0 && !view.has_message && !r->misuse)
        r->misuse = "has a `send` that did not call compress";
}

static void merge(hs_rule *r, hs_range range, void *const *received)
{
    static float half = 0.5F;
    static const hs_links pair = {.degree = 1, .weights = &half, .row_sum = 1};
    hs_view view = round_on(r, range);
    if (hs_uses_graph(&r->config->plan))
        view.links = hs_swaps(r->config) ? &pair : &r->links;
    view.received = received;
    view.round.mass = r->mass;
    view.has_message = true;
    if (r->config->plan.background) /* the program is working on it */
        view.round.x = NULL;
    call(r->config->algorithm->merge, &view);
}

hearsay_status hs_rule_status(const hs_rule *r)
{
    if (!r->misuse)
        return HEARSAY_OK;
    return hs_fail(HEARSAY_ERROR_USAGE, "the algorithm %s %s", r->config->algorithm->name,
                   r->misuse);
}

/* ---- What travels ---- */

static void send_range(void *self, size_t first, size_t count)
{
    hs_rule *r = self;
    hs_range range = hs_wire_entries(&r->wire, first, count);
    hs_timeline_begin(r->arena->timeline, HS_ROUND_TRACK, "send");
    if (!r->config->plan.background)
        send(r, range);
    hs_wire_pack(&r->wire, range);
    hs_timeline_end(r->arena->timeline, HS_ROUND_TRACK);
}

static void merge_range(void *self, size_t first, size_t count, void *const *received)
{
    hs_rule *r = self;
    hs_range range = hs_wire_entries(&r->wire, first, count);
    hs_timeline_begin(r->arena->timeline, HS_ROUND_TRACK, "merge");
    if (!hs_uses_graph(&r->config->plan))
        hs_wire_unpack(&r->wire, range);
    merge(r, range, received);
    hs_timeline_end(r->arena->timeline, HS_ROUND_TRACK);
}

hs_collective hs_with_neighbours(const hs_rule *r, hs_collective c)
{
    c.senders = r->links.senders;
    c.degree = r->links.degree;
    c.receivers = r->links.receivers;
    c.receiver_count = r->links.receiver_count;
    c.greatest_degree = r->config->graph.greatest_degree;
    if (hs_swaps(r->config))
        c.degree = c.receiver_count = c.greatest_degree = 1;
    return c;
}

hs_collective hs_rule_collective(hs_rule *r)
{
    if (hs_sends_messages(r->config))
        return hs_with_neighbours(r, hs_messages_exchange(&r->messages));
    hs_collective c = hs_wire_collective(&r->wire, r->config->plan.exchange);
    c.self = r;
    c.prepare = send_range;
    c.merge = merge_range;
    return c.type == HS_NEIGHBOUR_EXCHANGE ? hs_with_neighbours(r, c) : c;
}

static void merge_mass(void *self, size_t first, size_t count, void *const *received)
{
    hs_rule *r = self;
    double own = r->whole.mass;
    r->mass = r->links.row_sum * own;
    for (int j = 0; j < r->links.degree; j++)
        r->mass += r->links.weights[j] * (*(const double *)received[j] - own);
}

static hs_collective mass_exchange(hs_rule *r)
{
    return hs_with_neighbours(r, (hs_collective){HS_NEIGHBOUR_EXCHANGE, &r->whole.mass, 1,
                                                 sizeof(double), r, .merge = merge_mass,
                                                 .then = &r->weighing});
}

/* ---- A round ---- */

void hs_rule_aim(hs_rule *r, hs_schedule_entry turn, double lr)
{
    const hs_config *c = r->config;
    r->whole.lr = lr;
    r->whole.number = turn.number;
    r->whole.mass = r->mass;
    r->wire.part = hs_fragment_of(r->whole.count, turn.fragment, c->schedule.fragments);
    if (hs_graph_changes(&c->graph))
        hs_links_fill(&r->links, &c->graph, r->rank_map->dense_rank, turn.number);
    if (hs_sends_messages(c)) {
        uint64_t own = hs_random(~c->graph.seed, (uint64_t)r->rank_map->dense_rank);
        hs_messages_choose(&r->messages, turn, hs_random(own, (uint64_t)turn.step));
    }
}

static hearsay_status merge_messages(hs_rule *r)
{
    if (!r->unmerged)
        return hs_rule_status(r);
    hs_timeline_begin(r->arena->timeline, HS_PROGRAM_TRACK, "merge");
    double began = hs_now();
    for (int j = 0; j < r->links.degree; j++)
        HS_TRY(hs_messages_receive(&r->messages, j,
                                   hs_rank_map_rank(r->rank_map, r->links.senders[j])));
    if (r->config->gathers && r->wire.part.count > 0)
        hs_messages_unpack(&r->messages, &r->wire, r->rank_map->dense_rank, r->rank_map->count);
    merge(r, r->wire.part, r->messages.received);
    r->mixing_seconds += hs_now() - began;
    hs_timeline_end(r->arena->timeline, HS_PROGRAM_TRACK);
    r->unmerged = false;
    return hs_rule_status(r);
}

void hs_rule_send(hs_rule *r)
{
    send(r, r->wire.part);
}

hearsay_status hs_rule_run(hs_rule *r, bool behind)
{
    r->unmerged = hs_sends_messages(r->config);
    if (r->unmerged) {
        hs_timeline_begin(r->arena->timeline, HS_PROGRAM_TRACK, "compress");
        double began = hs_now();
        send(r, r->wire.part);
        if (r->config->gathers && r->wire.part.count > 0)
            hs_messages_pack(&r->messages, &r->wire);
        r->compression_seconds += hs_now() - began;
        hs_timeline_end(r->arena->timeline, HS_PROGRAM_TRACK);
    }
    HS_TRY(hs_rule_status(r));
    r->weighing = hs_rule_collective(r);
    hs_collective c = r->config->graph.needs_push_sum_weight ? mass_exchange(r) : r->weighing;
    if (behind)
        return hs_engine_start(r->engine, HS_ROUND_STREAM, &c);
    HS_TRY(hs_engine_run(r->engine, HS_ROUND_STREAM, &c));
    return merge_messages(r);
}

hearsay_status hs_rule_complete(hs_rule *r)
{
    HS_TRY(hs_swaps(r->config) ? hs_engine_close_swaps(r->engine)
                               : hs_engine_wait(r->engine, HS_ROUND_STREAM));
    return merge_messages(r);
}

/* ---- Starting, and starting again ---- */

void hs_rule_start(hs_rule *r, const float *model)
{
    hs_device *device = r->vector->device;
    size_t bytes = r->whole.count * sizeof(float);
    for (int i = 0; i < HEARSAY_MAX_STATE; i++)
        if (r->config->plan.state[i].starts_as_model)
            device->copy(device, r->whole.state[i], model, bytes);
    if (r->wire.keeps_base)
        device->copy(device, r->wire.base, model, bytes);
}

/* A round that broke may have left poison in it that had yet to be inspected. */
static hearsay_status share(hs_rule *r, float *vector)
{
    hs_wire wire = hs_wire_for(r->vector, vector);
    hs_collective c = hs_wire_broadcast(&wire);
    return hs_engine_run(r->engine, HS_DEFAULT_STREAM, &c);
}

hearsay_status hs_rule_repair(hs_rule *r)
{
    for (int i = 0; i < HEARSAY_MAX_STATE; i++)
        if (r->config->plan.state[i].shared)
            HS_TRY(share(r, r->whole.state[i]));
    if (r->wire.keeps_base)
        HS_TRY(share(r, r->wire.base));
    if (r->config->low_rank)
        HS_TRY(hs_factors_repair(&r->factors, r->engine));
    r->whole.mass = r->mass = 1;
    hs_view view = view_of(r, (hs_range){0, r->whole.count});
    call(r->config->algorithm->repair, &view);
    return hs_rule_status(r);
}

hearsay_status hs_reserve_for_any_round(const hs_rule *r, hs_stream_id stream, hs_collective c)
{
    if (c.type == HS_NEIGHBOUR_EXCHANGE && !hs_swaps(r->config))
        c.degree = c.receiver_count = r->links.room;
    return c.count > 0 ? hs_engine_reserve(r->engine, stream, &c) : HEARSAY_OK;
}

hearsay_status hs_rule_connect(hs_rule *r)
{
    const hs_config *c = r->config;
    int dense_rank = r->rank_map->dense_rank;
    r->unmerged = false;
    if (hs_uses_graph(&c->plan) || c->gathers) {
        HS_TRY(hs_links_reserve(&r->links, hs_graph_max_degree_of(&c->graph, dense_rank)));
        hs_links_fill(&r->links, &c->graph, dense_rank, 0);
    }
    if (hs_sends_messages(c))
        HS_TRY(hs_messages_reserve(&r->messages, r->links.room));
    HS_TRY(hs_arena_status(r->arena, c->algorithm->name));
    if (c->graph.needs_push_sum_weight)
        HS_TRY(hs_reserve_for_any_round(r, HS_ROUND_STREAM, mass_exchange(r)));
    if (c->low_rank)
        return hs_factors_reserve(&r->factors, r->engine);
    if (hs_compresses_gradients(c)) {
        hs_collective longest = hs_rule_collective(r);
        longest.count = r->messages.room / longest.width;
        return hs_reserve_for_any_round(r, HS_ROUND_STREAM, longest);
    }
    for (int64_t f = 0; c->plan.exchange != HEARSAY_EXCHANGE_NONE && f < c->schedule.fragments;
         f++) {
        hs_rule_aim(r, (hs_schedule_entry){0, r->whole.number, f}, r->whole.lr);
        HS_TRY(hs_reserve_for_any_round(r, HS_ROUND_STREAM, hs_rule_collective(r)));
    }
    return HEARSAY_OK;
}

/* ---- Opening and closing ---- */

hearsay_status hs_rule_open(hs_rule *r, const hs_config *config, hs_engine *engine,
                            const hs_flat_buffer *v, float *x, const hs_rank_map *rank_map)
{
    const hearsay_plan *plan = &config->plan;
    *r = (hs_rule){config, engine, v->arena, v, rank_map, {v->count, x}, .mass = 1};
    for (int i = 0; i < HEARSAY_MAX_STATE && plan->state[i].name; i++)
        r->whole.state[i] = hs_arena_allocate(r->arena, v->device, v->count * sizeof(float),
                                              "the algorithm's state");
    r->wire = hs_wire_for(v, plan->travels == HEARSAY_X ? x : r->whole.state[plan->travels]);
    bool is_narrow = config->narrow && plan->exchange != HEARSAY_EXCHANGE_NONE;
    if (is_narrow)
        hs_wire_narrow(&r->wire, r->arena, hs_quantization_of(config->compressor.method));
    if ((is_narrow && !hs_uses_graph(plan)) || hs_keeps_residual(config))
        hs_wire_feed_back(&r->wire, r->arena, plan->base, r->whole.state[0]);
    if (config->low_rank)
        return hs_factors_open(&r->factors, config, v, r->wire.residual, rank_map->dense_rank);
    return hs_sends_messages(config) ? hs_messages_open(&r->messages, config, v, x) : HEARSAY_OK;
}

void hs_rule_close(hs_rule *r)
{
    hs_messages_close(&r->messages);
    hs_links_free(&r->links);
}
