/* A half-step of a replica that has several ranks (replica.h).
 *
 * The round between replicas works on this rank's slice, on streams whose group is the ranks with
 * the same slice. So no algorithm, kind of round or payload knows of replicas.
 */
#include "runtime/rounds/round_kind.h"

static hearsay_status average_gradients(hs_rounds *r)
{
    hs_replica *replica = &r->replica;
    bool sharded = r->config->sharded, has_round = r->call.has_round;
    if (r->gradient_overlap.step > 0) {
        HS_TRY(hs_gradient_overlap_mark(&r->gradient_overlap, r->model->gradients.tensor_count));
    } else {
        hs_flat_buffer_flatten(&r->model->gradients);
        HS_TRY(hs_replica_begin_mean(replica, hs_replica_mean(replica), !sharded && !has_round));
    }
    HS_TRY(hs_replica_await_mean(replica));
    r->gradient_overlap.step = 0;
    HS_TRY(hs_rounds_run_own(r));
    if (has_round && !sharded)
        HS_TRY(hs_replica_gather(replica, &replica->gradients));
    return hs_flat_buffer_unflatten(&r->model->gradients);
}

hearsay_status hs_hierarchical_gather_model(hs_rounds *r)
{
    HS_TRY(hs_replica_gather(&r->replica, &r->replica.parameters));
    return hs_flat_buffer_unflatten(&r->model->parameters);
}

/* The ranks' slices differ after a sharded update, and after a round that mixes the model. */
static hearsay_status mix_model(hs_rounds *r)
{
    bool differs =
        (r->config->sharded && !r->call.finished) || (r->call.has_round && r->kind->mixes_model);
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
