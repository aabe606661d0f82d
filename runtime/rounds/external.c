/* A half-step of a replica whose gradients the program has averaged (topology.external).
 *
 * The ranks of such a replica communicate only in a round. As in hierarchical.c, the round works on
 * this rank's slice, and the ranks then gather what the others have carried.
 */
#include "base/random.h"
#include "runtime/rounds/round_kind.h"

#include <math.h>

/* ---- Whether the program keeps the replica's ranks equal ----
 * If it does not, each slice of the model would train on one rank's data alone, and nothing else
 * would show it. So in rounds 1, 2, 4, 8 and so on, the ranks compare a few entries. A difference
 * is only a warning, since processors of different kinds may round an update differently.
 */

enum { SAMPLED = 32 };

typedef struct {
    size_t count; /* 0 if this round takes no sample */
    size_t indices[SAMPLED];
    float values[SAMPLED];
} sample;

bool hs_external_samples_next(const hs_rounds *r)
{
    uint64_t number = r->replica.rounds + 1;
    return (number & (number - 1)) == 0;
}

/* The buffer must be flattened, and not yet mixed. */
static hearsay_status take_sample(const hs_rounds *r, const hs_sliced *s, sample *taken)
{
    size_t held_by_all = r->replica.is_cut ? s->common : s->whole.count;
    bool is_due = hs_external_samples_next(r) && !hs_rounds_is_broken_at(r, r->call.half_step);
    taken->count = held_by_all > 0 && is_due ? SAMPLED : 0;
    for (size_t i = 0; i < taken->count; i++) {
        taken->indices[i] = hs_random(r->replica.rounds, i) % held_by_all;
        HS_TRY(s->whole.device->copy(s->whole.device, &taken->values[i],
                                     s->whole.v + taken->indices[i], sizeof(float)));
    }
    return HEARSAY_OK;
}

static void warn_of_difference(hs_rounds *r, const hs_flat_buffer *v, size_t index, float ours,
                               float first)
{
    int first_rank = r->replica.first_rank, rank = first_rank + r->replica.group.own;
    const hs_tensor_info *t = v->infos;
    while (index >= t->count)
        index -= t++->count;
    r->replica.has_warned = true;
    hs_log(&(hs_logger){(hs_level)r->config->settings[HS_LOG].number, rank}, HS_WARNING,
           "the ranks of a replica differ: at index %zu%s, tensor '%s' has %.9g on rank %d and "
           "%.9g on rank %d. Under topology.external the program must average their gradients "
           "itself, before hearsay_after_backward",
           index, v->is_gradient ? " of its gradient" : "", t->name, (double)first, first_rank,
           (double)ours, rank);
}

static hearsay_status compare_sample(hs_rounds *r, const hs_flat_buffer *v, const sample *ours)
{
    float first[SAMPLED];
    if (ours->count == 0)
        return HEARSAY_OK;
    memcpy(first, ours->values, sizeof first);
    hs_collective c = {HS_BROADCAST, first, SAMPLED, sizeof(float)};
    HS_TRY(hs_engine_run(r->engine, HS_REPLICA_STREAM, &c));
    for (size_t i = 0; i < SAMPLED && !r->replica.has_warned; i++)
        if (first[i] != ours->values[i] && !(isnan(first[i]) && isnan(ours->values[i])))
            warn_of_difference(r, v, ours->indices[i], ours->values[i], first[i]);
    return HEARSAY_OK;
}

/* ---- A round ---- */

/* The mean of the gradients began during the backward pass, and has flattened this rank's slice as
 * it went. On a GPU the program may still be writing the rest, which the gather replaces. */
static hearsay_status complete_early(hs_rounds *r)
{
    HS_TRY(hs_gradient_overlap_mark(&r->gradient_overlap, r->model->gradients.tensor_count));
    HS_TRY(hs_engine_wait(r->engine, HS_DEFAULT_STREAM));
    r->gradient_overlap.step = 0;
    hs_rounds_flatten(r, r->grad);
    return HEARSAY_OK;
}

static hearsay_status gather(hs_rounds *r, const hs_flat_buffer *v, hs_sliced *s,
                             const sample *taken)
{
    HS_TRY(hs_replica_await_mean(&r->replica));
    HS_TRY(compare_sample(r, v, taken));
    return hs_replica_gather(&r->replica, s);
}

/* The ranks' intents travel beside the round, so that the round does not wait for them. */
static hearsay_status run_round(hs_rounds *r, const hs_flat_buffer *v, hs_sliced *s)
{
    bool is_early = r->gradient_overlap.step > 0;
    sample taken;
    if (!is_early)
        hs_rounds_flatten(r, v);
    HS_TRY(take_sample(r, s, &taken));
    r->replica.rounds++;
    HS_TRY(hs_replica_announce_step(&r->replica));
    HS_TRY(is_early ? complete_early(r) : hs_rounds_run_own(r));
    hearsay_status status = gather(r, v, s, &taken);
    if (!v->is_gradient)
        return hs_hierarchical_unflatten_model(r, status);
    return status < 0 ? status : hs_rounds_unflatten(r, v);
}

hearsay_status hs_external_run(hs_rounds *r)
{
    bool on_gradients = r->call.half_step % 2 == 1;
    if (r->call.finished)
        return hs_hierarchical_run(r);
    bool gathers = on_gradients ? r->call.has_round || hs_rounds_is_broken_at(r, r->call.half_step)
                                : hs_hierarchical_mixes_slices(r);
    if (!gathers)
        return hs_rounds_run_own(r);
    return on_gradients ? run_round(r, &r->model->gradients, &r->replica.gradients)
                        : run_round(r, &r->model->parameters, &r->replica.parameters);
}
