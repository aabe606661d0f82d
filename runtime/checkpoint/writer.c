#include "base/random.h"
#include "base/thread.h"
#include "runtime/lifecycle/session.h"

#include <inttypes.h>
#include <unistd.h>

bool hs_writer_records_setting(const hs_setting *s)
{
    const char *key = s->option->key;
    return !s->option->local &&
           (hs_ini_same_section(key, "algorithm") || hs_ini_same_section(key, "topology") ||
            hs_ini_same_section(key, "compression") || strcmp(key, "run.seed") == 0);
}

static void describe(hearsay_session *h, int64_t steps_done, const char *reason)
{
    hs_writer *s = &h->writer;
    hs_text *out = &s->header;
    const hs_rounds *r = &h->rounds;
    out->length = 0;
    out->failed = false;
    hs_shard_begin_header(out);
    hs_safetensors_add_metadata(out, "step", "%" PRId64, s->save.step);
    hs_safetensors_add_metadata(out, "steps_done", "%" PRId64, steps_done);
    hs_safetensors_add_metadata(out, "rank", "%d", s->rank);
    hs_safetensors_add_metadata(out, "ranks", "%d", s->save.ranks);
    hs_safetensors_add_metadata(out, "save", "%016" PRIx64, s->save.name);
    hs_safetensors_add_metadata(out, "reason", "%s", reason);
    hs_safetensors_add_metadata(out, "lr", "%s", hs_print_real(h->lr).text);
    hs_safetensors_add_metadata(out, "round", "%s",
                                r->unlaunched  ? "unsent"
                                : r->in_flight ? "unlanded"
                                               : "none");
    hs_safetensors_add_metadata(out, "goes_stale", "%s", hs_goes_stale(r) ? "yes" : "no");
    if (h->config.graph.needs_push_sum_weight)
        hs_safetensors_add_metadata(out, "mass", "%s", hs_print_real(r->rule.mass).text);
    hs_safetensors_add_metadata(out, "output_run", "%d", h->run_number);
    hs_safetensors_add_metadata(out, "kinds", "%s", s->state_dict.kinds);
    const hs_config *c = &h->config;
    for (const hs_setting *setting = c->settings; setting < c->settings + c->setting_count;
         setting++)
        if (hs_writer_records_setting(setting) && setting->applies && setting->text)
            hs_safetensors_add_metadata(out, setting->option->key, "%s",
                                        hs_config_effective_value(c, setting).text);
}

static void *write_part(void *writer)
{
    hs_writer *s = writer;
    hs_safetensors_end_header(&s->header, s->state_dict.tensors, s->state_dict.count);
    hs_shard_seal_header(&s->header, s->snapshot, s->state_dict.bytes);
    s->outcome = hs_directory_write_shard(s->directory, s->save, s->rank, &s->header, s->snapshot,
                                          s->state_dict.bytes, s->keep, s->logger);
    hs_timeline_end(s->timeline, HS_SAVE_TRACK);
    if (s->outcome == HEARSAY_OK)
        return NULL;
    hs_format(s->error, sizeof s->error, "step %" PRId64 " is not saved: %s", s->save.step,
              hearsay_last_error());
    hs_log(s->logger, HS_WARNING, "%s", s->error);
    hs_directory_abandon_save(s->directory, s->save);
    return NULL;
}

hearsay_status hs_writer_wait(hs_writer *s)
{
    if (s->is_writing)
        pthread_join(s->thread, NULL);
    s->is_writing = false;
    return s->outcome < 0 ? hs_fail(s->outcome, "%s", s->error) : HEARSAY_OK;
}

/* Ranks that are on either side of a meeting, or of a loss, give a save different names. So it is
 * never committed: they could not have gone on together from it. */
hearsay_status hs_begin_save(hearsay_session *h, hs_occasion occasion, int64_t steps_done)
{
    hs_writer *s = &h->writer;
    if (!s->directory)
        return HEARSAY_OK;
    hs_timeline_begin(s->timeline, HS_PROGRAM_TRACK, "save");
    if (hs_writer_wait(s) < 0)
        hs_directory_abandon_save(
            s->directory, s->save); /* with the parts of slower ranks, on a disk that is full */
    if (!h->rounds.unlaunched)
        HS_TRY(hs_rule_complete(&h->rounds.rule));
    HS_TRY(hs_state_dict_snapshot(&s->state_dict, s->snapshot));
    s->save = (hs_save){occasion.step, h->rank_map.count,
                        hs_random(h->epoch, (uint64_t)occasion.barriers)};
    s->rank = h->rank_map.dense_rank;
    describe(h, steps_done, occasion.reason);
    hs_timeline_begin(s->timeline, HS_SAVE_TRACK, "write");
    HS_TRY(hs_start_thread(&s->thread, "hearsay-save", write_part, s));
    s->is_writing = true;
    hs_timeline_end(s->timeline, HS_PROGRAM_TRACK);
    return HEARSAY_OK;
}

void hs_writer_take_lock(hs_writer *s)
{
    if (s->directory && s->lock < 0)
        hs_directory_lock(s->directory, 0, &s->lock);
}

hearsay_status hs_writer_open(hs_writer *s, const hs_rounds *r, const hs_logger *logger)
{
    const hs_setting *settings = r->config->settings;
    hs_arena *arena = &r->model->arena;
    *s = (hs_writer){settings[HS_DIRECTORY].text,
                     (int64_t)settings[HS_KEEP].number,
                     logger,
                     arena->timeline,
                     .lock = -1,
                     .resumed_from = -1};
    if (!s->directory)
        return HEARSAY_OK;
    HS_TRY(hs_state_dict_open(&s->state_dict, r));
    s->snapshot =
        hs_arena_allocate(arena, arena->cpu, s->state_dict.bytes, "a checkpoint's snapshot");
    return hs_arena_status(arena, settings[HS_NAME].text);
}

void hs_writer_close(hs_writer *s)
{
    if (!s->directory)
        return;
    if (s->is_writing)
        pthread_join(s->thread, NULL);
    if (s->lock >= 0)
        close(s->lock);
    hs_text_free(&s->header);
    hs_state_dict_close(&s->state_dict);
}
