#include "runtime/rounds/payload.h"

#include "base/clock.h"

void hs_payload_begin_span(hs_rounds *r, const char *name)
{
    hs_timeline_begin(r->model->arena.timeline, HS_PROGRAM_TRACK, name);
    r->span_began = hs_now();
}

void hs_payload_end_span(hs_rounds *r, double *seconds)
{
    *seconds += hs_now() - r->span_began;
    hs_timeline_end(r->model->arena.timeline, HS_PROGRAM_TRACK);
}

/* ---- A round ---- */

static hs_collective exchange_of_scalars(hs_rounds *r)
{
    hs_collective c = hs_scalars_exchange(&r->algorithm.scalars);
    c.then = &r->transfer;
    return hs_algorithm_with_neighbours(&r->algorithm, c);
}

void hs_payload_select(hs_rounds *r, hs_schedule_entry entry, double lr)
{
    hs_algorithm_select(&r->algorithm, entry, lr);
    if (r->messages.own)
        hs_messages_select(&r->messages, entry, hs_algorithm_seed(&r->algorithm, entry.step));
}

hearsay_status hs_payload_transfer(hs_rounds *r, hs_collective c, bool nonblocking)
{
    HS_TRY(hs_algorithm_status(&r->algorithm));
    r->transfer = c;
    if (hs_scalars_travel(&r->algorithm.scalars))
        c = exchange_of_scalars(r);
    return (nonblocking ? hs_engine_start : hs_engine_run)(r->engine, HS_ROUND_STREAM, &c);
}

hearsay_status hs_payload_merge(hs_rounds *r)
{
    if (r->is_unmerged) {
        hs_payload_begin_span(r, "merge");
        HS_TRY(r->payload->merge(r));
        hs_payload_end_span(r, &r->mixing_seconds);
        r->is_unmerged = false;
    }
    return hs_algorithm_status(&r->algorithm);
}

hearsay_status hs_payload_drop(hs_rounds *r)
{
    bool was_sent = r->is_unmerged;
    r->is_unmerged = false;
    return was_sent && r->payload->take_back ? r->payload->take_back(r) : HEARSAY_OK;
}

hearsay_status hs_payload_run(hs_rounds *r)
{
    HS_TRY(r->payload->send(r, false));
    return hs_payload_merge(r);
}

/* ---- Memory ---- */

void hs_payload_keep(hs_rounds *r, const char *name, float *data, size_t count)
{
    r->saved[r->saved_count++] = (hs_saved_vector){"", name, data, count};
}

void hs_payload_add_feedback(hs_rounds *r, hs_dense *d, const char *name, hearsay_base base)
{
    hs_arena *arena = &r->model->arena;
    size_t bytes = d->count * sizeof(float);
    if (!r->config->error_feedback)
        return;
    d->residual = hs_arena_allocate(arena, d->device, bytes, "the error feedback");
    hs_payload_keep(r, name, d->residual, d->count);
    /* An eager step has applied the residual already, and on a graph the model has never lost it.
     * So there it goes to a joiner with the model. */
    r->saved[r->saved_count - 1].is_own = !d->own_term && !r->config->uses_graph;
    if (base == HEARSAY_BASE_FIRST_STATE)
        d->base = r->algorithm.whole.state[0];
    if (base == HEARSAY_BASE_LAST_RESULT) {
        d->base = hs_arena_allocate(arena, d->device, bytes, "the last agreed model");
        d->keeps_base = true;
        hs_payload_keep(r, "last_result", d->base, d->count);
    }
}

hearsay_status hs_payload_reserve(hs_rounds *r, hs_stream_id stream, hs_collective c)
{
    if (c.type == HS_NEIGHBOUR_EXCHANGE && !r->algorithm.is_pairwise)
        c.degree = c.receiver_count = r->algorithm.links.capacity;
    return c.count > 0 ? hs_engine_reserve(r->engine, stream, &c) : HEARSAY_OK;
}

/* The chain is slow, and a job with compressed messages may take such a mean in every round. So it
 * does without the chain while the buffers of an all-reduce have not begun to grow with the ranks.
 */
hs_allreduce_hint hs_payload_hint(const hs_rounds *r)
{
    bool is_large = r->algorithm.rank_map->count > HS_RANKS_WITHIN_BUDGET;
    return r->config->uses_graph || (r->messages.own && is_large) ? HS_HINT_CHAIN : HS_HINT_NONE;
}

hearsay_status hs_payload_connect(hs_rounds *r)
{
    hs_algorithm_state *a = &r->algorithm;
    const hs_graph *graph = &a->plan.graph;
    if (r->config->uses_graph) {
        HS_TRY(hs_links_reserve(&a->links, hs_graph_max_degree_of(graph, a->rank_map->dense_rank)));
        hs_links_fill(&a->links, graph, a->rank_map->dense_rank, 0);
    }
    if (r->messages.own)
        HS_TRY(hs_payload_messages_connect(r));
    HS_TRY(hs_arena_status(&r->model->arena, r->config->algorithm->name));
    if (hs_scalars_travel(&a->scalars))
        HS_TRY(hs_payload_reserve(r, HS_ROUND_STREAM, exchange_of_scalars(r)));
    for (int64_t f = 0; r->payload->reserve && f < r->config->schedule.fragments; f++) {
        hs_payload_select(r, (hs_schedule_entry){0, a->whole.number, f}, a->whole.lr);
        HS_TRY(r->payload->reserve(r));
    }
    return HEARSAY_OK;
}
