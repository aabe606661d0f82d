/* The content of summaries: checking them against this rank's request, merging them into it, and
 * writing them. matching.h declares the functions. */
#include "base/text.h"
#include "runtime/collectives/eager.h"

#include <inttypes.h>
#include <string.h>

// NOLINTBEGIN(bugprone-macro-parentheses): it declares `index`
#define FOR_EACH(index, set)                                                                       \
    for (int index = 0; (set) >> index; index++)                                                   \
        if ((set) >> index & 1)
// NOLINTEND(bugprone-macro-parentheses)

/* ---- Checking ---- */

typedef struct {
    char text[64];
} field;

/* Describes the first field in which `m` differs from `other`. The text is empty if none does. */
static field difference(const hs_protocol_request *m, const hs_protocol_request *other)
{
    field d = {""};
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

static hearsay_status compare(const hs_protocol_request *m, const hs_protocol_request *first,
                              const hs_rank_map *rank_map)
{
    if (!difference(m, first).text[0])
        return HEARSAY_OK;
    return hs_fail(
        HEARSAY_ERROR_MISMATCH,
        "the ranks disagree on the collective '%.*s': rank %d has %s, but rank %d has %s",
        (int)m->name_bytes, hs_protocol_name(m), hs_rank_map_rank(rank_map, (int)m->origin),
        difference(m, first).text, hs_rank_map_rank(rank_map, (int)first->origin),
        difference(first, m).text);
}

/* All are compared with the lowest rank, so that all the roots find the same difference. */
hearsay_status hs_summary_check(const hearsay_request *r, const hs_summaries summaries,
                                unsigned neighbours, const hs_rank_map *rank_map)
{
    const hs_protocol_request *first = r->message;
    FOR_EACH (i, neighbours)
        first = summaries[i]->origin < first->origin ? summaries[i] : first;
    FOR_EACH (i, neighbours) {
        if (summaries[i]->origin > r->message->origin)
            HS_TRY(compare(r->message, first, rank_map));
        HS_TRY(compare(summaries[i], first, rank_map));
    }
    return compare(r->message, first, rank_map);
}

/* ---- Merging ---- */

static bool merge_counts(hearsay_request *r, const hs_protocol_request *summary,
                         const hs_neighbour *sender)
{
    const hs_protocol_count *counts = hs_protocol_counts(summary);
    size_t most = summary->flags & HS_IS_EAGER ? HS_EAGER_BYTES
                                               : HS_MAX_ELEMENTS / hs_max(1, r->message->row);
    for (const hs_protocol_count *c = counts; c < counts + summary->count_entries; c++) {
        if (!r->recv_counts || c->from >= r->members || !hs_neighbour_leads_to(sender, c->from) ||
            c->count > most)
            return false;
        if (c->to == r->own || c->to == HS_EVERY_MEMBER)
            r->recv_counts[c->from] = c->count;
    }
    return true;
}

int hs_summary_merge(hearsay_request *r, const hs_summaries summaries, unsigned neighbours)
{
    hs_protocol_request *own = r->message;
    uint32_t lowest = own->origin;
    FOR_EACH (i, neighbours) {
        const hs_protocol_request *m = summaries[i];
        if (!merge_counts(r, m, &r->group->neighbours[i]))
            return i;
        r->neighbour_ids[i] = m->id;
        own->flags &= m->flags;
        own->serial = m->origin < lowest ? m->serial : own->serial;
        lowest = m->origin < lowest ? m->origin : lowest;
    }
    return -1;
}

/* ---- Writing ---- */

static size_t put_count(hs_protocol_count *out, size_t n, hs_protocol_count c)
{
    if (out && c.count > 0)
        out[n] = c;
    return n + (c.count > 0);
}

/* Lists the counts whose way leads through the neighbour, unless `out` is NULL, and returns how
 * many there are. */
static size_t list_counts(const hearsay_request *r, const hs_summaries summaries,
                          unsigned speaks_for, const hs_neighbour *to, hs_protocol_count *out)
{
    uint32_t own = (uint32_t)r->own;
    size_t n = 0;
    if (hs_operations[r->message->operation].gathers_all)
        n = put_count(out, n, (hs_protocol_count){own, HS_EVERY_MEMBER, r->message->count});
    for (uint32_t i = 0; (r->send_counts || r->weights) && i < r->members; i++)
        if (hs_neighbour_leads_to(to, i))
            n = put_count(out, n, (hs_protocol_count){own, i, hs_request_count_for(r, i)});
    FOR_EACH (i, speaks_for) {
        const hs_protocol_count *counts = hs_protocol_counts(summaries[i]);
        for (const hs_protocol_count *c = counts; c < counts + summaries[i]->count_entries; c++)
            if (c->to == HS_EVERY_MEMBER || hs_neighbour_leads_to(to, c->to))
                n = put_count(out, n, *c);
    }
    return n;
}

hearsay_status hs_summary_send(hs_control_stream *cs, const hearsay_request *r,
                               const hs_summaries summaries, unsigned speaks_for, int index)
{
    const hs_neighbour *to = &r->group->neighbours[index];
    hs_protocol_request head = *r->message;
    hs_buffer data = head.flags & HS_IS_EAGER ? hs_eager_bytes_for(r, to->first) : (hs_buffer){0};
    head.count_entries = (uint32_t)list_counts(r, summaries, speaks_for, to, NULL);
    head.data_bytes = (uint32_t)data.count;
    hs_protocol_request *out =
        hs_control_stream_send(cs, to->dense_rank, hs_protocol_request_bytes(&head));
    if (!out)
        return HEARSAY_ERROR_SYSTEM;
    memcpy(out, r->message, hs_protocol_description_bytes(&head));
    *out = head;
    if (head.count_entries > 0)
        list_counts(r, summaries, speaks_for, to, hs_protocol_counts(out));
    if (data.count > 0)
        memcpy(hs_protocol_data(out), data.data, data.count);
    return HEARSAY_OK;
}
