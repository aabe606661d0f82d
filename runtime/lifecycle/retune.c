#include "runtime/lifecycle/retune.h"

#include "runtime/rounds/retune.h"

#include <inttypes.h>
#include <string.h>

#define ALGORITHM_PREFIX HS_OWN_PREFIX "algorithm/"
#define OVERLAP_PREFIX HS_OWN_PREFIX "overlap_"

/* Rank 0 speaks for all. */
static hs_logger logger_of(const hearsay_session *h)
{
    return h->launch.rank == 0 ? h->logger : (hs_logger){HS_QUIET};
}

static hearsay_status load_vector(hearsay_session *h, const hs_shard *shard,
                                  const hs_tensor_entry *entry, float *to)
{
    return hs_shard_load(shard, entry, &h->model.arena,
                         &(hs_array){to, HEARSAY_FLOAT32, entry->count});
}

/* Returns NULL unless the shard has a vector of that name and length. */
static const hs_tensor_entry *find_vector(const hs_shard *shard, const char *name, size_t count)
{
    const hs_tensor_entry *entry = hs_safetensors_find_tensor(&shard->header, name);
    return entry && entry->type == HEARSAY_FLOAT32 && entry->count == count ? entry : NULL;
}

/* ---- The vectors ---- */

/* The shard's tensor from which this run's vector goes on, or NULL if the vector starts anew. */
static const hs_tensor_entry *source_of(const hs_shard *shard, const hs_saved_vector *v,
                                        const hs_changes *changes)
{
    /* The error feedback of gradients has either name, according to the compressor. */
    static const char *const residuals[] = {HS_OWN_PREFIX "residual",
                                            HS_OWN_PREFIX "gradient_residual"};
    hs_path name = hs_state_dict_vector_name(v);
    if (!v->data || changes->algorithm ||
        (changes->compression && strcmp(v->prefix, HS_FACTOR_PREFIX) == 0))
        return NULL;
    const hs_tensor_entry *entry = find_vector(shard, name.text, v->count);
    for (size_t i = 0; !entry && i < 2; i++)
        if (strcmp(name.text, residuals[i]) == 0)
            entry = find_vector(shard, residuals[1 - i], v->count);
    return entry;
}

/* A plug-in may declare other state under other options. The ranks decide together, since a rank
 * whose slice is empty has no vectors to compare. */
static hearsay_status check_algorithm_state(hearsay_session *h, const hs_shard *shard,
                                            hs_changes *changes)
{
    int64_t missing = changes->graph && h->config.plan.cannot_continue;
    for (const hs_saved_vector *v = hs_rounds_saved_vectors(&h->rounds); v->name; v++)
        missing += v->count > 0 && !source_of(shard, v, changes) &&
                   hs_shard_after_prefix(hs_state_dict_vector_name(v).text, ALGORITHM_PREFIX);
    HS_TRY(hs_barrier_sum(h, &missing, 1));
    changes->algorithm |= missing > 0;
    return HEARSAY_OK;
}

/* The copies of an overlapped round are left to the messages about that round. */
static void report_vectors(const hearsay_session *h, const hs_shard *shard,
                           const hs_changes *changes)
{
    hs_logger logger = logger_of(h);
    for (size_t i = 0; i < shard->header.tensor_count; i++) {
        const hs_tensor_entry *entry = &shard->header.tensors[i];
        if (!hs_state_dict_is_vector(shard, i) ||
            hs_shard_after_prefix(entry->name, OVERLAP_PREFIX))
            continue;
        bool is_kept = false;
        for (const hs_saved_vector *v = hs_rounds_saved_vectors(&h->rounds); v->name; v++)
            is_kept |= source_of(shard, v, changes) == entry;
        if (is_kept)
            hs_log(&logger, HS_INFO, "retuning keeps %s", entry->name);
        else
            hs_log(&logger, HS_WARNING, "retuning drops %s, which has no meaning under %s",
                   entry->name, changes->algorithm ? "the new algorithm" : "the new settings");
    }
}

hearsay_status hs_retune_load_vectors(hearsay_session *h, const hs_shard *shard,
                                      hs_changes *changes)
{
    HS_TRY(check_algorithm_state(h, shard, changes));
    report_vectors(h, shard, changes);
    bool has_base = false;
    for (const hs_saved_vector *v = hs_rounds_saved_vectors(&h->rounds); v->name; v++) {
        const hs_tensor_entry *entry = source_of(shard, v, changes);
        if (entry)
            HS_TRY(load_vector(h, shard, entry, v->data));
        has_base |= entry && strcmp(entry->name, HS_OWN_PREFIX "last_result") == 0;
    }
    if (changes->algorithm)
        return HEARSAY_OK;
    hs_logger logger = logger_of(h);
    if (changes->compression && hs_retune_drop_unfactored_feedback(&h->rounds))
        hs_log(&logger, HS_INFO,
               "retuning drops any error feedback of the tensors that lowrank sends whole");
    return hs_retune_share_base(&h->rounds, has_base);
}

/* ---- The round in flight ---- */

static double saved_number(const hearsay_session *h, const hs_shard *shard, int setting)
{
    double number = 0;
    hs_parse_real(hs_settings_saved(shard, &h->config.settings[setting]).text, &number);
    return number;
}

/* The entries that the latest round of the checkpoint's own schedule was for. */
static hearsay_status saved_fragment(const hearsay_session *h, const hs_shard *shard,
                                     hs_range *fragment)
{
    double period = saved_number(h, shard, HS_PERIOD), count = saved_number(h, shard, HS_FRAGMENTS);
    if (!(1 <= count && count <= 1024 && count <= period && period <= 1e15))
        return hs_fail(HS_DAMAGED, "%s: its schedule makes no sense", shard->path.text);
    hs_schedule schedule;
    hs_text unused = {0};
    const char *phases = hs_shard_metadata(shard, h->config.settings[HS_SCHEDULE].option->key);
    hearsay_status status = hs_schedule_read(&schedule, (int64_t)period, phases, &unused);
    hs_text_free(&unused);
    HS_TRY(status);
    schedule.fragments = (int64_t)count;
    *fragment =
        hs_dense_fragment(h->rounds.x->count, hs_schedule_latest(&schedule, shard->step).fragment,
                          schedule.fragments);
    return HEARSAY_OK;
}

/* `copies` has room for two vectors, since this run may have none of its own for an overlap. */
static hearsay_status apply_with(hearsay_session *h, const hs_shard *shard, float *copies)
{
    size_t count = h->rounds.x->count;
    const hs_tensor_entry *result = find_vector(shard, OVERLAP_PREFIX "result", count),
                          *snapshot = find_vector(shard, OVERLAP_PREFIX "snapshot", count);
    hs_saved_round round = {copies, snapshot ? copies + count : NULL,
                            (float)saved_number(h, shard, HS_BLEND)};
    HS_TRY(saved_fragment(h, shard, &round.fragment));
    if (!result && count > 0)
        return hs_fail(HS_DAMAGED, "%s: it lacks the round in flight", shard->path.text);
    if (result)
        HS_TRY(load_vector(h, shard, result, copies));
    if (snapshot)
        HS_TRY(load_vector(h, shard, snapshot, copies + count));
    return hs_retune_apply_round(&h->rounds, round);
}

/* The algorithm's state holds this round's result already, so the model must get it too. */
static hearsay_status apply_saved_round(hearsay_session *h, const hs_shard *shard)
{
    hs_logger logger = logger_of(h);
    hs_device *device = h->rounds.x->device;
    float *copies =
        device->allocate(device, 2 * h->rounds.x->count * sizeof(float), "the round in flight");
    hearsay_status status = copies ? apply_with(h, shard, copies) : HEARSAY_ERROR_SYSTEM;
    hearsay_status waited = hs_arena_wait(&h->model.arena);
    device->release(device, copies);
    hs_log(&logger, HS_INFO, "retuning applies the round in flight at once");
    return status < 0 ? status : waited;
}

void hs_retune_warn_of_dropped_round(const hearsay_session *h, const hs_shard *shard)
{
    hs_logger logger = logger_of(h);
    if (strcmp(hs_shard_metadata(shard, "round"), "none") != 0)
        hs_log(&logger, HS_WARNING,
               "retuning drops the round in flight at step %" PRId64
               ". The ranks keep their progress",
               shard->step);
}

/* An overlapped round that is unsent has only copied the model. So it can be forgotten, and then
 * begin again if the new schedule has a round at this step. */
static hearsay_status repeat_unsent_round(hearsay_session *h, const hs_shard *shard)
{
    const hs_position *p = &h->position;
    if (hs_schedule_latest(&h->config.schedule, shard->step).step == shard->step)
        return hs_rounds_run(&h->rounds,
                             (hs_round_call){p->completed, p->lr, true, p->called < p->completed});
    hs_retune_warn_of_dropped_round(h, shard);
    return HEARSAY_OK;
}

/* No rank is lost and no transfer broke, so the round in flight stays. */
static hearsay_status repair_state(hearsay_session *h)
{
    hs_rounds *r = &h->rounds;
    bool is_unsent = r->is_unsent, is_unapplied = r->is_unapplied;
    HS_TRY(hs_rounds_repair(r, h->position.completed, (hs_change){0}));
    r->is_unsent = is_unsent;
    r->is_unapplied = is_unapplied;
    return HEARSAY_OK;
}

/* Background and asynchronous rounds are tied to no step, so any schedule can take them over. */
hearsay_status hs_retune_rounds(hearsay_session *h, const hs_shard *shard,
                                const hs_changes *changes)
{
    hs_logger logger = logger_of(h);
    if (h->config.plan.own_term > 0) {
        /* Under other settings, a rank would not take back exactly what it has anticipated. */
        hs_log(&logger, HS_INFO, "retuning averages the algorithm's state, as after a rank's loss");
        return hs_rounds_repair(&h->rounds, h->position.completed, (hs_change){0});
    }
    if (changes->graph && h->config.plan.state[0].name) {
        hs_log(&logger, HS_WARNING,
               "retuning repairs the algorithm's state for the new graph, as after a rank's loss");
        HS_TRY(repair_state(h));
    }
    const char *round = hs_shard_metadata(shard, "round");
    if (!changes->timing || saved_number(h, shard, HS_OVERLAP) == 0 || strcmp(round, "none") == 0)
        return HEARSAY_OK;
    h->rounds.is_unsent = h->rounds.is_unapplied = false;
    return strcmp(round, "unsent") == 0 ? repeat_unsent_round(h, shard)
                                        : apply_saved_round(h, shard);
}
