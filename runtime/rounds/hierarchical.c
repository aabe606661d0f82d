/* A half-step of a replica that has several ranks (replica.h).
 *
 * The round between replicas works on this rank's slice, on streams whose group is the ranks with
 * the same slice. So no algorithm, kind of round or payload knows of replicas.
 *
 * A half-step that a loss has broken is run again by all ranks of the replica, without its round if
 * another replica has completed that. Each rank's own slice counts, whatever part of the round it
 * has had, so the gather makes the ranks equal again.
 */
#include "runtime/rounds/round_kind.h"

static hearsay_status average_in_replica(hs_rounds *r, bool needs_whole)
{
    hs_replica *replica = &r->replica;
    if (r->gradient_overlap.step > 0) {
        HS_TRY(hs_gradient_overlap_mark(&r->gradient_overlap, r->model->gradients.tensor_count));
    } else {
        replica->has_mean = false;
        hs_flat_buffer_flatten(&r->model->gradients);
        HS_TRY(hs_replica_begin_mean(replica, hs_replica_mean(replica), needs_whole));
    }
    HS_TRY(hs_replica_await_mean(replica));
    r->gradient_overlap.step = 0;
    replica->has_mean = true;
    return HEARSAY_OK;
}

static hearsay_status average_gradients(hs_rounds *r)
{
    hs_replica *replica = &r->replica;
    bool sharded = r->config->sharded, gathers = r->call.has_round || replica->all_have_mean;
    if (!replica->all_have_mean)
        HS_TRY(average_in_replica(r, !sharded && !gathers));
    HS_TRY(hs_rounds_run_own(r));
    if (gathers && !sharded)
        HS_TRY(hs_replica_gather(replica, &replica->gradients));
    return hs_flat_buffer_unflatten(&r->model->gradients);
}

hearsay_status hs_hierarchical_unflatten_model(hs_rounds *r, hearsay_status gathered)
{
    if (gathered == HEARSAY_OK || gathered == HS_RECONFIGURED)
        HS_TRY(hs_rounds_unflatten(r, &r->model->parameters));
    return gathered;
}

hearsay_status hs_hierarchical_gather_model(hs_rounds *r)
{
    return hs_hierarchical_unflatten_model(r,
                                           hs_replica_gather(&r->replica, &r->replica.parameters));
}

hearsay_status hs_rounds_mend_replica(hs_rounds *r)
{
    if (r->replica.broken == 0)
        return HEARSAY_OK;
    hs_flat_buffer_flatten(&r->model->parameters);
    return hs_hierarchical_gather_model(r);
}

bool hs_hierarchical_mixes_slices(const hs_rounds *r)
{
    return hs_rounds_is_broken_at(r, r->call.half_step) ||
           (r->call.has_round && (r->kind->mixes_model || r->call.half_step == r->resync_at));
}

/* The ranks' slices also differ after a sharded update. */
static hearsay_status mix_model(hs_rounds *r)
{
    bool differs = (r->config->sharded && !r->call.finished) || hs_hierarchical_mixes_slices(r);
    if (differs)
        hs_flat_buffer_flatten(&r->model->parameters);
    HS_TRY(hs_rounds_run_own(r));
    return differs ? hs_hierarchical_gather_model(r) : HEARSAY_OK;
}

hearsay_status hs_hierarchical_run(hs_rounds *r)
{
    if (r->call.half_step % 2 == 0)
        return mix_model(r);
    return r->call.finished ? hs_rounds_run_own(r) : average_gradients(r);
}
