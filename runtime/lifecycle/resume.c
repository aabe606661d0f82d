/* Finding the checkpoint to go on from, and loading it. */
#include "base/random.h"
#include "runtime/checkpoint/mean_model.h"
#include "runtime/lifecycle/session.h"
#include "runtime/rounds/overlap.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* The longest that a shared file system may take to show rank 0's file. */
static const double SLOWEST_SHARING = 20;

/* ---- Finding ---- */

static hearsay_status open_directory(hearsay_session *h, int64_t *unfinished)
{
    hs_writer *s = &h->writer;
    int64_t metadata[2] = {0};
    if (h->launch.rank == 0) {
        HS_TRY(hs_entropy(&metadata[0], 6));
        HS_TRY(hs_directory_claim(s->directory, (uint64_t)metadata[0], &s->lock, &metadata[1]));
    }
    HS_TRY(hs_barrier_sum(h, metadata, 2));
    *unfinished = metadata[1];
    if (h->launch.rank == 0)
        return HEARSAY_OK;
    return hs_directory_check_shared(
        s->directory, (uint64_t)metadata[0],
        fmin(SLOWEST_SHARING, h->config.settings[HS_START_TIMEOUT].number));
}

static hearsay_status verify_share(const hearsay_session *h, int64_t step)
{
    hs_path path = hs_directory_checkpoint_path(h->writer.directory, step);
    hs_shard first;
    hearsay_status status = hs_shard_open(&first, path.text, 0);
    if (status == HEARSAY_OK && first.step != step)
        status = hs_fail(HS_DAMAGED, "%s is of step %" PRId64, first.path.text, first.step);
    for (int rank = h->launch.rank; status == HEARSAY_OK && rank < first.ranks;
         rank += h->launch.size)
        status = hs_shard_verify(&first, path.text, rank);
    hs_shard_close(&first);
    return status;
}

/* `*latest` is the latest step of any, and `*sound` of one that is. Either may be -1. */
static hearsay_status find_checkpoint(hearsay_session *h, int64_t *latest, int64_t *sound)
{
    *latest = -1;
    for (int64_t limit = (int64_t)1 << 53;; limit = *sound) {
        *sound = 0;
        if (h->launch.rank == 0)
            HS_TRY(hs_directory_latest_step(h->writer.directory, limit, sound));
        HS_TRY(hs_barrier_sum(h, sound, 1));
        if (*sound < 0)
            return HEARSAY_OK;
        *latest = *latest < 0 ? *sound : *latest;
        hearsay_status status = verify_share(h, *sound);
        int64_t damaged = status == HS_DAMAGED;
        if (damaged)
            hs_log(&h->logger, HS_WARNING, "a checkpoint is damaged: %s", hearsay_last_error());
        else
            HS_TRY(status);
        HS_TRY(hs_barrier_sum(h, &damaged, 1));
        if (!damaged)
            return HEARSAY_OK;
    }
}

/* ---- Loading ---- */

/* Another number of ranks needs another edge list. */
static hearsay_status check_settings(const hs_config *c, const hs_shard *p, bool is_resized)
{
    for (const hs_setting *s = c->settings; s < c->settings + c->setting_count; s++) {
        hs_effective_value ours = hs_config_effective_value(c, s),
                           usual = hs_config_effective_default(s);
        const char *saved = hs_safetensors_find_metadata(&p->header, s->option->key);
        saved = saved ? saved : usual.text;
        bool is_file = s == &c->settings[HS_EDGE_FILE];
        if (hs_writer_records_setting(s) && strcmp(saved, ours.text) != 0 &&
            !(is_resized && is_file))
            return hs_fail(HEARSAY_ERROR_MISMATCH, "it has %s = %s, and this run has %s",
                           s->option->key, saved,
                           s->text && s->applies && !is_file ? s->text : ours.text);
    }
    return HEARSAY_OK;
}

/* A default may follow the number of ranks, so the comparison is made at the saved number. */
static hearsay_status check_fit(hearsay_session *h, const hs_shard *p)
{
    int size = h->config.replica_size;
    hs_config_replan(&h->config, (int)hs_divide_up((size_t)p->ranks, (size_t)size));
    hearsay_status status = check_settings(&h->config, p, p->ranks != h->launch.size);
    HS_TRY(hs_config_replan(&h->config, h->launch.size / size));
    const hs_config *c = &h->config;
    if (status == HEARSAY_OK && p->ranks != h->launch.size && c->plan.cannot_continue)
        status =
            hs_fail(HEARSAY_ERROR_MISMATCH, "it is of %d ranks, and %s cannot go on with %d: %s",
                    (int)p->ranks, c->algorithm->name, h->launch.size, c->plan.cannot_continue);
    if (status == HEARSAY_OK)
        status = hs_state_dict_check(&h->writer.state_dict, p);
    if (status != HEARSAY_ERROR_MISMATCH)
        return status;
    return hs_fail(status,
                   "cannot resume from %s: %s. For a new run, choose another checkpoint.directory",
                   p->path.text, hearsay_last_error());
}

static hearsay_status put_mean(const hs_shard *first, const float *mean, const hs_flat_buffer *v,
                               char kind)
{
    float *to = v->flat;
    hs_flat_buffer_flatten(v);
    for (size_t i = 0; i < first->header.tensor_count; i++) {
        size_t count = hs_shard_is_model_tensor(first, i) ? first->header.tensors[i].count : 0;
        if (first->kinds[i] == kind && count > 0) {
            HS_TRY(v->device->copy(v->device, to, mean, count * sizeof(float)));
            to += count;
        }
        mean += count;
    }
    return hs_flat_buffer_unflatten(v);
}

/* With another number of ranks: all start from the mean model, and repair the state as after a
 * loss. Rank 0's part is the first. */
static hearsay_status convert(hearsay_session *h, const hs_shard *p, const char *checkpoint)
{
    if (h->launch.rank == 0) {
        hs_log(&h->logger, HS_WARNING,
               "the checkpoint is of %d ranks, so these %d start from its mean model",
               (int)p->ranks, h->launch.size);
        float *mean;
        hearsay_status status = hs_mean_model_read(p, checkpoint, &mean);
        if (status == HEARSAY_OK)
            status = put_mean(p, mean, &h->model.parameters, HS_IS_PARAMETER);
        if (status == HEARSAY_OK)
            status = put_mean(p, mean, &h->model.statistics, HS_IS_STATISTIC);
        free(mean);
        HS_TRY(status);
    }
    h->half_step = h->served;
    HS_TRY(hs_share_model(&h->rounds));
    return hs_rule_repair(&h->rounds.rule);
}

static hearsay_status load_part(hearsay_session *h, const hs_shard *p, const char *checkpoint)
{
    HS_TRY(check_fit(h, p));
    HS_TRY(hs_barrier_enter(h, HS_TO_START, 0, NULL,
                            0)); /* a refusal leaves every rank's tensors alone */
    HS_TRY(hs_state_dict_load(&h->writer.state_dict, p, h->writer.snapshot));
    int64_t run = 0;
    hs_parse_whole(hs_shard_metadata(p, "output_run"), &run);
    hs_parse_real(hs_shard_metadata(p, "lr"), &h->lr);
    h->run_number = (int)run;
    h->writer.resumed_from = p->step;
    h->served = 2 * p->step;
    h->half_step = 2 * p->steps_done;
    if (p->ranks != h->launch.size)
        return convert(h, p, checkpoint);
    hs_rounds *r = &h->rounds;
    r->unlaunched = strcmp(hs_shard_metadata(p, "round"), "unsent") == 0;
    r->in_flight =
        hs_copies_model(&h->config) && strcmp(hs_shard_metadata(p, "round"), "none") != 0;
    hs_parse_real(hs_shard_metadata(p, "mass"), &r->rule.mass);
    return HEARSAY_OK;
}

static hearsay_status load(hearsay_session *h, int64_t step)
{
    hs_path path = hs_directory_checkpoint_path(h->writer.directory, step);
    hs_shard p;
    hearsay_status status = hs_shard_open(&p, path.text, 0);
    int rank = status == HEARSAY_OK ? h->launch.rank % (int)p.ranks : 0;
    if (rank > 0) {
        hs_shard_close(&p);
        status = hs_shard_open(&p, path.text, rank);
    }
    if (status == HEARSAY_OK)
        status = load_part(h, &p, path.text);
    hs_shard_close(&p);
    return status == HS_DAMAGED ? HEARSAY_ERROR_SYSTEM : status;
}

static hearsay_status set_aside_later_ones(const char *directory, int64_t sound, int64_t latest)
{
    while (latest > sound) {
        HS_TRY(hs_directory_set_aside(directory, latest));
        HS_TRY(hs_directory_latest_step(directory, latest, &latest));
    }
    return HEARSAY_OK;
}

hearsay_status hs_resume(hearsay_session *h)
{
    const char *directory = h->writer.directory;
    int64_t unfinished, latest, sound;
    if (!directory)
        return HEARSAY_OK;
    HS_TRY(open_directory(h, &unfinished));
    HS_TRY(find_checkpoint(h, &latest, &sound));
    if (sound < 0 && latest >= 0)
        return hs_fail(HEARSAY_ERROR_CONFIG,
                       "every checkpoint in %s is damaged, as `hearsay inspect` shows. To start "
                       "afresh, move them away",
                       directory);
    if (sound < 0)
        return HEARSAY_OK;
    HS_TRY(load(h, sound));
    if (latest > sound || unfinished > sound)
        hs_log(&h->logger, HS_WARNING,
               "the checkpoint of step %" PRId64 " is %s, so the run falls back to step %" PRId64,
               latest > sound ? latest : unfinished, latest > sound ? "damaged" : "unfinished",
               sound);
    if (h->launch.rank > 0)
        return HEARSAY_OK;
    hs_log(&h->logger, HS_INFO, "resuming from %s",
           hs_directory_checkpoint_path(directory, sound).text);
    return set_aside_later_ones(directory, sound, latest);
}
