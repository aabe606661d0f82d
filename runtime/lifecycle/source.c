/* The source's side of an admission (admission.h). Whatever goes wrong with the joiner or with its
 * snapshot only ends the link. */
#include "base/random.h"
#include "runtime/lifecycle/session.h"

#include <stdlib.h>
#include <string.h>

/* Up to this size the catch-up holds all state, since that delays the members hardly at all. */
enum { SMALL_STATE_BYTES = 4 << 20 };

static const double REQUEST_CHECK = 0.5; /* seconds between looks for a request to stop */

hs_transfer_end hs_source_state(hearsay_session *h)
{
    return (hs_transfer_end){&h->model, &h->writer.late_state, hs_rounds_saved_vectors(&h->rounds),
                             h->launch.joins};
}

/* ---- Ending the link ---- */

void hs_source_unlink(hearsay_session *h)
{
    h->network.join_channel->unlink(h->network.join_channel);
    h->admission.source = (hs_source){0};
    hs_engine_meet_on_news(h->engine, false);
}

static void log_failure(const hearsay_session *h, const char *reason)
{
    const hs_joiner *j = &h->admission.source.latest.joiner;
    if (h->admission.source.stage != HS_UNLINKED)
        hs_log(&h->logger, HS_WARNING, "a process on %s does not join as rank %d: %s",
               j->member.host, (int)j->rank, reason);
}

static void send_reason(hearsay_session *h, hearsay_status status, const char *reason)
{
    hs_refusal_message refusal = {HS_JOIN_REFUSAL, status};
    hs_join_message m = {NULL, sizeof refusal + strlen(reason)};
    if (!(m.data = malloc(m.bytes)))
        return;
    memcpy(mempcpy(m.data, &refusal, sizeof refusal), reason, m.bytes - sizeof refusal);
    hs_engine_count_link(h->engine, m.bytes);
    h->network.join_channel->send(h->network.join_channel, m);
}

void hs_source_refuse(hearsay_session *h, hearsay_status status, const char *format, ...)
{
    if (h->admission.source.stage == HS_UNLINKED)
        return;
    char reason[HS_ERROR_BYTES];
    va_list arguments;
    va_start(arguments, format);
    hs_vformat(reason, sizeof reason, format, arguments);
    va_end(arguments);
    log_failure(h, reason);
    send_reason(h, status, reason);
    hs_source_unlink(h);
}

/* ---- Snapshots ---- */

/* Ranks that average their gradients drift apart unless their optimisers are equal. */
static bool needs_exact_state(const hearsay_session *h)
{
    return h->config.replica_size > 1 ||
           hs_rounds_average_all_at(&h->rounds, h->position.called + 1);
}

/* Gives SIZE_MAX if memory is too short to tell. */
static size_t measure(hearsay_session *h, unsigned parts)
{
    size_t bytes;
    return hs_state_transfer_measure(hs_source_state(h), parts, &bytes) < 0 ? SIZE_MAX : bytes;
}

/* The parts that the rounds change. A model from earlier in the same period is as good as any
 * member's, but only a blocking round leaves its vectors alone between two events. */
static unsigned parts_of_rounds(const hearsay_session *h)
{
    return h->config.round == HS_ROUND_BLOCKING ? HS_PARAMETERS | HS_VECTORS
           : h->config.round == HS_ROUND_ASYNC  ? 0
                                                : HS_PARAMETERS;
}

/* Whether a snapshot that takes so many half-steps to load, and the step of the meeting after it,
 * would be over before the next round. */
static bool outlasts(const hearsay_session *h, int64_t loading)
{
    return h->position.next_event - h->position.called > loading + 2;
}

static bool round_has_passed(const hearsay_session *h)
{
    const hs_source *s = &h->admission.source;
    return s->sent_epoch != h->epoch || s->sent_before_event != h->position.next_event;
}

static void list_holders(const hearsay_session *h, const hs_joiner *joiners, hs_rank_holder *out)
{
    for (int rank = 0; rank < h->launch.size; rank++)
        out[rank] = (hs_rank_holder){hs_rank_map_dense_rank(&h->rank_map, rank) >= 0,
                                     h->network.join_channel->members[rank]};
    for (const hs_joiner *j = joiners; j < joiners + h->config.replica_size; j++)
        out[j->rank] = (hs_rank_holder){true, j->member};
}

/* A second preload brings the parts that rounds change. It comes at most once, and only after the
 * large tensors. */
static bool has_refresh_left(const hearsay_session *h)
{
    const hs_source *s = &h->admission.source;
    return !s->has_refreshed && s->sent & HS_LARGE_TENSORS && parts_of_rounds(h);
}

/* Whether a second preload may follow this one: see read_loaded. It takes at least one step to
 * load, so it outlasts no period of one or two steps. */
static bool may_refresh(const hearsay_session *h)
{
    int64_t next = hs_rounds_next(&h->rounds, h->position.called);
    return has_refresh_left(h) &&
           (outlasts(h, 2) || (next < INT64_MAX && hs_rounds_next(&h->rounds, next) - next > 4));
}

/* `joiners` is NULL for a preload. */
static void send_state(hearsay_session *h, unsigned parts, const hs_joiner *joiners)
{
    hs_source *s = &h->admission.source;
    size_t table = joiners ? (size_t)h->launch.size * sizeof(hs_rank_holder) : 0;
    hs_join_message m;
    hs_timeline_begin(h->timeline, HS_PROGRAM_TRACK, "snapshot");
    hearsay_status status =
        hs_state_transfer_pack(hs_source_state(h), parts, sizeof(hs_source_message) + table, &m);
    hs_timeline_end(h->timeline, HS_PROGRAM_TRACK);
    if (status < 0) {
        hs_source_refuse(h, status, "rank %d cannot give its state: %s", h->launch.rank,
                         hearsay_last_error());
        return;
    }
    hs_source_message *head = m.data;
    *head = (hs_source_message){joiners ? HS_JOIN_CATCH_UP : HS_JOIN_PRELOAD,
                                h->run_number,
                                h->admission.directory_token,
                                h->admission.settled,
                                hs_replica_export_twins(&h->rounds.replica),
                                h->position,
                                h->rounds.is_unapplied,
                                h->agreed_loss_scale,
                                hs_metrics_progress_of(&h->metrics, hs_rounds_counters(&h->rounds)),
                                h->admission.most_members};
    hs_format(head->provider, sizeof head->provider, "%s", h->network.provider);
    if (joiners)
        list_holders(h, joiners, (hs_rank_holder *)(head + 1));
    hs_engine_count_link(h->engine, m.bytes);
    h->network.join_channel->send(h->network.join_channel, m);
    s->stage = joiners ? HS_CAUGHT_UP : HS_PRELOADING;
    s->sent |= parts;
    s->sent_at = h->position.called;
    if (parts & HS_LARGE_TENSORS)
        s->large_bytes = measure(h, HS_LARGE_TENSORS);
    s->sent_epoch = h->epoch;
    s->sent_before_event = h->position.next_event;
    hs_engine_meet_on_news(h->engine, !joiners && !may_refresh(h));
}

/* ---- The joiner's messages ---- */

static bool is_place_of_source(const hearsay_session *h, int64_t rank)
{
    return rank >= 0 && rank < h->launch.size &&
           rank % h->config.replica_size == h->rank_map.dense_rank;
}

/* A joiner that has come to the wrong member, just after a change, links again by itself. */
static void read_request(hearsay_session *h, const hs_joiner_message *m, const char *manifest)
{
    hs_source *s = &h->admission.source;
    if (!is_place_of_source(h, m->joiner.rank)) {
        hs_source_unlink(h);
        return;
    }
    *s = (hs_source){HS_PRELOADING, *m};
    hs_member *member = &s->latest.joiner.member;
    member->host[sizeof member->host - 1] = '\0';
    member->incarnation = (uint32_t)hs_random(h->epoch, (uint64_t)h->position.called) | 1;
    hearsay_status status = hs_consistency_check_joiner(h, manifest);
    if (status < 0) {
        hs_source_refuse(h, status, "%s", hearsay_last_error());
        return;
    }
    if (hs_consistency_check_program_keys(h, manifest) < 0) {
        hs_log(&h->logger, HS_WARNING, "%s", hearsay_last_error());
        send_reason(h, HEARSAY_OK, hearsay_last_error());
    }
    if (needs_exact_state(h) || measure(h, HS_ALL_PARTS & ~HS_CONSTANTS) <= SMALL_STATE_BYTES)
        send_state(h, HS_CONSTANTS, NULL);
    else
        send_state(h, HS_CONSTANTS | HS_LARGE_TENSORS | (outlasts(h, 2) ? parts_of_rounds(h) : 0),
                   NULL);
}

/* If a round has outdated the preload, a second one may arrive before the next round, and spare the
 * members from waiting for the same data in the catch-up. */
static void read_loaded(hearsay_session *h)
{
    hs_source *s = &h->admission.source;
    s->stage = HS_PRELOADED;
    hs_engine_meet_on_news(h->engine, false);
    if (round_has_passed(h))
        s->sent &= ~(unsigned)(HS_PARAMETERS | HS_VECTORS);
    if (!has_refresh_left(h) || !(parts_of_rounds(h) & ~s->sent) ||
        !outlasts(h, h->position.called - s->sent_at))
        return;
    s->has_refreshed = true;
    send_state(h, parts_of_rounds(h), NULL);
}

static void read_message(hearsay_session *h, hs_join_message message)
{
    hs_source *s = &h->admission.source;
    const hs_joiner_message *m = message.data;
    int64_t kind = message.bytes >= sizeof *m ? m->kind : 0;
    if (kind == HS_JOIN_REQUEST && s->stage == HS_UNLINKED && message.bytes > sizeof *m &&
        ((const char *)m)[message.bytes - 1] == '\0') {
        read_request(h, m, (const char *)(m + 1));
    } else if (kind == HS_JOIN_LOADED && s->stage == HS_PRELOADING) {
        read_loaded(h);
    } else if (kind == HS_JOIN_CALL && s->stage == HS_CAUGHT_UP) {
        s->stage = HS_HAS_CALLED;
        s->latest.call = m->call;
        s->latest.loss_scale = m->loss_scale;
    } else {
        log_failure(h, "it has sent a damaged message");
        hs_source_unlink(h);
    }
}

/* Returns whether there may be more to read. */
static bool read_next(hearsay_session *h)
{
    hs_join_message m = {0};
    if (h->network.join_channel->receive(h->network.join_channel, &m) < 0) {
        log_failure(h, hearsay_last_error());
        hs_source_unlink(h);
    }
    if (!m.data)
        return false;
    read_message(h, m);
    free(m.data);
    return true;
}

/* Earlier stages are left to hs_source_serve, since they take snapshots. */
void hs_source_poll(hearsay_session *h)
{
    while (h->admission.source.stage >= HS_PRELOADED && read_next(h))
        continue;
}

/* ---- At the end of a step ---- */

static bool needs_meeting(const hearsay_session *h)
{
    const hs_source *s = &h->admission.source;
    return s->stage == HS_PRELOADED && s->requested_in != h->epoch;
}

bool hs_source_has_work(const hearsay_session *h)
{
    const hs_join_channel *channel = h->network.join_channel;
    return channel && (atomic_load(&channel->has_news) || needs_meeting(h));
}

hearsay_status hs_source_serve(hearsay_session *h, void *unused)
{
    while (read_next(h))
        continue;
    if (needs_meeting(h)) {
        h->admission.source.requested_in = h->epoch;
        hs_engine_request_meeting(h->engine);
    }
    return HEARSAY_OK;
}

/* ---- In the meeting ---- */

/* An optimiser may have made its state only since the preload. */
static unsigned parts_to_catch_up(hearsay_session *h)
{
    unsigned current = h->admission.source.sent;
    if (round_has_passed(h))
        current &= ~(unsigned)(HS_PARAMETERS | HS_VECTORS);
    if (measure(h, HS_LARGE_TENSORS) != h->admission.source.large_bytes)
        current &= ~(unsigned)HS_LARGE_TENSORS;
    return HS_ALL_PARTS & ~current;
}

/* The other members wait meanwhile. They would blame this rank at the whole stall timeout, and a
 * stop or a pre-emption cannot wait at all. */
static hearsay_status await_call(hearsay_session *h)
{
    const hs_source *s = &h->admission.source;
    hs_oob *oob = h->network.oob;
    double patience = h->config.settings[HS_STALL_TIMEOUT].number / 2, began = oob->now(oob);
    for (double report_at = h->config.settings[HS_PEER_TIMEOUT].number; s->stage == HS_CAUGHT_UP;) {
        double waited = oob->now(oob) - began;
        if (waited > report_at) {
            hs_log(&h->logger, HS_WARNING,
                   "waiting for the first step of a joiner on %s, for %.0f s so far",
                   s->latest.joiner.member.host, waited);
            report_at *= 2;
        }
        if (waited > patience)
            hs_source_refuse(h, HEARSAY_ERROR_PEER,
                             "its first step has kept the run waiting for %g s, which is half of "
                             "faults.stall_timeout",
                             patience);
        else if (waited > REQUEST_CHECK && hs_engine_has_request(h->engine))
            hs_source_refuse(h, HEARSAY_ERROR_PEER, "the run is asked to stop, or is pre-empted");
        else
            HS_TRY(
                hs_engine_await_flag(h->engine, &h->network.join_channel->has_news, REQUEST_CHECK));
        hs_source_poll(h);
    }
    return HEARSAY_OK;
}

hearsay_status hs_source_catch_up(hearsay_session *h, const hs_joiner *joiners)
{
    if (h->admission.source.stage == HS_PRELOADED) {
        HS_TRY(hs_rounds_pause(&h->rounds));
        send_state(h, parts_to_catch_up(h), joiners);
        HS_TRY(hs_rounds_launch(&h->rounds));
    }
    return await_call(h);
}
