#include "runtime/collectives/matching.h"

#include "base/memory.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

typedef struct received {
    struct received *next;
    int from;
    const hs_protocol_request *summary;
} received;

/* One use of a name, from the first sign of it until it is matched. */
typedef struct hs_name_use {
    struct hs_name_use *next;
    hearsay_request *request; /* NULL until this rank begins the collective */
    received *summaries;
    bool has_sent_up; /* to the parent, or to the other roots */
} use;

/* The unmatched uses of one name in one group, the earliest first. A copy of the key follows. */
typedef struct {
    const hs_protocol_request *key;
    use *first;
    struct {
        int dense_rank;
        use *latest;                  /* that this rank has begun; NULL if that has been matched */
    } senders[HS_MAX_NEIGHBOURS + 1]; /* this rank included */
    int sender_count;
} name;

static hearsay_status out_of_memory(void)
{
    return hs_fail(HEARSAY_ERROR_SYSTEM, "out of memory for a collective");
}

/* ---- Names and their uses ---- */

static int compare_numbers(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

/* Part of the key, because two ranks may send to each other under one name. */
static uint64_t direction_of(const hs_protocol_request *m)
{
    return hs_protocol_is_point_to_point(m->operation) ? 1 + m->root : 0;
}

static int by_key(const void *left, const void *right)
{
    const hs_protocol_request *a = *(const hs_protocol_request *const *)left,
                              *b = *(const hs_protocol_request *const *)right;
    int order = compare_numbers(a->name_bytes, b->name_bytes);
    order = order ? order : compare_numbers(a->member_count, b->member_count);
    order = order ? order : compare_numbers(direction_of(a), direction_of(b));
    return order ? order : memcmp(a + 1, b + 1, a->member_count * sizeof(int) + a->name_bytes);
}

static name *find_name(const hs_matching *m, const hs_protocol_request *key)
{
    name **found = tfind(&key, &m->names, by_key);
    return found ? *found : NULL;
}

static name *open_name(hs_matching *m, const hs_protocol_request *key)
{
    name *n = find_name(m, key);
    if (n || !(n = malloc(sizeof *n + hs_protocol_description_bytes(key))))
        return n;
    n->key = memcpy(n + 1, key, hs_protocol_description_bytes(key));
    n->first = NULL;
    n->sender_count = 0;
    if (tsearch(n, &m->names, by_key))
        return n; // NOLINT(clang-analyzer-unix.Malloc): the tree owns it
    free(n);
    return NULL;
}

/* Finds the earliest use that the rank has not begun, and notes that it now has. */
static hearsay_status next_use(const hs_matching *m, name *n, int dense_rank, use **found)
{
    int i = 0;
    while (i < n->sender_count && n->senders[i].dense_rank != dense_rank)
        i++;
    if (i == HS_COUNT(n->senders))
        return hs_protocol_reject(m->rank_map, dense_rank);
    use **link =
        i < n->sender_count && n->senders[i].latest ? &n->senders[i].latest->next : &n->first;
    if (!*link && (*link = malloc(sizeof **link)))
        **link = (use){0};
    if (!*link)
        return out_of_memory();
    n->sender_count += i == n->sender_count;
    n->senders[i].dense_rank = dense_rank;
    *found = n->senders[i].latest = *link;
    return HEARSAY_OK;
}

static void drop_first_use(name *n)
{
    use *u = n->first;
    n->first = u->next;
    for (int i = 0; i < n->sender_count; i++)
        n->senders[i].latest = n->senders[i].latest == u ? NULL : n->senders[i].latest;
    for (received *each = u->summaries, *next; each; each = next)
        next = each->next, free(each);
    free(u);
}

static void free_name(void *pointer)
{
    name *n = pointer;
    while (n->first)
        drop_first_use(n);
    free(n);
}

void hs_matching_close(hs_matching *m)
{
    tdestroy(m->names, free_name);
    m->names = NULL;
}

/* ---- Reducing along the tree ---- */

/* Sorts the summaries of a use that this rank has begun, from the latest on, and sets `*heard` to
 * their senders. */
static hearsay_status sort_summaries(const hs_matching *m, const use *u, const received *latest,
                                     hs_summaries summaries, unsigned *heard)
{
    *heard = 0;
    for (const received *each = latest; each; each = each->next) {
        int index = hs_named_group_neighbour(u->request->group, each->from);
        if (index < 0)
            return hs_protocol_reject(m->rank_map, each->from);
        summaries[index] = each->summary;
        *heard |= 1U << index;
    }
    return HEARSAY_OK;
}

static hearsay_status merge(const hs_matching *m, hearsay_request *r, const hs_summaries summaries,
                            unsigned neighbours)
{
    HS_TRY(hs_summary_check(r, summaries, neighbours, m->rank_map));
    int damaged = hs_summary_merge(r, summaries, neighbours);
    return damaged < 0 ? HEARSAY_OK
                       : hs_protocol_reject(m->rank_map, r->group->neighbours[damaged].dense_rank);
}

/* Sets `*is_matched`, in which case the use is gone. Each rank's summaries come in order, so the
 * uses of a name are matched in order too. */
static hearsay_status advance(hs_matching *m, name *n, use *u, const received *latest,
                              bool *is_matched)
{
    hearsay_request *r = u->request;
    if (!r)
        return HEARSAY_OK;
    const hs_named_group *g = r->group;
    unsigned children = hs_named_group_children(g), all = hs_named_group_neighbours(g), heard;
    hs_summaries summaries;
    HS_TRY(sort_summaries(m, u, latest, summaries, &heard));
    if (!u->has_sent_up && (heard & children) == children) {
        HS_TRY(merge(m, r, summaries, children));
        for (int to = g->children; to < g->degree; to++)
            HS_TRY(hs_summary_send(m->control_stream, r, summaries, children, to));
        u->has_sent_up = true;
    }
    *is_matched = heard == all;
    if (!*is_matched)
        return HEARSAY_OK;
    HS_TRY(merge(m, r, summaries, all & ~children));
    for (int to = 0; to < g->children; to++)
        HS_TRY(hs_summary_send(m->control_stream, r, summaries, all & ~(1U << to), to));
    HS_TRY(m->on_match(m->self, r, summaries));
    drop_first_use(n);
    if (!n->first) {
        tdelete(n, &m->names, by_key);
        free(n);
    }
    return HEARSAY_OK;
}

hearsay_status hs_matching_begin(hs_matching *m, hearsay_request *r)
{
    name *n = open_name(m, r->message);
    if (!n)
        return out_of_memory();
    HS_TRY(next_use(m, n, m->rank_map->dense_rank, &r->use));
    r->use->request = r;
    return advance(m, n, r->use, r->use->summaries, &(bool){false});
}

hearsay_status hs_matching_read_summary(hs_matching *m, const hs_protocol_request *summary,
                                        int from)
{
    name *n = open_name(m, summary);
    use *u = NULL;
    HS_TRY(n ? next_use(m, n, from, &u) : out_of_memory());
    bool is_matched = false;
    HS_TRY(advance(m, n, u, &(received){u->summaries, from, summary}, &is_matched));
    if (is_matched)
        return HEARSAY_OK;
    size_t bytes = hs_protocol_request_bytes(summary);
    received *copy = malloc(sizeof *copy + bytes);
    if (!copy)
        return out_of_memory();
    *copy = (received){u->summaries, from, memcpy(copy + 1, summary, bytes)};
    u->summaries = copy;
    return HEARSAY_OK;
}

/* ---- Queries ---- */

/* A leaf whose summary is awaited is missing itself. Any other neighbour may be waiting in its
 * turn, so the query is passed to one of those if no leaf is missing. */
static hearsay_status follow_query(hs_matching *m, const hs_protocol_request *query, const use *u)
{
    hs_protocol_missing answer = {HS_MISSING_RANKS, query->id};
    int next = -1;
    if (!u || !u->request) {
        answer.dense_ranks[answer.count++] = (uint32_t)m->rank_map->dense_rank;
    } else {
        const hs_named_group *g = u->request->group;
        hs_summaries summaries;
        unsigned heard;
        HS_TRY(sort_summaries(m, u, u->summaries, summaries, &heard));
        for (int i = 0; i < (u->has_sent_up ? g->degree : g->children); i++) {
            const hs_neighbour *n = &g->neighbours[i];
            if (!(heard >> i & 1) && n->is_leaf)
                answer.dense_ranks[answer.count++] = (uint32_t)n->dense_rank;
            else if (!(heard >> i & 1))
                next = n->dense_rank;
        }
    }
    bool is_answered = answer.count > 0;
    size_t bytes = is_answered ? sizeof answer : hs_protocol_description_bytes(query);
    void *record =
        hs_control_stream_send(m->control_stream, is_answered ? (int)query->origin : next, bytes);
    if (!record)
        return HEARSAY_ERROR_SYSTEM;
    memcpy(record, is_answered ? (const void *)&answer : query, bytes);
    if (!is_answered)
        ((hs_protocol_request *)record)->kind = HS_QUERY;
    return HEARSAY_OK;
}

hearsay_status hs_matching_query(hs_matching *m, const hearsay_request *r)
{
    return follow_query(m, r->message, r->use);
}

/* A rank that is missing from the earliest use of the name is missing from the later ones too. */
hearsay_status hs_matching_read_query(hs_matching *m, const hs_protocol_request *query)
{
    const name *n = find_name(m, query);
    return follow_query(m, query, n ? n->first : NULL);
}
