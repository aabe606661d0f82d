#include "runtime/collectives/queue.h"

#include "base/memory.h"
#include "base/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MATCHER = 0 }; /* its place */

static const double BETWEEN_ASKS = 0.1;

void hs_queue_add(hs_queue *a, hearsay_request *r)
{
    hearsay_request *earlier = atomic_load(&a->begun);
    do
        r->next = earlier;
    while (!atomic_compare_exchange_weak(&a->begun, &earlier, r));
}

/* ---- Joining ---- */

static hearsay_status add_tickets(hs_queue *a)
{
    uint32_t ids = 2 * a->ids + 16;
    hearsay_request **joined = realloc(a->joined, ids * sizeof(void *));
    a->joined = joined ? joined : a->joined;
    uint32_t *free_ids = realloc(a->free_ids, ids * sizeof *free_ids);
    a->free_ids = free_ids ? free_ids : a->free_ids;
    if (!joined || !free_ids)
        return hs_fail(HEARSAY_ERROR_SYSTEM, "out of memory for a collective");
    for (; a->ids < ids; a->ids++) {
        joined[a->ids] = NULL;
        free_ids[a->free_count++] = a->ids;
    }
    return HEARSAY_OK;
}

static hearsay_status write_to_matcher(hs_epoch *e, const hearsay_request *r, hs_protocol_kind kind)
{
    hs_protocol_request *record =
        hs_control_stream_send(hs_control_plane_control_stream(e->control), MATCHER,
                               hs_protocol_request_bytes(r->message));
    if (!record)
        return HEARSAY_ERROR_SYSTEM;
    memcpy(record, r->message, hs_protocol_request_bytes(r->message));
    record->kind = (uint8_t)kind;
    return HEARSAY_OK;
}

static hearsay_status join(hs_queue *a, hs_epoch *e, hearsay_request *r)
{
    if (a->free_count == 0)
        HS_TRY(add_tickets(a));
    hs_group_history *group_history = r->group_history;
    if (group_history->epoch != e->id)
        group_history->history = group_history->ordered;
    group_history->epoch = e->id;
    r->message->history = group_history->history;
    r->message->id = a->free_ids[--a->free_count];
    r->missing.count = 0;
    r->number = a->joins++;
    a->joined[r->message->id] = r;
    return write_to_matcher(e, r, HS_REQUEST);
}

static void take_begun(hs_queue *a)
{
    hearsay_request *earliest = NULL, **end = &a->unjoined;
    for (hearsay_request *r = atomic_exchange(&a->begun, NULL), *earlier; r; r = earlier) {
        earlier = r->next;
        r->next = earliest;
        earliest = r;
    }
    while (*end)
        end = &(*end)->next;
    *end = earliest;
}

/* ---- The matcher's letters ---- */

static hearsay_request *holder_of(const hs_queue *a, uint32_t id)
{
    return id < a->ids ? a->joined[id] : NULL;
}

static bool take_order(hs_queue *a, hs_control_record record)
{
    const hs_protocol_response *order = record.text;
    hearsay_request *r = record.bytes >= sizeof *order ? holder_of(a, order->id) : NULL;
    if (!r)
        return false;
    const hs_protocol_count *amounts = (const hs_protocol_count *)(order + 1);
    for (size_t i = 0; i < (record.bytes - sizeof *order) / sizeof *amounts; i++) {
        if (!r->heard || amounts[i].member >= r->members ||
            amounts[i].count > HS_MOST_ELEMENTS / hs_max(1, r->message->row))
            return false;
        r->heard[amounts[i].member] = amounts[i].count;
    }
    const hs_operation *o = &hs_operations[r->message->operation];
    if (o->counts_differ &&
        r->heard[r->own] != (o->gathers_all ? r->message->count : r->given[r->own]))
        return false;
    a->joined[order->id] = NULL;
    a->free_ids[a->free_count++] = order->id;
    a->client.waits_for_missing_rank &= r->missing.count == 0;
    r->group_history->ordered++;
    r->is_fused = order->is_fused;
    r->next = NULL;
    *(a->first ? &a->last->next : &a->first) = r;
    a->last = r;
    a->batches += !r->is_fused;
    return true;
}

static bool take_absentees(hs_queue *a, const hs_epoch *e, hs_control_record record)
{
    const hs_protocol_missing *told = record.text;
    if (record.bytes != sizeof *told)
        return false;
    for (size_t i = 0; i < hs_min(told->count, HS_MOST_MISSING_NAMED); i++)
        if (told->dense_ranks[i] >= (uint32_t)e->rank_map.count)
            return false;
    hearsay_request *r = holder_of(a, told->id);
    if (r)
        r->missing = *told;
    return true;
}

static hearsay_status read_letter(hs_queue *a, hs_epoch *e, hs_control_record record)
{
    int kind = record.bytes > 0 ? *(const uint8_t *)record.text : -1;
    if ((kind == HS_REQUEST || kind == HS_QUERY) && e->rank_map.dense_rank == MATCHER) {
        if (!a->coordinator.control_stream)
            a->coordinator = (hs_coordinator){hs_control_plane_control_stream(e->control),
                                              &e->rank_map, a->ranks};
        return hs_coordinator_read(&a->coordinator, record);
    }
    if (record.from == MATCHER && ((kind == HS_RESPONSE && take_order(a, record)) ||
                                   (kind == HS_MISSING_RANKS && take_absentees(a, e, record))))
        return HEARSAY_OK;
    return hs_fail(HEARSAY_ERROR_PEER, "a damaged message about a collective came from %s",
                   hs_rank_map_name(&e->rank_map, record.from).text);
}

static hearsay_status read_mail(hs_queue *a, hs_epoch *e, bool *worked)
{
    hs_control_stream *control_stream = hs_control_plane_control_stream(e->control);
    for (hs_control_record record; control_stream->unread;) {
        for (; hs_control_stream_next(control_stream, &record); *worked = true)
            HS_TRY(read_letter(a, e, record));
        HS_TRY(hs_coordinator_flush(&a->coordinator));
    }
    return HEARSAY_OK;
}

/* ---- Stalls ---- */

static void list_absentees(hs_text *out, const hs_protocol_missing *a, const hs_rank_map *rank_map)
{
    size_t named = hs_min(a->count, HS_MOST_MISSING_NAMED);
    for (size_t i = 0; i < named; i++)
        hs_append(out, "%s%.60s",
                  i == 0              ? ""
                  : i + 1 == a->count ? " and "
                                      : ", ",
                  hs_rank_map_name(rank_map, (int)a->dense_ranks[i]).text);
    if (a->count > named)
        hs_append(out, " and %zu more", a->count - named);
}

static void mind_absentees(hs_queue *a, hs_epoch *e, hearsay_request *r, double waited)
{
    a->client.waits_for_missing_rank = true;
    a->client.missing_rank = (int)r->missing.dense_ranks[0];
    bool has_stalled = waited > a->stall_timeout;
    /* A dead rank is named by the time of the first warning. */
    if (!has_stalled && waited < ldexp(1.25 * a->peer_timeout, r->state.warnings))
        return;
    const char *causes = ". It may be in hearsay_finish, or have used another name";
    hs_text who = {0};
    list_absentees(&who, &r->missing, &e->rank_map);
    if (has_stalled)
        hs_control_plane_fail(
            e->control, HEARSAY_ERROR_PEER, a->client.missing_rank,
            "%s did not join %s, for which rank %d waited %g s (faults.stall_timeout)%s",
            hs_text_string(&who), hs_protocol_title_of(r->message).text,
            hs_rank_map_rank(&e->rank_map, e->rank_map.dense_rank), a->stall_timeout, causes);
    else
        hs_log(a->logger, HS_WARNING, "waiting for %s to join %s, for %.0f s so far%s",
               hs_text_string(&who), hs_protocol_title_of(r->message).text, waited,
               r->state.warnings ? "" : causes);
    r->state.warnings++;
    hs_text_free(&who);
}

/* It minds the one that has been wanted for longest. */
static hearsay_status mind_stalls(hs_queue *a, hs_epoch *e, double now)
{
    if (now < a->next_ask)
        return HEARSAY_OK;
    a->next_ask = now + BETWEEN_ASKS;
    a->client.waits_for_missing_rank = false;
    hearsay_request *oldest = NULL;
    for (uint32_t id = 0; id < a->ids; id++) {
        hearsay_request *r = a->joined[id];
        if (r && now <= r->state.awaited_until &&
            (!oldest || r->state.awaited_since < oldest->state.awaited_since))
            oldest = r;
    }
    if (!oldest || now - oldest->state.awaited_since < BETWEEN_ASKS / 2)
        return HEARSAY_OK;
    if (oldest->missing.count > 0)
        mind_absentees(a, e, oldest, now - oldest->state.awaited_since);
    return write_to_matcher(e, oldest, HS_QUERY);
}

/* ---- Running ---- */

/* The request is the caller's from then on. */
static hearsay_request *end_first(hs_queue *a)
{
    hearsay_request *r = a->first;
    a->first = r->next;
    atomic_store_explicit(&r->state.has_ended, true, memory_order_release);
    return a->first;
}

static void end_batch(hs_queue *a)
{
    while (a->first->is_fused)
        end_first(a);
    end_first(a);
    a->batches--;
}

/* Takes the first batch one stage on, if it can. */
static hearsay_status advance(hs_queue *a, hs_epoch *e, bool *has_advanced)
{
    hs_stream *stream = e->streams[HS_NAMED_STREAM];
    HS_TRY(hs_fusion_poll(&a->fusion));
    *has_advanced = a->batches > 0 && !a->fusion.is_copying && !hs_stream_is_running(stream);
    if (!*has_advanced)
        return HEARSAY_OK;
    static const hs_queue_stage after[] = {[HS_BETWEEN] = HS_FILLING,
                                           [HS_FILLING] = HS_TRAVELLING,
                                           [HS_TRAVELLING] = HS_EMPTYING,
                                           [HS_EMPTYING] = HS_BETWEEN};
    a->stage = after[a->stage];
    if (a->stage == HS_FILLING)
        HS_TRY(hs_dispatch_request(&a->plan, a->first, &e->rank_map, &a->job));
    if (a->stage == HS_FILLING && a->first->is_fused)
        return hs_fusion_fill(&a->fusion, a->first, &a->job);
    if (a->stage == HS_TRAVELLING && a->job.count > 0) {
        HS_TRY(hs_stream_start(stream, &a->job));
        hs_stream_post(stream);
    }
    if (a->stage == HS_EMPTYING && a->first->is_fused)
        hs_fusion_empty(&a->fusion, a->first);
    if (a->stage == HS_BETWEEN)
        end_batch(a);
    return HEARSAY_OK;
}

static hearsay_status poll_queue(hs_engine_client *client, hs_epoch *e, double now, bool *worked)
{
    hs_queue *a = (hs_queue *)client;
    if (hs_control_plane_failure(e->control))
        return HEARSAY_OK;
    bool stirred = false;
    if (atomic_load_explicit(&a->begun, memory_order_relaxed))
        take_begun(a);
    for (; a->unjoined; a->unjoined = a->unjoined->next, stirred = true)
        HS_TRY(join(a, e, a->unjoined));
    if (a->free_count < a->ids)
        HS_TRY(mind_stalls(a, e, now));
    HS_TRY(read_mail(a, e, &stirred));
    for (bool has_advanced = a->batches > 0; has_advanced; *worked |= has_advanced)
        HS_TRY(advance(a, e, &has_advanced));
    if (stirred)
        client->active_at = now;
    return HEARSAY_OK;
}

static bool is_busy(const hs_engine_client *client)
{
    const hs_queue *a = (const hs_queue *)client;
    return a->first || a->unjoined || atomic_load(&a->begun);
}

static bool is_listening(const hs_engine_client *client)
{
    const hs_queue *a = (const hs_queue *)client;
    return a->free_count < a->ids || a->coordinator.serves_others;
}

/* ---- After a loss ---- */

static int latest_first(const void *left, const void *right)
{
    const hearsay_request *a = *(hearsay_request *const *)left,
                          *b = *(hearsay_request *const *)right;
    if (!a || !b)
        return !a - !b;
    return (a->number < b->number) - (a->number > b->number);
}

/* Aborts the requests that were ordered. The others are sent again in the next epoch. */
static void reconfigure(hs_engine_client *client)
{
    hs_queue *a = (hs_queue *)client;
    hs_coordinator_close(&a->coordinator);
    hs_fusion_close(&a->fusion);
    for (hearsay_request *r = a->first; r; r = end_first(a))
        r->outcome = HS_ABORTED;
    a->batches = 0;
    a->stage = HS_BETWEEN;
    a->client.waits_for_missing_rank = false;
    if (a->ids > 0)
        qsort(a->joined, a->ids, sizeof(void *), latest_first);
    for (uint32_t i = 0; i < a->ids && a->joined[i]; i++) {
        a->joined[i]->next = a->unjoined;
        a->joined[i]->state.awaited_until = 0;
        a->unjoined = a->joined[i];
    }
    a->ids = a->free_count = 0;
}

void hs_queue_open(hs_queue *a, const hs_logger *logger, double peer_timeout, double stall_timeout,
                   int ranks)
{
    *a = (hs_queue){{poll_queue, is_busy, is_listening, reconfigure, &a->fusion.is_copying},
                    logger,
                    peer_timeout,
                    stall_timeout,
                    ranks};
}

void hs_queue_close(hs_queue *a)
{
    hs_coordinator_close(&a->coordinator);
    hs_fusion_close(&a->fusion);
    hs_dispatch_close(&a->plan);
    free(a->joined);
    free(a->free_ids);
}
