#include "runtime/checkpoint/writer.h"

#include "base/clock.h"
#include "base/thread.h"
#include "transport/notices.h"

#include <inttypes.h>
#include <unistd.h>

/* The seconds for which a save waits for slower ranks to complete an earlier one. That covers a
 * disk's hiccup, and costs little if a rank stays far behind. */
static const double MAX_WAIT_FOR_ROOM = 3;

bool hs_writer_records_setting(const hs_setting *s)
{
    const char *key = s->option->key;
    return !s->option->local &&
           (hs_ini_same_section(key, "algorithm") || hs_ini_same_section(key, "topology") ||
            hs_ini_same_section(key, "compression") || strcmp(key, "run.seed") == 0);
}

static void begin_header(hs_writer *w, const hs_decimal round_values[HS_ROUND_KEYS])
{
    const hs_save_request *r = &w->request;
    const hs_config *c = w->config;
    hs_text *out = &w->header;
    out->length = 0;
    out->failed = false;
    hs_shard_begin_header(out);
    hs_safetensors_add_metadata(out, "step", "%" PRId64, r->save.step);
    hs_safetensors_add_metadata(out, "steps_done", "%" PRId64, r->steps_done);
    hs_safetensors_add_metadata(out, "rank", "%d", r->rank);
    hs_safetensors_add_metadata(out, "ranks", "%d", r->save.ranks);
    hs_safetensors_add_metadata(out, "save", "%016" PRIx64, r->save.id);
    hs_safetensors_add_metadata(out, "reason", "%s", r->reason);
    hs_safetensors_add_metadata(out, "lr", "%s", hs_print_real(r->lr).text);
    for (int i = 0; i < HS_ROUND_KEYS; i++)
        if (*round_values[i].text)
            hs_safetensors_add_metadata(out, hs_round_keys[i], "%s", round_values[i].text);
    hs_safetensors_add_metadata(out, "output_run", "%d", r->output_run);
    hs_safetensors_add_metadata(out, "kinds", "%s", w->state_dict.kinds);
    const hearsay_plan *plan = hs_rounds_plan(w->rounds);
    for (const hs_setting *setting = c->settings; setting < c->settings + c->setting_count;
         setting++)
        if (hs_writer_records_setting(setting) && setting->applies && setting->text)
            hs_safetensors_add_metadata(out, setting->option->key, "%s",
                                        hs_config_effective_value(c, plan, setting).text);
}

/* Returns whether the shard is to be written. Only a periodic save is ever skipped, and of several
 * in a row only the first waits and warns. */
static bool await_room(hs_writer *w, int64_t keep)
{
    const hs_save_request *r = &w->request;
    bool is_periodic = strcmp(r->reason, "periodic") == 0;
    double deadline = hs_now() + (is_periodic && w->is_skipping ? 0 : MAX_WAIT_FOR_ROOM);
    hs_room room;
    while ((room = hs_directory_find_room(w->directory, r->save, r->rank, keep, w->logger)) ==
               HS_HAS_NO_ROOM &&
           hs_now() < deadline)
        hs_sleep(0.02);
    if (is_periodic && room == HS_HAS_NO_ROOM && !w->is_skipping)
        hs_log(w->logger, HS_WARNING,
               "saves are skipped from step %" PRId64
               " on, until slower ranks complete an earlier one",
               r->save.step);
    w->is_skipping = is_periodic && room != HS_HAS_ROOM;
    return !w->is_skipping;
}

static void *write_shard(void *writer)
{
    hs_writer *w = writer;
    int64_t keep = (int64_t)w->config->settings[HS_KEEP].number;
    hs_safetensors_end_header(&w->header, w->state_dict.tensors, w->state_dict.count);
    hs_shard_seal_header(&w->header, w->snapshot, w->state_dict.bytes);
    w->outcome = HEARSAY_OK;
    if (await_room(w, keep))
        w->outcome =
            hs_directory_write_shard(w->directory, w->request.save, w->request.rank, &w->header,
                                     w->snapshot, w->state_dict.bytes, keep, w->logger);
    hs_timeline_end(w->timeline, HS_SAVE_TRACK);
    if (access(hs_directory_checkpoint_path(w->directory, w->request.save.step).text, F_OK) == 0)
        hs_notice_post(w->request.notices, (hs_notice){HS_NOTICE_SAVED});
    if (w->outcome == HEARSAY_OK)
        return NULL;
    hs_format(w->error, sizeof w->error, "step %" PRId64 " is not saved: %s", w->request.save.step,
              hearsay_last_error());
    hs_log(w->logger, HS_WARNING, "%s", w->error);
    hs_directory_abandon_save(w->directory, w->request.save);
    return NULL;
}

/* A save makes the directory anew, so only the lock's file shows that it has been removed. */
static bool warn_if_removed(hs_writer *w)
{
    if (!w->directory || w->lock < 0 || !hs_is_deleted(w->lock))
        return false;
    hs_log(w->logger, HS_WARNING,
           "checkpoint.directory (%s) or its .lock was removed during the run, so earlier saves "
           "may be gone",
           w->directory);
    close(w->lock);
    w->lock = -1;
    return true;
}

static void join(hs_writer *w)
{
    if (w->is_writing)
        pthread_join(w->thread, NULL);
    w->is_writing = false;
}

hearsay_status hs_writer_wait(hs_writer *w)
{
    join(w);
    if (warn_if_removed(w))
        hs_writer_take_lock(w);
    return w->outcome < 0 ? hs_fail(w->outcome, "%s", w->error) : HEARSAY_OK;
}

hearsay_status hs_writer_save(hs_writer *w, hs_save_request request)
{
    if (!w->directory)
        return HEARSAY_OK;
    hs_timeline_begin(w->timeline, HS_PROGRAM_TRACK, "save");
    /* Slower ranks may have added shards to a save that failed here, on a disk that is full. */
    if (hs_writer_wait(w) < 0)
        hs_directory_abandon_save(w->directory, w->request.save);
    hs_decimal round_values[HS_ROUND_KEYS];
    HS_TRY(hs_rounds_save(w->rounds, round_values));
    HS_TRY(hs_state_dict_snapshot(&w->state_dict, w->snapshot));
    w->request = request;
    begin_header(w, round_values);
    hs_timeline_begin(w->timeline, HS_SAVE_TRACK, "write");
    HS_TRY(hs_start_thread(&w->thread, "hearsay-save", write_shard, w));
    w->is_writing = true;
    hs_timeline_end(w->timeline, HS_PROGRAM_TRACK);
    return HEARSAY_OK;
}

void hs_writer_take_lock(hs_writer *w)
{
    if (w->directory && w->lock < 0)
        hs_directory_lock(w->directory, 0, &w->lock);
}

hearsay_status hs_writer_open(hs_writer *w, const hs_config *config, hs_model *model,
                              hs_rounds *rounds, const hs_logger *logger)
{
    const hs_setting *settings = config->settings;
    hs_arena *arena = &model->arena;
    *w = (hs_writer){
        settings[HS_DIRECTORY].text, config, rounds, logger, arena->timeline, .lock = -1,
        .resumed_from = -1};
    if (!w->directory)
        return HEARSAY_OK;
    HS_TRY(hs_state_dict_open(&w->state_dict, model, hs_rounds_saved_vectors(rounds)));
    w->snapshot =
        hs_arena_allocate(arena, arena->cpu, w->state_dict.bytes, "a checkpoint's snapshot");
    return hs_arena_status(arena, settings[HS_NAME].text);
}

void hs_writer_close(hs_writer *w)
{
    if (!w->directory)
        return;
    join(w);
    warn_if_removed(w);
    if (w->lock >= 0)
        close(w->lock);
    hs_text_free(&w->header);
    hs_state_dict_close(&w->state_dict);
}
