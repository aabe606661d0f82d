/* Resuming: the ranks find the latest checkpoint that is intact, check that it fits the experiment
 * and the program's tensors, and load it. If there is none, checkpoint.init_from may give the new
 * run its model. */
#include "base/random.h"
#include "runtime/checkpoint/init_from.h"
#include "runtime/checkpoint/mean_model.h"
#include "runtime/lifecycle/retune.h"

#include <inttypes.h>

/* ---- Finding ---- */

/* Rank 0 locks the directory and leaves a random token in it, which every rank must see. */
static hearsay_status open_directory(hearsay_session *h, int64_t *unfinished)
{
    hs_writer *s = &h->writer;
    int64_t claim[2] = {0};
    if (h->launch.rank == 0) {
        HS_TRY(hs_entropy(&claim[0], 6));
        HS_TRY(hs_directory_claim(s->directory, (uint64_t)claim[0], &s->lock, &claim[1]));
        s->is_lowest = true;
    }
    HS_TRY(hs_barrier_sum(h, claim, 2));
    h->admission.directory_token = (uint64_t)claim[0];
    *unfinished = claim[1];
    if (h->launch.rank == 0)
        return HEARSAY_OK;
    return hs_directory_check_shared(s->directory, (uint64_t)claim[0],
                                     h->config.settings[HS_START_TIMEOUT].number);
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
         rank += h->rank_map.count)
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

/* What one rank loads from. */
typedef struct {
    const char *checkpoint; /* its path */
    hs_shard own, other;
    const hs_shard *of_constants; /* one of those two */
    bool has_other_members;
    hs_changes changes;
    hs_state_dict dict;
} loading;

/* An edge list names the ranks themselves. So after a change of members, as many ranks as saved may
 * still have another graph, and then their state needs a repair too. */
static hearsay_status compare_members(const hearsay_session *h, loading *l)
{
    int64_t last = h->rank_map.count - 1, member = last;
    l->has_other_members = l->other.ranks != h->rank_map.count;
    if (l->has_other_members || h->config.graph.shape != HS_LISTED)
        return HEARSAY_OK;
    hs_shard shard;
    hearsay_status status = hs_shard_open(&shard, l->checkpoint, (int)last);
    if (status == HEARSAY_OK)
        hs_parse_whole(hs_shard_metadata(&shard, "member"), &member);
    hs_shard_close(&shard);
    l->has_other_members = member != last;
    return status;
}

/* On another number of ranks, a rank takes the shard of its number modulo the saved number. */
static hearsay_status open_shards(const hearsay_session *h, loading *l)
{
    HS_TRY(hs_shard_open(&l->other, l->checkpoint, 0));
    HS_TRY(compare_members(h, l));
    int rank = h->launch.rank % (int)l->other.ranks;
    int holder = hs_state_dict_shard_of_constants(&h->model, h->config.replica_size, rank);
    l->of_constants = holder == rank ? &l->own : &l->other;
    if (rank == 0) {
        l->own = l->other;
        l->other = (hs_shard){.file = -1};
        return HEARSAY_OK;
    }
    if (holder > 0 && holder != rank) {
        hs_shard_close(&l->other);
        HS_TRY(hs_shard_open(&l->other, l->checkpoint, holder));
    }
    return hs_shard_open(&l->own, l->checkpoint, rank);
}

static hearsay_status check_fit(hearsay_session *h, loading *l)
{
    const hs_config *c = &h->config;
    HS_TRY(hs_settings_compare(c, h->rank_map.count, &l->own, &l->changes,
                               h->launch.rank == 0 ? &h->logger : NULL));
    if (l->has_other_members && c->plan.cannot_continue && !l->changes.algorithm)
        return hs_fail(HEARSAY_ERROR_MISMATCH, "it is of %d ranks, and %s cannot go on with %d: %s",
                       (int)l->own.ranks, c->algorithm->name, h->rank_map.count,
                       c->plan.cannot_continue);
    hs_saved_vector vectors[HS_MAX_SAVED_VECTORS + 1] = {0}, *last = vectors;
    bool has_all = !l->changes.any;
    for (const hs_saved_vector *v = hs_rounds_saved_vectors(&h->rounds); v->name; v++) {
        if (l->changes.any || (l->has_other_members && v->follows_graph))
            has_all = false;
        else
            *last++ = *v;
    }
    HS_TRY(hs_state_dict_open(&l->dict, &h->model, &h->writer.late_state, vectors, true));
    l->dict.has_vectors = has_all;
    return hs_state_dict_check(&l->dict, &l->own, l->of_constants);
}

/* Whether a broadcast of the model takes anything from this rank: all that rank 0 holds, and slices
 * from their lowest holder. */
static bool is_source_of_model(const hearsay_session *h)
{
    return h->config.external ? h->rounds.replica.holders.own == 0 : h->launch.rank == 0;
}

/* All ranks start from the checkpoint's mean model. A new algorithm starts its state from that
 * model, and the same one repairs its state as after a loss. */
static hearsay_status start_from_mean_model(hearsay_session *h, const loading *l)
{
    if (l->changes.any)
        hs_retune_warn_of_dropped_round(h, &l->own);
    if (h->launch.rank == 0) {
        if (l->has_other_members)
            hs_log(&h->logger, HS_WARNING,
                   "the checkpoint is of %d %sranks, so these %d start from its mean model",
                   (int)l->own.ranks, l->own.ranks == h->rank_map.count ? "other " : "",
                   h->rank_map.count);
        else
            hs_log(&h->logger, HS_WARNING, "%s starts from the checkpoint's mean model",
                   h->config.algorithm->name);
        if (l->changes.algorithm && h->config.round == HS_ROUND_GRADIENTS &&
            h->config.plan.gradient_steps > 0 && h->rank_map.count > 1)
            hs_log(&h->logger, HS_WARNING,
                   "%s never mixes the models, but each rank resumes its own state. The program "
                   "must give all ranks one optimiser state, as hearsay.torch does",
                   h->config.algorithm->name);
    }
    if (is_source_of_model(h))
        HS_TRY(hs_mean_model_load(&l->own, l->checkpoint, &h->model));
    return hs_rounds_broadcast_model(&h->rounds, l->changes.algorithm);
}

static void load_position(hearsay_session *h, const loading *l)
{
    const hs_shard *shard = &l->own;
    int64_t run = 0;
    double lr = 0;
    hs_parse_whole(hs_shard_metadata(shard, "output_run"), &run);
    hs_parse_real(hs_shard_metadata(shard, "lr"), &lr);
    h->run_number = (int)run;
    h->writer.resumed_from = shard->step;
    hs_position_load(h, shard->step, l->has_other_members ? shard->step : shard->steps_done, lr);
    hs_parse_real(hs_shard_metadata(shard, "lr_sum"), &h->position.lr_sum);
    hs_position_load_work(h, shard->work_done);
}

static hearsay_status load_shards(hearsay_session *h, loading *l)
{
    HS_TRY(open_shards(h, l));
    hearsay_status status = check_fit(h, l);
    if (status == HEARSAY_ERROR_MISMATCH)
        hs_set_error("cannot resume from %s: %s. For a new run, choose another "
                     "checkpoint.directory",
                     l->own.path.text, hearsay_last_error());
    HS_TRY(status);
    /* With this barrier, a refusal on any rank leaves every rank's tensors as they were. */
    HS_TRY(hs_barrier_enter(h, HS_TO_START));
    HS_TRY(hs_state_dict_load(&l->dict, &l->own, l->of_constants));
    HS_TRY(hs_late_state_read(&h->writer.late_state, &h->model, &l->own));
    load_position(h, l);
    if (h->launch.rank == 0)
        hs_settings_log_program_keys(&h->config, &l->own, &h->logger);
    if (l->changes.any)
        HS_TRY(hs_retune_load_vectors(h, &l->own, &l->changes));
    if (l->has_other_members || l->changes.algorithm)
        return start_from_mean_model(h, l);
    const char *values[HS_ROUND_KEYS];
    for (int i = 0; i < HS_ROUND_KEYS; i++)
        values[i] = hs_shard_metadata(&l->own, hs_rounds_key(&h->rounds, i));
    hs_rounds_load(&h->rounds, values);
    return l->changes.any ? hs_retune_rounds(h, &l->own, &l->changes) : HEARSAY_OK;
}

static hearsay_status load(hearsay_session *h, int64_t step)
{
    hs_path path = hs_directory_checkpoint_path(h->writer.directory, step);
    loading l = {path.text, .own = {.file = -1}};
    hearsay_status status = load_shards(h, &l);
    hs_state_dict_close(&l.dict);
    hs_shard_close(&l.own);
    hs_shard_close(&l.other);
    return status == HS_DAMAGED ? HEARSAY_ERROR_SYSTEM : status;
}

/* Most ranks need not read the file, since a new run broadcasts its model. */
static hearsay_status begin_new_run(hearsay_session *h)
{
    const hs_setting *s = h->config.settings;
    if (!s[HS_INIT_FROM].text || !is_source_of_model(h))
        return HEARSAY_OK;
    return hs_init_from(&h->model, s[HS_INIT_FROM].text, s[HS_INIT_EXCEPT].text, &h->logger);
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
        return begin_new_run(h);
    HS_TRY(open_directory(h, &unfinished));
    HS_TRY(find_checkpoint(h, &latest, &intact));
    if (intact < 0 && latest >= 0)
        return hs_fail(HEARSAY_ERROR_CONFIG,
                       "every checkpoint in %s is damaged, as `hearsay inspect` shows. To start "
                       "afresh, move them away",
                       directory);
    if (intact < 0)
        return begin_new_run(h);
    HS_TRY(load(h, intact));
    if (latest > intact || unfinished > intact)
        hs_log(&h->logger, HS_WARNING,
               "the checkpoint of step %" PRId64 " is %s, so the run falls back to step %" PRId64,
               latest > intact ? latest : unfinished, latest > intact ? "damaged" : "unfinished",
               intact);
    if (h->launch.rank > 0)
        return HEARSAY_OK;
    hs_log(&h->logger, HS_INFO, "resuming from %s%s",
           hs_directory_checkpoint_path(directory, intact).text,
           h->config.settings[HS_INIT_FROM].text ? ", so checkpoint.init_from is not read" : "");
    return set_aside_later_ones(directory, intact, latest);
}
