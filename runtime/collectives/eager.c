#include "runtime/collectives/eager.h"

#include "base/memory.h"
#include "transport/collectives/sum_order.h"

#include <string.h>

hs_buffer hs_eager_bytes_for(const hearsay_request *r, size_t group_rank)
{
    size_t width = hs_request_width(r), first = 0;
    hs_buffer part = hs_request_reduced_part(r, group_rank);
    if (r->message->operation == HEARSAY_BROADCAST && r->own != r->root)
        part.count = 0;
    for (size_t i = 0; r->send_counts && i <= group_rank; first += r->send_counts[i++])
        part = hs_sub_buffer(r->data, first, r->send_counts[i], width);
    return (hs_buffer){part.data, part.count * width};
}

size_t hs_eager_bytes(const hearsay_request *r)
{
    const hs_named_group *g = r->group;
    if (r->message->operation == HEARSAY_BARRIER)
        return 0;
    if (r->gpu || g->survivors.count > HS_RADIX ||
        r->data.count * hs_request_width(r) > (size_t)HS_RADIX * HS_EAGER_BYTES)
        return SIZE_MAX;
    size_t most = 0;
    for (int i = 0; i < g->degree; i++)
        most = hs_max(most, hs_eager_bytes_for(r, g->neighbours[i].first).count);
    return most <= HS_EAGER_BYTES ? most : SIZE_MAX;
}

/* The elements that the collective takes from a rank of its group. */
static size_t count_from(const hs_collective *c, int rank)
{
    if (c->type == HS_ALLTOALLV)
        return (rank == c->group.own ? c->outgoing : c->incoming)[rank].count;
    return c->type == HS_ALLREDUCE || rank == c->root ? c->count : 0;
}

int hs_eager_run(const hs_transport *transport, const hs_collective *c,
                 const hs_summaries summaries)
{
    int own = c->group.own, n = 0;
    bool is_in_place = c->type != HS_ALLTOALLV, reduces = c->reduce && c->type != HS_BROADCAST;
    if (c->count == 0 || (is_in_place && c->group.size == 1))
        return -1;
    const void *parts[HS_RADIX];
    for (int from = 0; from < c->group.size; from++) {
        int index = from - (from > own);
        size_t bytes = count_from(c, from) * c->width;
        if (bytes == 0)
            continue;
        if (from != own && summaries[index]->data_bytes != bytes)
            return index;
        const void *part = from != own   ? hs_protocol_data(summaries[index])
                           : is_in_place ? c->data
                                         : c->outgoing[own].data;
        if (reduces)
            parts[n++] = part;
        else
            memmove(is_in_place ? c->data : c->incoming[from].data, part, bytes);
    }
    hs_buffer out = is_in_place ? (hs_buffer){c->data, c->count} : c->incoming[own];
    if (reduces && out.count > 0)
        hs_sum_order_reduce(transport, c, (hs_reduce_args){out.data, parts, n, out.count, n});
    return -1;
}
