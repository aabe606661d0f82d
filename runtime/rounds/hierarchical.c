#include "runtime/rounds/hierarchical.h"

/* Every hearsay_after_backward, which has an odd tick; and if sharded, every update too. */
int64_t hs_next_replica_tick(const hs_config *c, int64_t half_step)
{
    return c->replica_size < 2 ? INT64_MAX : c->sharded ? half_step + 1 : (half_step + 1) | 1;
}

/* ---- Gradients ---- */

hearsay_status hs_send_gradients_early(hs_rounds *r, int64_t step, bool has_round)
{
    const hs_flat_buffer *v = &r->model->gradients;
    if (r->config->replica_size > 1) {
        hs_collective c = hs_replica_mean(&r->replica);
        HS_TRY(hs_backward_gate(&r->backward, &c, &r->replica.gradients.whole, v, step));
        return hs_replica_begin_mean(&r->replica, c, true);
    }
    if (!has_round || hs_compresses_gradients(r->config) || r->everyone->count == 1)
        return HEARSAY_OK;
    hs_collective c = hs_gradient_mean(r);
    HS_TRY(hs_backward_gate(&r->backward, &c, &r->gradients, v, step));
    return hs_engine_start(r->engine, HS_DEFAULT_STREAM, &c);
}

static hearsay_status send_the_rest(hs_rounds *r)
{
    return hs_backward_mark(&r->backward, r->model->gradients.tensor_count);
}

static hearsay_status complete_early_round(hs_rounds *r)
{
    HS_TRY(send_the_rest(r));
    HS_TRY(hs_engine_wait(r->engine, HS_DEFAULT_STREAM));
    r->backward.step = 0;
    return hs_flat_buffer_unflatten(&r->model->gradients);
}

static hearsay_status average_in_replica(hs_rounds *r, int64_t half_step, double lr, bool has_round)
{
    hs_replica *replica = &r->replica;
    bool sharded = r->config->sharded;
    if (r->backward.step > 0) {
        HS_TRY(send_the_rest(r));
    } else {
        hs_flat_buffer_flatten(&r->model->gradients);
        HS_TRY(hs_replica_begin_mean(replica, hs_replica_mean(replica), !sharded && !has_round));
    }
    HS_TRY(hs_replica_await_mean(replica, half_step / 2));
    r->backward.step = 0;
    if (has_round)
        HS_TRY(hs_run_round(r, half_step, lr, false));
    if (has_round && !sharded)
        HS_TRY(hs_replica_gather(replica, &replica->gradients));
    return hs_flat_buffer_unflatten(&r->model->gradients);
}

/* ---- Parameters ---- */

static hearsay_status make_whole(hs_rounds *r)
{
    HS_TRY(hs_replica_gather(&r->replica, &r->replica.parameters));
    return hs_flat_buffer_unflatten(&r->model->parameters);
}

/* Where gradients are averaged, a round on the model has only statistics to move. */
static hearsay_status mix_replicas(hs_rounds *r, int64_t half_step, double lr, bool has_round,
                                   bool finished)
{
    bool differs = (r->config->sharded && !finished) || (has_round && !hs_goes_stale(r));
    if (differs)
        hs_flat_buffer_flatten(&r->model->parameters);
    if (has_round)
        HS_TRY(hs_run_round(r, half_step, lr, finished));
    return differs ? make_whole(r) : HEARSAY_OK;
}

hearsay_status hs_take_whole_mean(hs_rounds *r, bool behind)
{
    if (r->config->replica_size == 1)
        return hs_take_mean_model(r, behind);
    hs_flat_buffer_flatten(&r->model->parameters);
    HS_TRY(hs_take_mean_model(r, behind));
    return make_whole(r);
}

/* ---- A tick ---- */

static hearsay_status play_in_replica(hs_rounds *r, int64_t half_step, double lr, bool has_round,
                                      bool finished)
{
    if (half_step % 2 == 0)
        return mix_replicas(r, half_step, lr, has_round, finished);
    if (!finished)
        return average_in_replica(r, half_step, lr, has_round);
    return has_round ? hs_run_round(r, half_step, lr, true) : HEARSAY_OK;
}

hearsay_status hs_play_tick(hs_rounds *r, int64_t half_step, double lr, bool has_round,
                            bool finished)
{
    if (r->config->replica_size > 1)
        return play_in_replica(r, half_step, lr, has_round, finished);
    if (r->backward.step > 0)
        return complete_early_round(r);
    return has_round ? hs_run_round(r, half_step, lr, finished) : HEARSAY_OK;
}
