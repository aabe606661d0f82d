#include "runtime/collectives/coordinator.h"

#include "base/memory.h"
#include "base/text.h"
#include "runtime/collectives/reduce_ops.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

typedef struct use {
    struct use *next;
    hs_protocol_request message;
} use;

/* One member's uses of a name. */
typedef struct {
    use *first, *last;
    size_t length;
    uint32_t amounts_passed; /* of the first, on to others */
    int dense_rank;          /* -1 if it is lost */
} member;

/* A name among certain members. */
typedef struct hs_coordinator_entry {
    const hs_protocol_request *key;
    size_t count;
    size_t absent; /* members that are left, and wait under it for nothing */
    size_t uses;   /* of all */
    member members[];
} topic;

/* ---- Topics ---- */

static int compare_numbers(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static int compare_members(const hs_protocol_request *a, const hs_protocol_request *b)
{
    int order = compare_numbers(a->member_count, b->member_count);
    return order
               ? order
               : memcmp(hs_protocol_ranks(a), hs_protocol_ranks(b), a->member_count * sizeof(int));
}

/* Two ranks may send to each other under one name. */
static uint64_t direction_of(const hs_protocol_request *j)
{
    return hs_protocol_is_point_to_point(j->operation) ? 1 + j->root : 0;
}

static int by_key(const void *left, const void *right)
{
    const hs_protocol_request *a = ((const topic *)left)->key, *b = ((const topic *)right)->key;
    int order = compare_numbers(a->name_bytes, b->name_bytes);
    order = order ? order : memcmp(hs_protocol_name(a), hs_protocol_name(b), a->name_bytes);
    order = order ? order : compare_numbers(direction_of(a), direction_of(b));
    return order ? order : compare_members(a, b);
}

static topic *find_topic(const hs_coordinator *m, const hs_protocol_request *j)
{
    topic **found = tfind(&(topic){j}, &m->topics, by_key);
    return found ? *found : NULL;
}

static topic *open_topic(hs_coordinator *m, const hs_protocol_request *j)
{
    size_t count = j->member_count ? j->member_count : (size_t)m->ranks;
    topic *t = calloc(1, sizeof *t + count * sizeof(member) + hs_protocol_request_bytes(j));
    if (!t)
        return NULL;
    t->key = memcpy(t->members + count, j, hs_protocol_request_bytes(j));
    t->count = count;
    for (size_t i = 0; i < count; i++) {
        t->members[i].dense_rank = hs_rank_map_dense_rank(m->rank_map, hs_protocol_rank_of(j, i));
        t->absent += t->members[i].dense_rank >= 0;
    }
    if (tsearch(t, &m->topics, by_key))
        return t; // NOLINT(clang-analyzer-unix.Malloc): the tree owns it
    free(t);
    return NULL;
}

static void free_topic(void *pointer)
{
    topic *t = pointer;
    for (member *one = t->members; one < t->members + t->count; one++)
        for (use *e = one->first, *next; e; e = next)
            next = e->next, free(e);
    free(t);
}

static member *member_at(const hs_coordinator *m, topic *t, int dense_rank)
{
    int rank = hs_rank_map_rank(m->rank_map, dense_rank);
    for (size_t i = t->key->member_count ? 0 : (size_t)rank; i < t->count; i++)
        if (t->members[i].dense_rank == dense_rank)
            return &t->members[i];
    return NULL;
}

/* The first join of the lowest member that is left. All have one. */
static const hs_protocol_request *head_of(const topic *t)
{
    const member *one = t->members;
    while (!one->first)
        one++;
    return &one->first->message;
}

/* ---- Agreement ---- */

typedef struct {
    char text[64];
} phrase;

/* The first thing in which `j` differs from `other`, or nothing. */
static phrase difference(const hs_protocol_request *j, const hs_protocol_request *other)
{
    phrase p = {""};
    if (j->operation != other->operation && !hs_protocol_is_point_to_point(j->operation))
        hs_format(p.text, sizeof p.text, "the operation %s", hs_operations[j->operation].name);
    else if (j->type != other->type)
        hs_format(p.text, sizeof p.text, "the type %s", hs_datatypes[j->type].name);
    else if (j->reduction != other->reduction)
        hs_format(p.text, sizeof p.text, "the reduction %s", hs_reduction_names[j->reduction]);
    else if (j->root != other->root)
        hs_format(p.text, sizeof p.text, "the root %d", hs_protocol_rank_of(j, j->root));
    else if (j->row != other->row)
        hs_format(p.text, sizeof p.text, "rows of %" PRIu64, j->row);
    else if (j->count != other->count && !hs_operations[j->operation].counts_differ)
        hs_format(p.text, sizeof p.text, "the count %" PRIu64, j->count);
    return p;
}

static hearsay_status check_agreement(const topic *t)
{
    const hs_protocol_request *first = NULL;
    int first_rank = 0;
    for (size_t i = 0; i < t->count; i++) {
        const hs_protocol_request *j = t->members[i].first ? &t->members[i].first->message : NULL;
        if (!first) {
            first = j;
            first_rank = hs_protocol_rank_of(t->key, i);
        } else if (j && j->history != first->history) {
            return hs_fail(HEARSAY_ERROR_PEER,
                           "a rank was lost when only some of the others had been told to run a "
                           "collective, so their uses of %s may no longer be in step",
                           hs_protocol_title_of(j).text);
        } else if (j && difference(j, first).text[0]) {
            return hs_fail(HEARSAY_ERROR_MISMATCH,
                           "the ranks disagree on the collective '%.*s': rank %d has %s, but rank "
                           "%d has %s",
                           (int)j->name_bytes, hs_protocol_name(j), hs_protocol_rank_of(j, i),
                           difference(j, first).text, first_rank, difference(first, j).text);
        }
    }
    return HEARSAY_OK;
}

/* ---- Orders ---- */

/* Counts the amounts that others have for member `to`, and writes them unless `out` is NULL. Calls
 * come in rising order of `to`. */
static size_t amounts_for(topic *t, size_t to, hs_protocol_count *out)
{
    size_t n = 0;
    for (size_t i = 0; i < t->count; i++) {
        member *from = &t->members[i];
        if (!from->first)
            continue;
        const hs_protocol_request *j = &from->first->message;
        const hs_protocol_count *amounts = hs_protocol_counts(j);
        uint64_t count = hs_operations[j->operation].gathers_all ? j->count : 0;
        while (from->amounts_passed < j->count_entries && amounts[from->amounts_passed].member < to)
            from->amounts_passed++;
        if (from->amounts_passed < j->count_entries && amounts[from->amounts_passed].member == to)
            count = amounts[from->amounts_passed].count;
        if (count > 0 && out)
            out[n] = (hs_protocol_count){i, count};
        n += count > 0;
    }
    return n;
}

static void drop_heads(hs_coordinator *m, topic *t)
{
    for (member *one = t->members; one < t->members + t->count; one++) {
        use *head = one->first;
        if (!head)
            continue;
        *one = (member){head->next, one->last, one->length - 1, .dense_rank = one->dense_rank};
        t->absent += one->length == 0;
        t->uses--;
        free(head);
    }
    if (t->uses > 0)
        return;
    tdelete(t, &m->topics, by_key);
    free_topic(t);
}

static hearsay_status order_held(hs_coordinator *m, bool is_fused)
{
    topic *t = m->held;
    int operation = head_of(t)->operation;
    bool has_amounts =
        hs_operations[operation].counts_differ || operation == HEARSAY_NEIGHBOUR_MEAN;
    m->held = NULL;
    m->fused_bytes = is_fused ? m->fused_bytes : 0;
    for (size_t i = 0; i < t->count; i++) {
        const member *to = &t->members[i];
        if (!to->first)
            continue;
        size_t n = has_amounts ? amounts_for(t, i, NULL) : 0;
        hs_protocol_response *order = hs_control_stream_send(
            m->control_stream, to->dense_rank, sizeof *order + n * sizeof(hs_protocol_count));
        if (!order)
            return HEARSAY_ERROR_SYSTEM;
        order->kind = HS_RESPONSE;
        order->is_fused = is_fused;
        order->id = to->first->message.id;
        if (n > 0)
            amounts_for(t, i, (hs_protocol_count *)(order + 1));
    }
    drop_heads(m, t);
    return HEARSAY_OK;
}

/* Its bytes if it is a small all-reduce, and else 0. */
static size_t fusible_bytes(const hs_protocol_request *j)
{
    size_t width = hs_datatypes[j->type].width;
    return j->operation == HEARSAY_ALLREDUCE && j->count <= HS_SMALL_BYTES / width
               ? j->count * width
               : 0;
}

static bool fuses_with_held(const hs_coordinator *m, const hs_protocol_request *j)
{
    const hs_protocol_request *held = head_of(m->held);
    return fusible_bytes(held) > 0 && fusible_bytes(j) > 0 && j->type == held->type &&
           j->reduction == held->reduction && compare_members(j, held) == 0 &&
           m->fused_bytes + fusible_bytes(j) <= HS_FUSED_BYTES;
}

hearsay_status hs_coordinator_flush(hs_coordinator *m)
{
    return m->held ? order_held(m, false) : HEARSAY_OK;
}

/* ---- Letters ---- */

static hearsay_status damaged(const hs_coordinator *m, int dense_rank)
{
    return hs_fail(HEARSAY_ERROR_PEER, "a damaged message about a collective came from %s",
                   hs_rank_map_name(m->rank_map, dense_rank).text);
}

/* Whether the member's join would make a match, were the held one ordered. */
static bool completes(const hs_coordinator *m, const topic *t, const member *from)
{
    if (t != m->held)
        return t->absent == 1 && from->length == 0;
    for (const member *one = t->members; one < t->members + t->count; one++)
        if (one->dense_rank >= 0 && (one == from ? one->length != 1 : one->length < 2))
            return false;
    return true;
}

static hearsay_status take_join(hs_coordinator *m, const hs_protocol_request *j, int dense_rank)
{
    use *e = malloc(offsetof(use, message) + hs_protocol_request_bytes(j));
    topic *t = find_topic(m, j);
    t = t ? t : open_topic(m, j);
    member *from = e && t ? member_at(m, t, dense_rank) : NULL;
    if (!from) {
        bool has_memory = e && t;
        free(e);
        return has_memory ? damaged(m, dense_rank)
                          : hs_fail(HEARSAY_ERROR_SYSTEM, "out of memory for a collective");
    }
    bool is_match = completes(m, t, from);
    e->next = NULL;
    j = memcpy(&e->message, j,
               hs_protocol_request_bytes(j)); /* an order to this rank may move the letter */
    *(from->first ? &from->last->next : &from->first) = e;
    from->last = e;
    t->absent -= from->length++ == 0;
    t->uses++;
    m->serves_others |= !member_at(m, t, m->rank_map->dense_rank);
    if (!is_match)
        return HEARSAY_OK;
    if (m->held)
        HS_TRY(order_held(m, fuses_with_held(m, j)));
    HS_TRY(check_agreement(t));
    m->held = t;
    m->fused_bytes += fusible_bytes(j);
    return HEARSAY_OK;
}

static hearsay_status answer(hs_coordinator *m, const hs_protocol_request *j, int dense_rank)
{
    topic *t = find_topic(m, j);
    const member *asker = t ? member_at(m, t, dense_rank) : NULL;
    size_t earlier = 0;
    const use *e = asker ? asker->first : NULL;
    for (; e && e->message.id != j->id; e = e->next)
        earlier++;
    if (!e)
        return HEARSAY_OK; /* its order is on the way */
    hs_protocol_missing *a = hs_control_stream_send(m->control_stream, dense_rank, sizeof *a);
    if (!a)
        return HEARSAY_ERROR_SYSTEM;
    a->kind = HS_MISSING_RANKS;
    a->id = e->message.id;
    for (const member *one = t->members; one < t->members + t->count; one++) {
        bool is_absent = one->dense_rank >= 0 && one->length <= earlier;
        if (is_absent && a->count < HS_MOST_MISSING_NAMED)
            a->dense_ranks[a->count] = (uint32_t)one->dense_rank;
        a->count += is_absent;
    }
    return HEARSAY_OK;
}

hearsay_status hs_coordinator_read(hs_coordinator *m, hs_control_record record)
{
    const hs_protocol_request *j = hs_protocol_read_request(record, m->ranks);
    if (!j)
        return damaged(m, record.from);
    return (j->kind == HS_REQUEST ? take_join : answer)(m, j, record.from);
}

void hs_coordinator_close(hs_coordinator *m)
{
    tdestroy(m->topics, free_topic);
    *m = (hs_coordinator){0};
}
