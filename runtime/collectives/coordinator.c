#include "runtime/collectives/coordinator.h"

#include "base/text.h"
#include "runtime/collectives/reduce_ops.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

typedef struct request_node {
    struct request_node *next;
    hs_protocol_request message;
} request_node;

/* One member's unanswered requests under a name, the earliest first. */
typedef struct {
    request_node *first, *last;
    size_t length;
    uint32_t cursor; /* how far counts_for has read in the first request's counts */
    int dense_rank;  /* -1 if it is lost */
} member;

/* The unanswered requests under one name in one group. A copy of the key follows `members`. */
typedef struct hs_coordinator_entry {
    const hs_protocol_request *key;
    size_t count;
    size_t missing; /* surviving members that have no request here */
    member members[];
} entry;

/* ---- Entries ---- */

static int compare_numbers(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static int compare_members(const hs_protocol_request *a, const hs_protocol_request *b)
{
    if (a->member_count != b->member_count)
        return compare_numbers(a->member_count, b->member_count);
    return memcmp(hs_protocol_ranks(a), hs_protocol_ranks(b), a->member_count * sizeof(int));
}

/* Part of the key, because two ranks may send to each other under one name. */
static uint64_t direction_of(const hs_protocol_request *m)
{
    return hs_protocol_is_point_to_point(m->operation) ? 1 + m->root : 0;
}

static int by_key(const void *left, const void *right)
{
    const hs_protocol_request *a = ((const entry *)left)->key, *b = ((const entry *)right)->key;
    int order = compare_numbers(a->name_bytes, b->name_bytes);
    order = order ? order : memcmp(hs_protocol_name(a), hs_protocol_name(b), a->name_bytes);
    order = order ? order : compare_numbers(direction_of(a), direction_of(b));
    return order ? order : compare_members(a, b);
}

static entry *find_entry(const hs_coordinator *c, const hs_protocol_request *m)
{
    entry **found = tfind(&(entry){m}, &c->entries, by_key);
    return found ? *found : NULL;
}

static entry *open_entry(hs_coordinator *c, const hs_protocol_request *m)
{
    size_t count = m->member_count ? m->member_count : (size_t)c->ranks;
    entry *e = calloc(1, sizeof *e + count * sizeof(member) + hs_protocol_request_bytes(m));
    if (!e)
        return NULL;
    e->key = memcpy(e->members + count, m, hs_protocol_request_bytes(m));
    e->count = count;
    for (size_t i = 0; i < count; i++) {
        e->members[i].dense_rank = hs_rank_map_dense_rank(c->rank_map, hs_protocol_rank_of(m, i));
        e->missing += e->members[i].dense_rank >= 0;
    }
    if (tsearch(e, &c->entries, by_key))
        return e; // NOLINT(clang-analyzer-unix.Malloc): the tree owns it
    free(e);
    return NULL;
}

static void free_entry(void *pointer)
{
    entry *e = pointer;
    for (member *each = e->members; each < e->members + e->count; each++)
        for (request_node *node = each->first, *next; node; node = next)
            next = node->next, free(node);
    free(e);
}

static member *member_at(const hs_coordinator *c, entry *e, int dense_rank)
{
    int rank = hs_rank_map_rank(c->rank_map, dense_rank);
    for (size_t i = e->key->member_count ? 0 : (size_t)rank; i < e->count; i++)
        if (e->members[i].dense_rank == dense_rank)
            return &e->members[i];
    return NULL;
}

/* The earliest request of the lowest surviving member. The entry must be a match: every surviving
 * member has a request. */
static const hs_protocol_request *head_of(const entry *e)
{
    const member *each = e->members;
    while (!each->first)
        each++;
    return &each->first->message;
}

/* ---- Checking that requests match ---- */

typedef struct {
    char text[64];
} description;

/* Describes the first field in which `m` differs from `other`. The text is empty if none does. */
static description difference(const hs_protocol_request *m, const hs_protocol_request *other)
{
    description d = {""};
    if (m->operation != other->operation && !hs_protocol_is_point_to_point(m->operation))
        hs_format(d.text, sizeof d.text, "the operation %s", hs_operations[m->operation].name);
    else if (m->type != other->type)
        hs_format(d.text, sizeof d.text, "the type %s", hs_datatypes[m->type].name);
    else if (m->reduction != other->reduction)
        hs_format(d.text, sizeof d.text, "the reduction %s", hs_reduction_names[m->reduction]);
    else if (m->root != other->root)
        hs_format(d.text, sizeof d.text, "the root %d", hs_protocol_rank_of(m, m->root));
    else if (m->row != other->row)
        hs_format(d.text, sizeof d.text, "rows of %" PRIu64, m->row);
    else if (m->count != other->count && !hs_operations[m->operation].counts_differ)
        hs_format(d.text, sizeof d.text, "the count %" PRIu64, m->count);
    return d;
}

static hearsay_status check_match(const entry *e)
{
    const hs_protocol_request *first = NULL;
    int first_rank = 0;
    for (size_t i = 0; i < e->count; i++) {
        const hs_protocol_request *m = e->members[i].first ? &e->members[i].first->message : NULL;
        if (!first) {
            first = m;
            first_rank = hs_protocol_rank_of(e->key, i);
        } else if (m && m->history != first->history) {
            return hs_fail(HEARSAY_ERROR_PEER,
                           "a rank was lost when only some of the others had been told to run a "
                           "collective, so their uses of %s may no longer be in step",
                           hs_protocol_title_of(m).text);
        } else if (m && difference(m, first).text[0]) {
            return hs_fail(HEARSAY_ERROR_MISMATCH,
                           "the ranks disagree on the collective '%.*s': rank %d has %s, but rank "
                           "%d has %s",
                           (int)m->name_bytes, hs_protocol_name(m), hs_protocol_rank_of(m, i),
                           difference(m, first).text, first_rank, difference(first, m).text);
        }
    }
    return HEARSAY_OK;
}

/* ---- Responses ---- */

/* Returns how many members have a count above 0 for group rank `to`, and writes those counts unless
 * `out` is NULL. Calls must come in rising order of `to`. */
static size_t counts_for(entry *e, size_t to, hs_protocol_count *out)
{
    size_t n = 0;
    for (size_t i = 0; i < e->count; i++) {
        member *from = &e->members[i];
        if (!from->first)
            continue;
        const hs_protocol_request *m = &from->first->message;
        const hs_protocol_count *counts = hs_protocol_counts(m);
        uint64_t count = hs_operations[m->operation].gathers_all ? m->count : 0;
        while (from->cursor < m->count_entries && counts[from->cursor].group_rank < to)
            from->cursor++;
        if (from->cursor < m->count_entries && counts[from->cursor].group_rank == to)
            count = counts[from->cursor].count;
        if (count > 0 && out)
            out[n] = (hs_protocol_count){i, count};
        n += count > 0;
    }
    return n;
}

/* Removes each member's earliest request, and the entry itself if no request remains. */
static void drop_heads(hs_coordinator *c, entry *e)
{
    bool has_more = false;
    for (member *each = e->members; each < e->members + e->count; each++) {
        request_node *head = each->first;
        if (!head)
            continue;
        *each = (member){head->next, each->last, each->length - 1, .dense_rank = each->dense_rank};
        e->missing += each->length == 0;
        has_more |= each->length > 0;
        free(head);
    }
    if (has_more)
        return;
    tdelete(e, &c->entries, by_key);
    free_entry(e);
}

/* `is_fused` tells the members that the next match belongs to the same batch. */
static hearsay_status respond_to_held(hs_coordinator *c, bool is_fused)
{
    entry *e = c->held;
    int operation = head_of(e)->operation;
    bool has_counts = hs_operations[operation].counts_differ || operation == HEARSAY_NEIGHBOUR_MEAN;
    c->held = NULL;
    c->fused_bytes = is_fused ? c->fused_bytes : 0;
    for (size_t i = 0; i < e->count; i++) {
        const member *to = &e->members[i];
        if (!to->first)
            continue;
        size_t n = has_counts ? counts_for(e, i, NULL) : 0;
        hs_protocol_response *response = hs_control_stream_send(
            c->control_stream, to->dense_rank, sizeof *response + n * sizeof(hs_protocol_count));
        if (!response)
            return HEARSAY_ERROR_SYSTEM;
        response->kind = HS_RESPONSE;
        response->is_fused = is_fused;
        response->id = to->first->message.id;
        if (n > 0)
            counts_for(e, i, (hs_protocol_count *)(response + 1));
    }
    drop_heads(c, e);
    return HEARSAY_OK;
}

/* The request's bytes if it is a small all-reduce, or else 0. */
static size_t fusible_bytes(const hs_protocol_request *m)
{
    size_t width = hs_datatypes[m->type].width;
    bool is_small = m->count <= HS_SMALL_BYTES / width;
    return m->operation == HEARSAY_ALLREDUCE && is_small ? m->count * width : 0;
}

static bool fuses_with_held(const hs_coordinator *c, const hs_protocol_request *m)
{
    const hs_protocol_request *held = head_of(c->held);
    return fusible_bytes(held) > 0 && fusible_bytes(m) > 0 && m->type == held->type &&
           m->reduction == held->reduction && compare_members(m, held) == 0 &&
           c->fused_bytes + fusible_bytes(m) <= HS_FUSED_BYTES;
}

hearsay_status hs_coordinator_flush(hs_coordinator *c)
{
    return c->held ? respond_to_held(c, false) : HEARSAY_OK;
}

/* ---- Requests and queries ---- */

/* Whether one more request from this member would make the entry a match. The requests of the held
 * match are still queued, and do not count. */
static bool completes(const hs_coordinator *c, const entry *e, const member *from)
{
    if (e != c->held)
        return e->missing == 1 && from->length == 0;
    for (const member *each = e->members; each < e->members + e->count; each++)
        if (each->dense_rank >= 0 && (each == from ? each->length != 1 : each->length < 2))
            return false;
    return true;
}

static hearsay_status read_request(hs_coordinator *c, const hs_protocol_request *m, int dense_rank)
{
    request_node *node = malloc(offsetof(request_node, message) + hs_protocol_request_bytes(m));
    entry *e = find_entry(c, m);
    e = e ? e : open_entry(c, m);
    member *from = node && e ? member_at(c, e, dense_rank) : NULL;
    if (!from) {
        bool has_memory = node && e;
        free(node);
        return has_memory ? hs_protocol_reject(c->rank_map, dense_rank)
                          : hs_fail(HEARSAY_ERROR_SYSTEM, "out of memory for a collective");
    }
    bool is_match = completes(c, e, from);
    node->next = NULL;
    /* Use the copy from here on, because a response to this rank may move the record. */
    m = memcpy(&node->message, m, hs_protocol_request_bytes(m));
    *(from->first ? &from->last->next : &from->first) = node;
    from->last = node;
    e->missing -= from->length++ == 0;
    c->serves_others |= !member_at(c, e, c->rank_map->dense_rank);
    if (!is_match)
        return HEARSAY_OK;
    if (c->held)
        HS_TRY(respond_to_held(c, fuses_with_held(c, m)));
    HS_TRY(check_match(e));
    c->held = e;
    c->fused_bytes += fusible_bytes(m);
    return HEARSAY_OK;
}

/* Tells a member which ranks have yet to send the counterpart of its request. */
static hearsay_status answer_query(hs_coordinator *c, const hs_protocol_request *m, int dense_rank)
{
    entry *e = find_entry(c, m);
    const member *from = e ? member_at(c, e, dense_rank) : NULL;
    size_t earlier = 0;
    const request_node *node = from ? from->first : NULL;
    for (; node && node->message.id != m->id; node = node->next)
        earlier++;
    if (!node)
        return HEARSAY_OK; /* its response is on the way */
    hs_protocol_missing *out = hs_control_stream_send(c->control_stream, dense_rank, sizeof *out);
    if (!out)
        return HEARSAY_ERROR_SYSTEM;
    out->kind = HS_MISSING_RANKS;
    out->id = node->message.id;
    for (const member *each = e->members; each < e->members + e->count; each++) {
        bool is_missing = each->dense_rank >= 0 && each->length <= earlier;
        if (is_missing && out->count < HS_MAX_MISSING_NAMED)
            out->dense_ranks[out->count] = (uint32_t)each->dense_rank;
        out->count += is_missing;
    }
    return HEARSAY_OK;
}

hearsay_status hs_coordinator_read(hs_coordinator *c, hs_control_record record)
{
    const hs_protocol_request *m = hs_protocol_read_request(record, c->ranks);
    if (!m)
        return hs_protocol_reject(c->rank_map, record.from);
    return (m->kind == HS_REQUEST ? read_request : answer_query)(c, m, record.from);
}

void hs_coordinator_close(hs_coordinator *c)
{
    tdestroy(c->entries, free_entry);
    *c = (hs_coordinator){0};
}
