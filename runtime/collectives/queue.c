#include "runtime/collectives/queue.h"

#include "base/memory.h"
#include "base/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { COORDINATOR = 0 }; /* its dense rank */

static const double QUERY_PERIOD = 0.1;

void hs_queue_add(hs_queue *q, hearsay_request *r)
{
    hearsay_request *earlier = atomic_load(&q->submitted);
    do
        r->next = earlier;
    while (!atomic_compare_exchange_weak(&q->submitted, &earlier, r));
}

/* ---- Sending requests to the coordinator ---- */

static hearsay_status add_ids(hs_queue *q)
{
    uint32_t ids = 2 * q->ids + 16;
    hearsay_request **pending = realloc(q->pending, ids * sizeof(void *));
    q->pending = pending ? pending : q->pending;
    uint32_t *free_ids = realloc(q->free_ids, ids * sizeof *free_ids);
    q->free_ids = free_ids ? free_ids : q->free_ids;
    if (!pending || !free_ids)
        return hs_fail(HEARSAY_ERROR_SYSTEM, "out of memory for a collective");
    for (; q->ids < ids; q->ids++) {
        pending[q->ids] = NULL;
        free_ids[q->free_count++] = q->ids;
    }
    return HEARSAY_OK;
}

static hearsay_status send_record(hs_epoch *e, const hearsay_request *r, hs_protocol_kind kind)
{
    size_t bytes = hs_protocol_request_bytes(r->message);
    hs_protocol_request *record =
        hs_control_stream_send(&e->control.control_stream, COORDINATOR, bytes);
    if (!record)
        return HEARSAY_ERROR_SYSTEM;
    memcpy(record, r->message, bytes);
    record->kind = (uint8_t)kind;
    return HEARSAY_OK;
}

static hearsay_status send_request(hs_queue *q, hs_epoch *e, hearsay_request *r)
{
    if (q->free_count == 0)
        HS_TRY(add_ids(q));
    hs_group_history *group_history = r->group_history;
    if (group_history->epoch != e->id)
        group_history->history = group_history->ordered;
    group_history->epoch = e->id;
    r->message->history = group_history->history;
    r->message->id = q->free_ids[--q->free_count];
    r->missing.count = 0;
    r->sequence = q->sent_count++;
    q->pending[r->message->id] = r;
    return send_record(e, r, HS_REQUEST);
}

/* Empties the stack of submitted requests onto the end of `unsent`, in the order of submission. */
static void take_submitted(hs_queue *q)
{
    hearsay_request *earliest = NULL, **end = &q->unsent;
    for (hearsay_request *r = atomic_exchange(&q->submitted, NULL), *earlier; r; r = earlier) {
        earlier = r->next;
        r->next = earliest;
        earliest = r;
    }
    while (*end)
        end = &(*end)->next;
    *end = earliest;
}

/* ---- Reading the control stream ---- */

static hearsay_request *find_pending(const hs_queue *q, uint32_t id)
{
    return id < q->ids ? q->pending[id] : NULL;
}

/* This and read_missing_ranks return false if the record is damaged. */
static bool read_response(hs_queue *q, hs_control_record record)
{
    const hs_protocol_response *response = record.text;
    hearsay_request *r = record.bytes >= sizeof *response ? find_pending(q, response->id) : NULL;
    if (!r)
        return false;
    const hs_protocol_count *counts = (const hs_protocol_count *)(response + 1);
    for (size_t i = 0; i < (record.bytes - sizeof *response) / sizeof *counts; i++) {
        if (!r->recv_counts || counts[i].group_rank >= r->members ||
            counts[i].count > HS_MAX_ELEMENTS / hs_max(1, r->message->row))
            return false;
        r->recv_counts[counts[i].group_rank] = counts[i].count;
    }
    const hs_operation *o = &hs_operations[r->message->operation];
    if (o->counts_differ &&
        r->recv_counts[r->own] != (o->gathers_all ? r->message->count : r->send_counts[r->own]))
        return false;
    q->pending[response->id] = NULL;
    q->free_ids[q->free_count++] = response->id;
    q->client.waits_for_missing_rank &= r->missing.count == 0;
    r->group_history->ordered++;
    r->is_fused = response->is_fused;
    r->next = NULL;
    *(q->first ? &q->last->next : &q->first) = r;
    q->last = r;
    q->batches += !r->is_fused;
    return true;
}

static bool read_missing_ranks(hs_queue *q, const hs_epoch *e, hs_control_record record)
{
    const hs_protocol_missing *missing = record.text;
    if (record.bytes != sizeof *missing)
        return false;
    for (size_t i = 0; i < hs_min(missing->count, HS_MAX_MISSING_NAMED); i++)
        if (missing->dense_ranks[i] >= (uint32_t)e->rank_map.count)
            return false;
    hearsay_request *r = find_pending(q, missing->id);
    if (r)
        r->missing = *missing;
    return true;
}

static hearsay_status read_record(hs_queue *q, hs_epoch *e, hs_control_record record)
{
    int kind = record.bytes > 0 ? *(const uint8_t *)record.text : -1;
    if ((kind == HS_REQUEST || kind == HS_QUERY) && e->rank_map.dense_rank == COORDINATOR) {
        if (!q->coordinator.control_stream)
            q->coordinator = (hs_coordinator){&e->control.control_stream, &e->rank_map, q->ranks};
        return hs_coordinator_read(&q->coordinator, record);
    }
    if (record.from == COORDINATOR &&
        ((kind == HS_RESPONSE && read_response(q, record)) ||
         (kind == HS_MISSING_RANKS && read_missing_ranks(q, e, record))))
        return HEARSAY_OK;
    return hs_protocol_reject(&e->rank_map, record.from);
}

/* A flush may send responses to this very rank, hence the outer loop. */
static hearsay_status read_records(hs_queue *q, hs_epoch *e, bool *has_read)
{
    for (hs_control_record record; e->control.control_stream.unread;) {
        for (; hs_control_stream_next(&e->control.control_stream, &record); *has_read = true)
            HS_TRY(read_record(q, e, record));
        HS_TRY(hs_coordinator_flush(&q->coordinator));
    }
    return HEARSAY_OK;
}

/* ---- Stalls ---- */

static void list_missing(hs_text *out, const hs_protocol_missing *m, const hs_rank_map *rank_map)
{
    size_t named = hs_min(m->count, HS_MAX_MISSING_NAMED);
    for (size_t i = 0; i < named; i++)
        hs_append(out, "%s%.60s",
                  i == 0              ? ""
                  : i + 1 == m->count ? " and "
                                      : ", ",
                  hs_rank_map_name(rank_map, (int)m->dense_ranks[i]).text);
    if (m->count > named)
        hs_append(out, " and %zu more", m->count - named);
}

/* Warns at doubling intervals, and fails the job at the stall timeout. */
static void report_stall(hs_queue *q, hs_epoch *e, hearsay_request *r, double waited)
{
    q->client.waits_for_missing_rank = true;
    q->client.missing_rank = (int)r->missing.dense_ranks[0];
    bool has_stalled = waited > q->stall_timeout;
    /* The first warning comes after the peer timeout, by when a dead rank has been found. */
    if (!has_stalled && waited < ldexp(1.25 * q->peer_timeout, r->state.warnings))
        return;
    const char *causes = ". It may be in hearsay_finish, or have used another name";
    hs_text who = {0};
    list_missing(&who, &r->missing, &e->rank_map);
    if (has_stalled)
        hs_control_plane_fail(
            &e->control, HEARSAY_ERROR_PEER, q->client.missing_rank,
            "%s did not join %s, for which rank %d waited %g s (faults.stall_timeout)%s",
            hs_text_string(&who), hs_protocol_title_of(r->message).text,
            hs_rank_map_rank(&e->rank_map, e->rank_map.dense_rank), q->stall_timeout, causes);
    else
        hs_log(q->logger, HS_WARNING, "waiting for %s to join %s, for %.0f s so far%s",
               hs_text_string(&who), hs_protocol_title_of(r->message).text, waited,
               r->state.warnings ? "" : causes);
    r->state.warnings++;
    hs_text_free(&who);
}

/* Asks the coordinator which ranks are missing from the request that the program has awaited for
 * longest, and reports the previous answer. */
static hearsay_status check_stalls(hs_queue *q, hs_epoch *e, double now)
{
    if (now < q->next_query)
        return HEARSAY_OK;
    q->next_query = now + QUERY_PERIOD;
    q->client.waits_for_missing_rank = false;
    hearsay_request *oldest = NULL;
    for (uint32_t id = 0; id < q->ids; id++) {
        hearsay_request *r = q->pending[id];
        if (r && now <= r->state.awaited_until &&
            (!oldest || r->state.awaited_since < oldest->state.awaited_since))
            oldest = r;
    }
    if (!oldest || now - oldest->state.awaited_since < QUERY_PERIOD / 2)
        return HEARSAY_OK;
    if (oldest->missing.count > 0)
        report_stall(q, e, oldest, now - oldest->state.awaited_since);
    return send_record(e, oldest, HS_QUERY);
}

/* ---- Running ---- */

/* The caller may free the request as soon as `has_ended` is set. */
static void end_first(hs_queue *q)
{
    hearsay_request *r = q->first;
    q->first = r->next;
    atomic_store_explicit(&r->state.has_ended, true, memory_order_release);
}

static void end_batch(hs_queue *q)
{
    while (q->first->is_fused)
        end_first(q);
    end_first(q);
    q->batches--;
}

/* Moves the first batch to its next state, if the work of its present state is over. */
static hearsay_status advance(hs_queue *q, hs_epoch *e, bool *has_advanced)
{
    hs_stream *stream = e->streams[HS_NAMED_STREAM];
    HS_TRY(hs_fusion_poll(&q->fusion));
    *has_advanced = q->batches > 0 && !q->fusion.is_copying && !hs_stream_is_running(stream);
    if (!*has_advanced)
        return HEARSAY_OK;
    q->batch_state = q->batch_state == HS_BATCH_UNPACK ? HS_BATCH_IDLE : q->batch_state + 1;
    if (q->batch_state == HS_BATCH_PACK)
        HS_TRY(hs_dispatch_request(&q->dispatch, q->first, &e->rank_map, &q->collective));
    if (q->batch_state == HS_BATCH_PACK && q->first->is_fused)
        return hs_fusion_pack(&q->fusion, q->first, &q->collective);
    if (q->batch_state == HS_BATCH_RUN && q->collective.count > 0) {
        HS_TRY(hs_stream_start(stream, &q->collective));
        hs_stream_post(stream);
    }
    if (q->batch_state == HS_BATCH_UNPACK && q->first->is_fused)
        hs_fusion_unpack(&q->fusion, q->first);
    if (q->batch_state == HS_BATCH_IDLE)
        end_batch(q);
    return HEARSAY_OK;
}

static hearsay_status poll_queue(hs_engine_client *client, hs_epoch *e, double now, bool *worked)
{
    hs_queue *q = (hs_queue *)client;
    if (hs_control_plane_failure(&e->control))
        return HEARSAY_OK;
    bool active = false;
    if (atomic_load_explicit(&q->submitted, memory_order_relaxed))
        take_submitted(q);
    for (; q->unsent; q->unsent = q->unsent->next, active = true)
        HS_TRY(send_request(q, e, q->unsent));
    if (q->free_count < q->ids)
        HS_TRY(check_stalls(q, e, now));
    HS_TRY(read_records(q, e, &active));
    for (bool has_advanced = q->batches > 0; has_advanced; *worked |= has_advanced)
        HS_TRY(advance(q, e, &has_advanced));
    client->active_at = active ? now : client->active_at;
    return HEARSAY_OK;
}

static bool is_busy(const hs_engine_client *client)
{
    const hs_queue *q = (const hs_queue *)client;
    return q->first || q->unsent || atomic_load(&q->submitted);
}

static bool is_listening(const hs_engine_client *client)
{
    const hs_queue *q = (const hs_queue *)client;
    return q->free_count < q->ids || q->coordinator.serves_others;
}

/* ---- After the loss of a rank ---- */

/* Free ids sort last. */
static int latest_first(const void *left, const void *right)
{
    hearsay_request *a = *(hearsay_request *const *)left, *b = *(hearsay_request *const *)right;
    if (!a || !b)
        return !a - !b;
    return (a->sequence < b->sequence) - (a->sequence > b->sequence);
}

/* Aborts the ordered requests. Pending requests are sent again in the next epoch, in their original
 * order. */
static void reconfigure(hs_engine_client *client)
{
    hs_queue *q = (hs_queue *)client;
    hs_coordinator_close(&q->coordinator);
    hs_fusion_close(&q->fusion);
    for (; q->first; end_first(q))
        q->first->outcome = HS_ABORTED;
    q->batches = 0;
    q->batch_state = HS_BATCH_IDLE;
    q->client.waits_for_missing_rank = false;
    if (q->ids > 0)
        qsort(q->pending, q->ids, sizeof(void *), latest_first);
    for (uint32_t i = 0; i < q->ids && q->pending[i]; i++) {
        q->pending[i]->next = q->unsent;
        q->pending[i]->state.awaited_until = 0;
        q->unsent = q->pending[i];
    }
    q->ids = q->free_count = 0;
}

void hs_queue_open(hs_queue *q, const hs_logger *logger, double peer_timeout, double stall_timeout,
                   int ranks)
{
    *q = (hs_queue){{poll_queue, is_busy, is_listening, reconfigure, &q->fusion.is_copying},
                    logger,
                    peer_timeout,
                    stall_timeout,
                    ranks};
}

void hs_queue_close(hs_queue *q)
{
    hs_coordinator_close(&q->coordinator);
    hs_fusion_close(&q->fusion);
    hs_dispatch_close(&q->dispatch);
    free(q->pending);
    free(q->free_ids);
}
