#include "runtime/collectives/queue.h"

#include "base/memory.h"
#include "base/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MATCHER = 0 }; /* its place */

static const double BETWEEN_ASKS = 0.1;

void hs_agenda_add(hs_agenda *a, hearsay_request *r)
{
    hearsay_request *earlier = atomic_load(&a->begun);
    do
        r->next = earlier;
    while (!atomic_compare_exchange_weak(&a->begun, &earlier, r));
}

/* ---- Joining ---- */

static hearsay_status add_tickets(hs_agenda *a)
{
    uint32_t tickets = 2 * a->tickets + 16;
    hearsay_request **joined = realloc(a->joined, tickets * sizeof(void *));
    a->joined = joined ? joined : a->joined;
    uint32_t *free_tickets = realloc(a->free_tickets, tickets * sizeof *free_tickets);
    a->free_tickets = free_tickets ? free_tickets : a->free_tickets;
    if (!joined || !free_tickets)
        return hs_fail(HEARSAY_ERROR_SYSTEM, "out of memory for a collective");
    for (; a->tickets < tickets; a->tickets++) {
        joined[a->tickets] = NULL;
        free_tickets[a->free_count++] = a->tickets;
    }
    return HEARSAY_OK;
}

static hearsay_status write_to_matcher(hs_epoch *e, const hearsay_request *r, hs_letter_kind kind)
{
    hs_join *record = hs_control_stream_send(hs_control_plane_control_stream(e->control), MATCHER,
                                             hs_join_bytes(r->join));
    if (!record)
        return HEARSAY_ERROR_SYSTEM;
    memcpy(record, r->join, hs_join_bytes(r->join));
    record->kind = (uint8_t)kind;
    return HEARSAY_OK;
}

static hearsay_status join(hs_agenda *a, hs_epoch *e, hearsay_request *r)
{
    if (a->free_count == 0)
        HS_TRY(add_tickets(a));
    hs_company *company = r->company;
    if (company->epoch != e->name)
        company->history = company->ordered;
    company->epoch = e->name;
    r->join->history = company->history;
    r->join->ticket = a->free_tickets[--a->free_count];
    r->absentees.count = 0;
    r->number = a->joins++;
    a->joined[r->join->ticket] = r;
    return write_to_matcher(e, r, HS_JOIN);
}

static void take_begun(hs_agenda *a)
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

static hearsay_request *holder_of(const hs_agenda *a, uint32_t ticket)
{
    return ticket < a->tickets ? a->joined[ticket] : NULL;
}

static bool take_order(hs_agenda *a, hs_control_record record)
{
    const hs_order *order = record.text;
    hearsay_request *r = record.bytes >= sizeof *order ? holder_of(a, order->ticket) : NULL;
    if (!r)
        return false;
    const hs_amount *amounts = (const hs_amount *)(order + 1);
    for (size_t i = 0; i < (record.bytes - sizeof *order) / sizeof *amounts; i++) {
        if (!r->heard || amounts[i].member >= r->members ||
            amounts[i].count > HS_MOST_ELEMENTS / hs_max(1, r->join->row))
            return false;
        r->heard[amounts[i].member] = amounts[i].count;
    }
    const hs_operation *o = &hs_operations[r->join->operation];
    if (o->counts_differ &&
        r->heard[r->own] != (o->gathers_all ? r->join->count : r->given[r->own]))
        return false;
    a->joined[order->ticket] = NULL;
    a->free_tickets[a->free_count++] = order->ticket;
    a->waits_for_absentee &= r->absentees.count == 0;
    r->company->ordered++;
    r->is_fused = order->is_fused;
    r->next = NULL;
    *(a->first ? &a->last->next : &a->first) = r;
    a->last = r;
    a->batches += !r->is_fused;
    return true;
}

static bool take_absentees(hs_agenda *a, const hs_epoch *e, hs_control_record record)
{
    const hs_absentees *told = record.text;
    if (record.bytes != sizeof *told)
        return false;
    for (size_t i = 0; i < hs_min(told->count, HS_NAMED_ABSENTEES); i++)
        if (told->dense_ranks[i] >= (uint32_t)e->rank_map.count)
            return false;
    hearsay_request *r = holder_of(a, told->ticket);
    if (r)
        r->absentees = *told;
    return true;
}

static hearsay_status read_letter(hs_agenda *a, hs_epoch *e, hs_control_record record)
{
    int kind = record.bytes > 0 ? *(const uint8_t *)record.text : -1;
    if ((kind == HS_JOIN || kind == HS_ASK) && e->rank_map.dense_rank == MATCHER) {
        if (!a->matcher.control_stream)
            a->matcher =
                (hs_matcher){hs_control_plane_control_stream(e->control), &e->rank_map, a->ranks};
        return hs_matcher_read(&a->matcher, record);
    }
    if (record.from == MATCHER && ((kind == HS_ORDER && take_order(a, record)) ||
                                   (kind == HS_ABSENTEES && take_absentees(a, e, record))))
        return HEARSAY_OK;
    return hs_fail(HEARSAY_ERROR_PEER, "a damaged message about a collective came from %s",
                   hs_rank_map_name(&e->rank_map, record.from).text);
}

static hearsay_status read_mail(hs_agenda *a, hs_epoch *e, bool *worked)
{
    hs_control_stream *control_stream = hs_control_plane_control_stream(e->control);
    for (hs_control_record record; control_stream->unread;) {
        for (; hs_control_stream_next(control_stream, &record); *worked = true)
            HS_TRY(read_letter(a, e, record));
        HS_TRY(hs_matcher_flush(&a->matcher));
    }
    return HEARSAY_OK;
}

/* ---- Stalls ---- */

void hs_agenda_want(hearsay_request *r, double now, double until)
{
    if (now > r->wanted_until) {
        r->wanted_since = now;
        r->warnings = 0;
    }
    r->wanted_until = until;
}

static void list_absentees(hs_text *out, const hs_absentees *a, const hs_rank_map *rank_map)
{
    size_t named = hs_min(a->count, HS_NAMED_ABSENTEES);
    for (size_t i = 0; i < named; i++)
        hs_append(out, "%s%.60s",
                  i == 0              ? ""
                  : i + 1 == a->count ? " and "
                                      : ", ",
                  hs_rank_map_name(rank_map, (int)a->dense_ranks[i]).text);
    if (a->count > named)
        hs_append(out, " and %zu more", a->count - named);
}

static void mind_absentees(hs_agenda *a, hs_epoch *e, hearsay_request *r, double waited)
{
    a->waits_for_absentee = true;
    a->absentee = (int)r->absentees.dense_ranks[0];
    bool has_stalled = waited > a->stall_timeout;
    /* A dead rank is named by the time of the first warning. */
    if (!has_stalled && waited < ldexp(1.25 * a->peer_timeout, r->warnings))
        return;
    const char *causes = ". It may be in hearsay_finish, or have used another name";
    hs_text who = {0};
    list_absentees(&who, &r->absentees, &e->rank_map);
    if (has_stalled)
        hs_control_plane_fail(
            e->control, HEARSAY_ERROR_PEER, a->absentee,
            "%s did not join %s, for which rank %d waited %g s (faults.stall_timeout)%s",
            hs_text_string(&who), hs_title_of(r->join).text,
            hs_rank_map_rank(&e->rank_map, e->rank_map.dense_rank), a->stall_timeout, causes);
    else
        hs_log(a->logger, HS_WARNING, "waiting for %s to join %s, for %.0f s so far%s",
               hs_text_string(&who), hs_title_of(r->join).text, waited, r->warnings ? "" : causes);
    r->warnings++;
    hs_text_free(&who);
}

/* It minds the one that has been wanted for longest. */
static hearsay_status mind_stalls(hs_agenda *a, hs_epoch *e, double now)
{
    if (now < a->next_ask)
        return HEARSAY_OK;
    a->next_ask = now + BETWEEN_ASKS;
    a->waits_for_absentee = false;
    hearsay_request *oldest = NULL;
    for (uint32_t ticket = 0; ticket < a->tickets; ticket++) {
        hearsay_request *r = a->joined[ticket];
        if (r && now <= r->wanted_until && (!oldest || r->wanted_since < oldest->wanted_since))
            oldest = r;
    }
    if (!oldest || now - oldest->wanted_since < BETWEEN_ASKS / 2)
        return HEARSAY_OK;
    if (oldest->absentees.count > 0)
        mind_absentees(a, e, oldest, now - oldest->wanted_since);
    return write_to_matcher(e, oldest, HS_ASK);
}

/* ---- Running ---- */

/* The request is the caller's from then on. */
static hearsay_request *end_first(hs_agenda *a)
{
    hearsay_request *r = a->first;
    a->first = r->next;
    atomic_store_explicit(&r->has_ended, true, memory_order_release);
    return a->first;
}

static void end_batch(hs_agenda *a)
{
    while (a->first->is_fused)
        end_first(a);
    end_first(a);
    a->batches--;
}

/* Takes the first batch one stage on, if it can. */
static hearsay_status advance(hs_agenda *a, hs_epoch *e, bool *has_advanced)
{
    hs_stream *stream = e->streams[HS_NAMED_LANE];
    HS_TRY(hs_fusion_poll(&a->fusion));
    *has_advanced = a->batches > 0 && !a->fusion.is_copying && !hs_stream_is_running(stream);
    if (!*has_advanced)
        return HEARSAY_OK;
    static const hs_agenda_stage after[] = {[HS_BETWEEN] = HS_FILLING,
                                            [HS_FILLING] = HS_TRAVELLING,
                                            [HS_TRAVELLING] = HS_EMPTYING,
                                            [HS_EMPTYING] = HS_BETWEEN};
    a->stage = after[a->stage];
    if (a->stage == HS_FILLING)
        HS_TRY(hs_plan_request(&a->plan, a->first, &e->rank_map, &a->job));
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

hearsay_status hs_agenda_step(hs_agenda *a, hs_epoch *e, double now, bool *worked)
{
    if (hs_control_plane_failure(e->control))
        return HEARSAY_OK;
    bool stirred = false;
    if (atomic_load_explicit(&a->begun, memory_order_relaxed))
        take_begun(a);
    for (; a->unjoined; a->unjoined = a->unjoined->next, stirred = true)
        HS_TRY(join(a, e, a->unjoined));
    if (a->free_count < a->tickets)
        HS_TRY(mind_stalls(a, e, now));
    HS_TRY(read_mail(a, e, &stirred));
    for (bool has_advanced = a->batches > 0; has_advanced; *worked |= has_advanced)
        HS_TRY(advance(a, e, &has_advanced));
    a->stirred_at = stirred ? now : a->stirred_at;
    return HEARSAY_OK;
}

bool hs_agenda_is_busy(const hs_agenda *a, const hs_epoch *e)
{
    return a->first || a->unjoined || atomic_load(&a->begun) ||
           hs_control_stream_has_unsent(hs_control_plane_control_stream(e->control));
}

bool hs_agenda_is_listening(const hs_agenda *a)
{
    return a->free_count < a->tickets || a->matcher.serves_others;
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

void hs_agenda_regroup(hs_agenda *a)
{
    hs_matcher_close(&a->matcher);
    hs_fusion_close(&a->fusion);
    for (hearsay_request *r = a->first; r; r = end_first(a))
        r->ending = HS_CUT_SHORT;
    a->batches = 0;
    a->stage = HS_BETWEEN;
    a->waits_for_absentee = false;
    if (a->tickets > 0)
        qsort(a->joined, a->tickets, sizeof(void *), latest_first);
    for (uint32_t i = 0; i < a->tickets && a->joined[i]; i++) {
        a->joined[i]->next = a->unjoined;
        a->joined[i]->wanted_until = 0;
        a->unjoined = a->joined[i];
    }
    a->tickets = a->free_count = 0;
}

void hs_agenda_close(hs_agenda *a)
{
    hs_matcher_close(&a->matcher);
    hs_fusion_close(&a->fusion);
    hs_plan_close(&a->plan);
    free(a->joined);
    free(a->free_tickets);
}
