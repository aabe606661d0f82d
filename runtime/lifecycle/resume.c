/* Resuming: the ranks find the latest checkpoint that is intact, check that it fits the experiment
 * and the program's tensors, and load it. */
#include "base/random.h"
#include "runtime/checkpoint/mean_model.h"
#include "runtime/lifecycle/session.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* The longest that a shared file system may take to show rank 0's file. */
static const double SLOWEST_SHARING = 20;

/* ---- Finding ---- */

/* Rank 0 locks the directory and leaves a random token in it, which every rank must see. */
static hearsay_status open_directory(hearsay_session *h, int64_t *unfinished)
{
    hs_writer *s = &h->writer;
    int64_t claim[2] = {0};
    if (h->launch.rank == 0) {
        HS_TRY(hs_entropy(&claim[0], 6));
        HS_TRY(hs_directory_claim(s->directory, (uint64_t)claim[0], &s->lock, &claim[1]));
    }
    HS_TRY(hs_barrier_sum(h, claim, 2));
    *unfinished = claim[1];
    if (h->launch.rank == 0)
        return HEARSAY_OK;
    return hs_directory_check_shared(
        s->directory, (uint64_t)claim[0],
        fmin(SLOWEST_SHARING, h->config.settings[HS_START_TIMEOUT].number));
}

/* The ranks divide the shards among them. */
static hearsay_status verify_own_shards(const hearsay_session *h, int64_t step)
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

/* Gives the step of the latest checkpoint, and of the latest that is intact. Either may be -1. */
static hearsay_status find_checkpoint(hearsay_session *h, int64_t *latest, int64_t *intact)
{
    *latest = -1;
    for (int64_t limit = (int64_t)1 << 53;; limit = *intact) {
        *intact = 0;
        if (h->launch.rank == 0)
            HS_TRY(hs_directory_latest_step(h->writer.directory, limit, intact));
        HS_TRY(hs_barrier_sum(h, intact, 1));
        if (*intact < 0)
            return HEARSAY_OK;
        *latest = *latest < 0 ? *intact : *latest;
        hearsay_status status = verify_own_shards(h, *intact);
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

/* A default may follow the number of ranks, so the comparison is made at the saved number. Another
 * number of ranks needs another edge list, so that file may then differ. */
static hearsay_status check_settings(const hs_config *c, const hs_shard *shard, bool is_resized)
{
    hearsay_plan plan = c->plan;
    hs_config_declare(c, (int)hs_divide_up((size_t)shard->ranks, (size_t)c->replica_size), &plan);
    for (const hs_setting *s = c->settings; s < c->settings + c->setting_count; s++) {
        hs_effective_value ours = hs_config_effective_value(c, &plan, s),
                           by_default = hs_config_effective_default(s);
        const char *saved = hs_safetensors_find_metadata(&shard->header, s->option->key);
        saved = saved ? saved : by_default.text;
        bool is_file = s == &c->settings[HS_EDGE_FILE];
        if (hs_writer_records_setting(s) && strcmp(saved, ours.text) != 0 &&
            !(is_resized && is_file))
            return hs_fail(HEARSAY_ERROR_MISMATCH, "it has %s = %s, and this run has %s",
                           s->option->key, saved,
                           s->text && s->applies && !is_file ? s->text : ours.text);
    }
    return HEARSAY_OK;
}

static hearsay_status check_fit(hearsay_session *h, const hs_shard *shard)
{
    const hs_config *c = &h->config;
    hearsay_status status = check_settings(c, shard, shard->ranks != h->launch.size);
    if (status == HEARSAY_OK && shard->ranks != h->launch.size && c->plan.cannot_continue)
        status =
            hs_fail(HEARSAY_ERROR_MISMATCH, "it is of %d ranks, and %s cannot go on with %d: %s",
                    (int)shard->ranks, c->algorithm->name, h->launch.size, c->plan.cannot_continue);
    if (status == HEARSAY_OK)
        status = hs_state_dict_check(&h->writer.state_dict, shard);
    if (status != HEARSAY_ERROR_MISMATCH)
        return status;
    return hs_fail(status,
                   "cannot resume from %s: %s. For a new run, choose another checkpoint.directory",
                   shard->path.text, hearsay_last_error());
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

/* On another number of ranks, all start from the checkpoint's mean model, and repair the state as
 * after a loss. On rank 0, `shard` is the checkpoint's first. */
static hearsay_status start_from_mean_model(hearsay_session *h, const hs_shard *shard,
                                            const char *checkpoint)
{
    if (h->launch.rank == 0) {
        hs_log(&h->logger, HS_WARNING,
               "the checkpoint is of %d ranks, so these %d start from its mean model",
               (int)shard->ranks, h->launch.size);
        float *mean;
        hearsay_status status = hs_mean_model_read(shard, checkpoint, &mean);
        if (status == HEARSAY_OK)
            status = put_mean(shard, mean, &h->model.parameters, HS_IS_PARAMETER);
        if (status == HEARSAY_OK)
            status = put_mean(shard, mean, &h->model.statistics, HS_IS_STATISTIC);
        free(mean);
        HS_TRY(status);
    }
    return hs_rounds_broadcast_model(&h->rounds, false);
}

static hearsay_status load_shard(hearsay_session *h, const hs_shard *shard, const char *checkpoint)
{
    HS_TRY(check_fit(h, shard));
    /* With this barrier, a refusal on any rank leaves every rank's tensors as they were. */
    HS_TRY(hs_barrier_enter(h, HS_TO_START));
    HS_TRY(hs_state_dict_load(&h->writer.state_dict, shard, h->writer.snapshot));
    bool is_resized = shard->ranks != h->launch.size;
    int64_t run = 0;
    double lr = 0;
    hs_parse_whole(hs_shard_metadata(shard, "output_run"), &run);
    hs_parse_real(hs_shard_metadata(shard, "lr"), &lr);
    h->run_number = (int)run;
    h->writer.resumed_from = shard->step;
    hs_position_load(h, shard->step, is_resized ? shard->step : shard->steps_done, lr);
    if (is_resized)
        return start_from_mean_model(h, shard, checkpoint);
    const char *values[HS_ROUND_KEYS];
    for (int i = 0; i < HS_ROUND_KEYS; i++)
        values[i] = hs_shard_metadata(shard, hs_round_keys[i]);
    hs_rounds_load(&h->rounds, values);
    return HEARSAY_OK;
}

static hearsay_status load(hearsay_session *h, int64_t step)
{
    hs_path path = hs_directory_checkpoint_path(h->writer.directory, step);
    hs_shard shard;
    hearsay_status status = hs_shard_open(&shard, path.text, 0);
    int rank = status == HEARSAY_OK ? h->launch.rank % (int)shard.ranks : 0;
    if (rank > 0) {
        hs_shard_close(&shard);
        status = hs_shard_open(&shard, path.text, rank);
    }
    if (status == HEARSAY_OK)
        status = load_shard(h, &shard, path.text);
    hs_shard_close(&shard);
    return status == HS_DAMAGED ? HEARSAY_ERROR_SYSTEM : status;
}

static hearsay_status set_aside_later_ones(const char *directory, int64_t intact, int64_t latest)
{
    while (latest > intact) {
        HS_TRY(hs_directory_set_aside(directory, latest));
        HS_TRY(hs_directory_latest_step(directory, latest, &latest));
    }
    return HEARSAY_OK;
}

hearsay_status hs_resume(hearsay_session *h)
{
    const char *directory = h->writer.directory;
    int64_t unfinished, latest, intact;
    if (!directory)
        return HEARSAY_OK;
    HS_TRY(open_directory(h, &unfinished));
    HS_TRY(find_checkpoint(h, &latest, &intact));
    if (intact < 0 && latest >= 0)
        return hs_fail(HEARSAY_ERROR_CONFIG,
                       "every checkpoint in %s is damaged, as `hearsay inspect` shows. To start "
                       "afresh, move them away",
                       directory);
    if (intact < 0)
        return HEARSAY_OK;
    HS_TRY(load(h, intact));
    if (latest > intact || unfinished > intact)
        hs_log(&h->logger, HS_WARNING,
               "the checkpoint of step %" PRId64 " is %s, so the run falls back to step %" PRId64,
               latest > intact ? latest : unfinished, latest > intact ? "damaged" : "unfinished",
               intact);
    if (h->launch.rank > 0)
        return HEARSAY_OK;
    hs_log(&h->logger, HS_INFO, "resuming from %s",
           hs_directory_checkpoint_path(directory, intact).text);
    return set_aside_later_ones(directory, intact, latest);
}
