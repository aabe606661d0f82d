/* Restoring the algorithm's invariant after a change of members. docs/faults.md and docs/joining.md
 * say what that comes to under each rule. */
#include "runtime/rounds/round_kind.h"

/* The broadcast is checked, since a round that broke may have left a NaN in the vector. */
static hearsay_status broadcast_state(hs_rounds *r, float *vector, int source)
{
    hs_dense dense = hs_dense_of(r->algorithm.sent.checked, vector);
    hs_collective c = hs_dense_broadcast(&dense);
    c.root = source;
    return hs_engine_run(r->engine, HS_DEFAULT_STREAM, &c);
}

/* Under an eager step, the ranks' states differ by what each has yet to take back. So they are made
 * equal as the own terms and their residuals are dropped. A mean loses no rank's progress. */
static hearsay_status settle_own_terms(hs_rounds *r)
{
    hs_algorithm_state *a = &r->algorithm;
    const hs_dense *sent = &a->sent;
    float *const dropped[] = {sent->v, sent->own_term, sent->residual};
    for (size_t i = 0; i < HS_COUNT(dropped); i++)
        if (dropped[i])
            sent->device->clear(sent->device, dropped[i], sent->count * sizeof(float));
    for (int i = 0; i < HEARSAY_MAX_STATE; i++) {
        float *state = a->whole.state[i];
        if (!state || state == sent->v || state == sent->own_term)
            continue;
        hs_dense dense = hs_dense_of(sent->checked, state);
        hs_collective c = hs_dense_collective(&dense, HEARSAY_EXCHANGE_MEAN);
        c.hint = hs_payload_hint(r);
        HS_TRY(hs_engine_run(r->engine, HS_DEFAULT_STREAM, &c));
    }
    return HEARSAY_OK;
}

static hearsay_status repair_locally(hs_algorithm_state *a)
{
    if (a->scattered)
        hs_flat_buffer_flatten(a->scattered);
    hs_algorithm_repair(a);
    if (a->scattered)
        HS_TRY(hs_flat_buffer_release(a->scattered));
    return hs_algorithm_status(a);
}

/* The rounds' own x may be a copy that is out of date, so this reads the program's tensors. */
static hearsay_status restart(hs_rounds *r)
{
    hs_flat_buffer_flatten(&r->model->parameters);
    HS_TRY(hs_algorithm_restart(&r->algorithm, r->x));
    return hs_flat_buffer_release(&r->model->parameters);
}

hearsay_status hs_repair_reset_state(hs_rounds *r, int source)
{
    hs_algorithm_state *a = &r->algorithm;
    if (a->plan.declared.restarts)
        HS_TRY(restart(r));
    if (a->sent.own_term)
        HS_TRY(settle_own_terms(r));
    for (int i = 0; i < HEARSAY_MAX_STATE; i++)
        for (int copy = 0; a->plan.declared.state[i].shared && copy < a->copies; copy++)
            HS_TRY(broadcast_state(r, a->states[i] + (size_t)copy * a->whole.count, source));
    if (a->sent.keeps_base)
        HS_TRY(broadcast_state(r, a->sent.base, source));
    if (r->payload->repair)
        HS_TRY(r->payload->repair(r, source));
    return repair_locally(a);
}

static hearsay_status rebuild_copy(hs_rounds *r)
{
    hs_algorithm_state *a = &r->algorithm;
    hs_dense dense = hs_dense_of(a->sent.checked, a->whole.state[a->plan.declared.rebuilt_from]);
    hs_collective c = hs_dense_collective(&dense, HEARSAY_EXCHANGE_NEIGHBOURS);
    c.self = a;
    c.merge = hs_algorithm_rebuild;
    c = hs_algorithm_with_neighbours(a, c);
    hs_scalars_restart(&a->scalars);
    HS_TRY(hs_engine_run(r->engine, HS_DEFAULT_STREAM, &c));
    return hs_algorithm_status(a);
}

/* The ranks may have stopped at different rounds, so a cycle is gone through from its start. */
static hearsay_status rebuild_state(hs_rounds *r)
{
    hs_algorithm_state *a = &r->algorithm;
    if (a->plan.declared.graph != HEARSAY_GRAPH_CYCLE)
        return rebuild_copy(r);
    hearsay_status status = HEARSAY_OK;
    for (int round = 0; status == HEARSAY_OK && round < hs_graph_cycle(&a->plan.graph); round++) {
        hs_algorithm_select_graph(a, round);
        status = rebuild_copy(r);
    }
    hs_algorithm_select_graph(a, a->whole.number);
    return status;
}

/* The joiners' scalars are at their starts, so each scalar's sum over the ranks is still the sum of
 * its starts. Scalars that travel no more would never even out. */
static hearsay_status keep_state(hs_rounds *r, bool is_joiner)
{
    hs_algorithm_state *a = &r->algorithm;
    if (!hs_scalars_travel(&a->scalars))
        hs_scalars_restart(&a->scalars);
    return is_joiner ? repair_locally(a) : HEARSAY_OK;
}

static void reduce_equal(const void *unused, hs_reduce_args args)
{
    int64_t common = *(const int64_t *)args.parts[0];
    for (int i = 1; i < args.n; i++)
        common = *(const int64_t *)args.parts[i] == common ? common : -1;
    *(int64_t *)args.out = common;
}

/* A blocking mean leaves the shared state equal. So if a loss has come between the same two rounds
 * on all ranks, the survivors need not wait for a broadcast as large as several models. */
static hearsay_status find_if_intact(hs_rounds *r, int64_t intact_after, bool *is_intact)
{
    const hs_config *c = r->config;
    if (!hs_config_is_joinable(c) || c->round != HS_ROUND_BLOCKING || c->uses_graph ||
        c->replica_size > 1 || c->algorithm->repair || c->plan.restarts)
        return HEARSAY_OK;
    hs_collective all = {HS_ALLREDUCE,        &intact_after,          1,
                         sizeof intact_after, .reduce = reduce_equal, .hint = HS_HINT_TREE};
    HS_TRY(hs_engine_run(r->engine, HS_DEFAULT_STREAM, &all));
    *is_intact = intact_after >= 0;
    return HEARSAY_OK;
}

static hearsay_status repair_state(hs_rounds *r, hs_change change, int64_t intact_after)
{
    const hearsay_plan *plan = hs_rounds_plan(r);
    bool needs_repair = r->config->algorithm->repair || plan->restarts;
    if (change.is_clean && (plan->repairs_joiners_alone || !needs_repair) &&
        plan->exchange != HEARSAY_EXCHANGE_EDGES)
        return keep_state(r, change.is_joiner);
    if (plan->rebuild && hs_config_is_joinable(r->config))
        return rebuild_state(r);
    bool is_intact = false;
    HS_TRY(find_if_intact(r, intact_after, &is_intact));
    return is_intact ? HEARSAY_OK : hs_repair_reset_state(r, change.source);
}

/* An overlapped round is dropped, unless its messages are merged already. Those cannot be taken
 * back, so the model must get the result, or their progress would count twice. */
static bool keeps_round(const hs_rounds *r, hs_change change)
{
    bool is_merged = !r->is_unsent && !r->is_unmerged;
    return change.is_clean ||
           (is_merged && r->payload->take_back && !change.is_joiner && !r->config->uses_graph);
}

hearsay_status hs_rounds_repair(hs_rounds *r, int64_t half_step, hs_change change)
{
    int64_t intact_after = change.is_joiner ? -1 : r->intact_after;
    r->intact_after = -1;
    r->is_unapplied &= keeps_round(r, change);
    r->is_unsent = false;
    HS_TRY(hs_payload_drop(r));
    HS_TRY(hs_replica_regroup(&r->replica, r->everyone));
    HS_TRY(hs_algorithm_replan(&r->algorithm));
    r->gradient_overlap.step = 0;
    if (r->kind->repair)
        r->kind->repair(r, half_step);
    HS_TRY(hs_rounds_connect(r));
    HS_TRY(hs_replica_compare(&r->replica));
    HS_TRY(repair_state(r, change, intact_after));
    r->intact_after = 0;
    return hs_rounds_launch(r);
}
