/* Collectives on the program's own tensors, with no algorithm and no compression: the broadcast of
 * the starting model, the means of statistics, and the mean model of an evaluation or the finish.
 */
#include "runtime/rounds/round_kind.h"
#include "runtime/rounds/unmixed.h"

#include <math.h>

static hearsay_status run_on(hs_rounds *r, const hs_flat_buffer *v, hs_collective c, bool absent)
{
    if (c.count == 0)
        return HEARSAY_OK;
    c.no_contribution = absent;
    hs_rounds_flatten(r, v);
    HS_TRY(hs_engine_run(r->engine, HS_DEFAULT_STREAM, &c));
    return hs_rounds_unflatten(r, v);
}

/* ---- The collectives ---- */

static hs_collective mean_of(const hs_rounds *r, hs_dense *d)
{
    hs_collective c = hs_dense_collective(d, HEARSAY_EXCHANGE_MEAN);
    c.hint = hs_payload_hint(r);
    return c;
}

/* The weights are made those of a mean: they sum to 1, and none is negative. */
static void merge_statistics(void *self, size_t first, size_t count, void *const *received)
{
    hs_rounds *r = self;
    const hs_flat_buffer *v = &r->model->statistics;
    hs_links links = r->algorithm.links;
    double others = 0;
    for (int j = 0; j < links.degree; j++)
        others += links.weights[j];
    double all = fmax(others, links.row_sum);
    links.row_sum = 1;
    hs_round_view view = hs_round_view_on(v->device, &r->algorithm.misuse);
    view.round.count = count;
    view.links = &links;
    view.received = received;
    view.own = v->flat + first;
    view.round.add_neighbours(&view.round, v->flat + first, (float)(1 / all));
}

static hs_collective statistics_mean(hs_rounds *r, bool among_all)
{
    if (among_all || !r->config->uses_graph || r->algorithm.is_pairwise)
        return mean_of(r, &r->statistics);
    hs_collective c = hs_dense_collective(&r->statistics, HEARSAY_EXCHANGE_NEIGHBOURS);
    c.self = r;
    c.merge = merge_statistics;
    return hs_algorithm_with_neighbours(&r->algorithm, c);
}

/* Statistics are small, so they are not sliced: each rank of a replica carries them all. */
static hs_collective statistics_mean_in_replica(hs_rounds *r)
{
    hs_collective c = mean_of(r, &r->statistics);
    c.group = r->replica.group;
    return c;
}

/* Beside compressed gradients, the dense mean only stands in for their messages. */
static hs_collective gradients_mean(hs_rounds *r)
{
    return r->payload == &hs_payload_gradient_messages ? mean_of(r, &r->gradients)
                                                       : hs_payload_dense_gradients_collective(r);
}

static hs_collective broadcast_of(hs_rounds *r, const hs_flat_buffer *v)
{
    hs_dense *x = r->x->whole ? &r->replica.parameters.whole : &r->parameters;
    hs_collective c = hs_dense_broadcast(v == &r->model->statistics ? &r->statistics : x);
    c.group = (hs_group){NULL, r->everyone->count, r->everyone->dense_rank};
    if (r->replica.is_cut && v == &r->model->parameters)
        c.count = r->replica.parameters.common;
    return c;
}

hearsay_status hs_sync_reserve(hs_rounds *r)
{
    const hs_collective all[] = {broadcast_of(r, &r->model->parameters),
                                 broadcast_of(r, &r->model->statistics),
                                 hs_replica_broadcast_slices(&r->replica),
                                 statistics_mean_in_replica(r),
                                 mean_of(r, &r->parameters),
                                 statistics_mean(r, true),
                                 gradients_mean(r),
                                 statistics_mean(r, false)};
    for (size_t i = 0; i < HS_COUNT(all); i++)
        HS_TRY(hs_payload_reserve(r, HS_DEFAULT_STREAM, all[i]));
    return HEARSAY_OK;
}

hearsay_status hs_rounds_broadcast_unmixed(hs_rounds *r, hearsay_kind kind, int64_t steps_done)
{
    hs_group everyone = {NULL, r->everyone->count, r->everyone->dense_rank};
    hs_group holders = r->replica.holders.size > 0 ? r->replica.holders : everyone;
    HS_TRY(
        hs_unmixed_broadcast(r->engine, r->model, (hs_unmixed){kind, false, everyone}, steps_done));
    return hs_unmixed_broadcast(r->engine, r->model, (hs_unmixed){kind, true, holders}, steps_done);
}

hearsay_status hs_sync_broadcast_model(hs_rounds *r)
{
    const hs_model *m = r->model;
    HS_TRY(hs_rounds_broadcast_unmixed(r, HEARSAY_CONSTANT, 0));
    HS_TRY(hs_rounds_broadcast_unmixed(r, HEARSAY_BUFFER, 0));
    HS_TRY(run_on(r, &m->parameters, broadcast_of(r, &m->parameters), false));
    HS_TRY(run_on(r, &m->parameters, hs_replica_broadcast_slices(&r->replica), false));
    return run_on(r, &m->statistics, broadcast_of(r, &m->statistics), false);
}

hearsay_status hs_sync_average_parameters(hs_rounds *r, bool absent)
{
    return run_on(r, r->x, mean_of(r, &r->parameters), absent);
}

hearsay_status hs_sync_average_statistics(hs_rounds *r, bool among_all, bool absent)
{
    if (r->config->replica_size > 1)
        HS_TRY(run_on(r, &r->model->statistics, statistics_mean_in_replica(r), false));
    return run_on(r, &r->model->statistics, statistics_mean(r, among_all), absent);
}

/* ---- The mean model ---- */

/* The round in flight stays unapplied, since an evaluation restores the model from before. A round
 * that never ends has been stopped for the mean, and is left ready for another launch. */
hearsay_status hs_rounds_take_mean_model(hs_rounds *r, bool is_behind)
{
    bool has_slices = r->config->replica_size > 1, absent = is_behind && !r->kind->mixes_model;
    if (has_slices)
        hs_flat_buffer_flatten(&r->model->parameters);
    HS_TRY(hs_rounds_complete(r));
    if (r->is_unapplied)
        HS_TRY(hs_overlapped_exchange_copy(r, true, false));
    r->is_unsent = r->kind->settle != NULL;
    HS_TRY(hs_sync_average_parameters(r, absent));
    HS_TRY(hs_sync_average_statistics(r, true, absent));
    return has_slices ? hs_hierarchical_gather_model(r) : HEARSAY_OK;
}

hearsay_status hs_rounds_save_own_model(hs_rounds *r)
{
    HS_TRY(hs_flat_buffer_save(&r->model->parameters, &r->own_parameters));
    return hs_flat_buffer_save(&r->model->statistics, &r->own_statistics);
}

hearsay_status hs_rounds_restore_own_model(hs_rounds *r)
{
    hearsay_status status = hs_flat_buffer_restore(&r->model->parameters, &r->own_parameters);
    HS_TRY(hs_flat_buffer_restore(&r->model->statistics, &r->own_statistics));
    return status;
}
