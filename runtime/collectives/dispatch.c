/* From a request whose members have all joined to what a lane runs. */
#include "base/error.h"
#include "base/memory.h"
#include "runtime/collectives/request.h"

#include <stdlib.h>

static hearsay_status make_room(hs_dispatch *p, size_t members)
{
    if (members <= p->room)
        return HEARSAY_OK;
    hs_dispatch_close(p);
    p->dense_ranks = hs_allocate(members, sizeof *p->dense_ranks, "the table of ranks");
    p->outgoing = hs_allocate(members, sizeof *p->outgoing, "the table of ranks");
    p->incoming = hs_allocate(members, sizeof *p->incoming, "the table of ranks");
    p->weights = hs_allocate(members, sizeof *p->weights, "the table of ranks");
    p->room = p->dense_ranks && p->outgoing && p->incoming && p->weights ? members : 0;
    return p->room ? HEARSAY_OK : HEARSAY_ERROR_SYSTEM;
}

void hs_dispatch_close(hs_dispatch *p)
{
    free(p->dense_ranks);
    free(p->outgoing);
    free(p->incoming);
    free(p->weights);
    *p = (hs_dispatch){0};
}

static int place_of(const hearsay_request *r, const hs_rank_map *rank_map, size_t member)
{
    return hs_rank_map_dense_rank(rank_map, hs_protocol_rank_of(r->message, member));
}

static hs_buffer part_of(hs_buffer whole, size_t first, size_t count, size_t width)
{
    return (hs_buffer){count ? whole.data + first * width : NULL, count, whole.on_device};
}

/* ---- Where the result goes ---- */

static bool overlaps(const hearsay_request *r, size_t width)
{
    uintptr_t data = (uintptr_t)r->data.data, landing = (uintptr_t)r->landing.data;
    return r->data.count > 0 && r->arrived > 0 && data < landing + r->arrived &&
           landing < data + r->data.count * width;
}

/* A gather may find this rank's data in its place in the result already. */
static hearsay_status find_landing(hearsay_request *r, size_t width, size_t before_own,
                                   hs_buffer *landing)
{
    bool gathers =
        r->message->operation == HEARSAY_ALLGATHER || r->message->operation == HEARSAY_GATHER;
    bool is_in_place =
        gathers && (uintptr_t)r->data.data == (uintptr_t)r->landing.data + before_own * width;
    *landing = r->landing;
    if (r->arrived <= r->room && (is_in_place || !overlaps(r, width)))
        return HEARSAY_OK;
    const char *what = "a collective's result";
    r->fresh = landing->data = landing->on_device ? r->gpu->allocate(r->gpu, r->arrived, what)
                                                  : hs_allocate(r->arrived, 1, what);
    return r->fresh ? HEARSAY_OK : HEARSAY_ERROR_SYSTEM;
}

/* ---- Parcels. `i` is a member's index, and `k` its index among those that are left ---- */

static size_t travelling(const hearsay_request *r, size_t count)
{
    return r->message->operation == HEARSAY_SPARSE_ALLREDUCE
               ? hs_sparse_rows_bytes(r->message, count)
               : count;
}

static hearsay_status plan_delivery(hs_dispatch *p, hearsay_request *r, const hs_rank_map *rank_map,
                                    hs_collective *c)
{
    size_t total = 0, before_own = 0;
    for (size_t i = 0; i < r->members; total += travelling(r, r->heard[i++]))
        before_own = i == r->own ? total : before_own;
    r->arrived = total * c->width;
    hs_buffer landing;
    HS_TRY(find_landing(r, c->width, before_own, &landing));
    c->same_send_buffer = hs_operations[r->message->operation].gathers_all;
    for (size_t i = 0, k = 0, given = 0, heard = 0; i < r->members; i++) {
        size_t out = c->same_send_buffer ? r->data.count : r->given[i],
               in = travelling(r, r->heard[i]);
        if (place_of(r, rank_map, i) >= 0) {
            p->outgoing[k] = part_of(r->data, given, out, c->width);
            p->incoming[k++] = part_of(landing, heard, in, c->width);
        }
        given += c->same_send_buffer ? 0 : out;
        heard += in;
    }
    return HEARSAY_OK;
}

static hs_buffer slice_of(const hearsay_request *r, size_t member, size_t width)
{
    size_t n = hs_max(1, r->members), first = r->data.count * member / n;
    return part_of(r->data, first, r->data.count * (member + 1) / n - first, width);
}

static hearsay_status plan_reduction(hs_dispatch *p, hearsay_request *r,
                                     const hs_rank_map *rank_map, hs_collective *c)
{
    bool scatters = r->message->operation == HEARSAY_REDUCE_SCATTER;
    hs_buffer outcome = r->own == r->root ? r->data : (hs_buffer){0};
    if (scatters) {
        size_t count = slice_of(r, r->own, c->width).count;
        r->arrived = count * c->width;
        HS_TRY(find_landing(r, c->width, 0, &outcome));
        outcome.count = count;
    }
    for (size_t i = 0, k = 0; i < r->members; i++) {
        if (place_of(r, rank_map, i) < 0)
            continue;
        r->heard[i] = outcome.count;
        p->outgoing[k] = scatters       ? slice_of(r, i, c->width)
                         : i == r->root ? r->data
                                        : (hs_buffer){0};
        p->incoming[k++] = i == r->own ? outcome : (hs_buffer){NULL, outcome.count};
    }
    return HEARSAY_OK;
}

/* A lost member's weight goes to this rank's own data, so that a mean stays one. */
static void plan_neighbours(hs_dispatch *p, hearsay_request *r, const hs_rank_map *rank_map,
                            hs_collective *c)
{
    for (size_t i = 0; i < r->members; i++)
        if (place_of(r, rank_map, i) < 0)
            r->weights[r->own] += r->weights[i];
    for (size_t i = 0, k = 0, n = 0; i < r->members; i++) {
        if (place_of(r, rank_map, i) < 0)
            continue;
        bool counts = r->weights[i] != 0;
        if (counts)
            p->weights[n++] = r->weights[i];
        p->outgoing[k] = (i == r->own ? counts : r->heard[i] > 0) ? r->data : (hs_buffer){0};
        p->incoming[k++] = i == r->own ? r->data : (hs_buffer){NULL, counts ? r->data.count : 0};
    }
    p->reduce_context.weights = p->weights;
    c->same_send_buffer = true;
}

static hearsay_status plan_parcels(hs_dispatch *p, hearsay_request *r, const hs_rank_map *rank_map,
                                   hs_collective *c)
{
    *c = (hs_collective){HS_ALLTOALLV,
                         .width = r->message->operation == HEARSAY_SPARSE_ALLREDUCE ? 1 : c->width,
                         .device = r->data.on_device || r->landing.on_device ? r->gpu : NULL,
                         .group = c->group,
                         .reduce_context = c->reduce_context,
                         .outgoing = p->outgoing,
                         .incoming = p->incoming};
    c->reduce = hs_operations[r->message->operation].counts_differ ? NULL : hs_reduce_op_apply;
    if (r->message->operation == HEARSAY_NEIGHBOUR_MEAN)
        plan_neighbours(p, r, rank_map, c);
    else
        HS_TRY((c->reduce ? plan_reduction : plan_delivery)(p, r, rank_map, c));
    for (int k = 0; k < c->group.size; k++)
        c->count = hs_max(c->count, hs_max(p->outgoing[k].count, p->incoming[k].count));
    return HEARSAY_OK;
}

hearsay_status hs_dispatch_request(hs_dispatch *p, hearsay_request *r, const hs_rank_map *rank_map,
                                   hs_collective *c)
{
    const hs_protocol_request *j = r->message;
    HS_TRY(make_room(p, r->members));
    p->reduce_context = (hs_reduce_op){j->type, j->reduction};
    size_t width = hs_datatypes[j->type].width;
    *c = (hs_collective){j->operation == HEARSAY_BROADCAST ? HS_BROADCAST : HS_ALLREDUCE,
                         r->data.data,
                         r->data.count,
                         width,
                         .device = r->data.on_device ? r->gpu : NULL,
                         .group = {p->dense_ranks},
                         .reduce = hs_reduce_op_apply,
                         .reduce_context = &p->reduce_context,
                         .reduces_incrementally = width >= sizeof(float)};
    for (size_t i = 0; i < r->members; i++) {
        int dense_rank = p->dense_ranks[c->group.size] = place_of(r, rank_map, i);
        c->group.own = i == r->own ? c->group.size : c->group.own;
        c->root = i == r->root ? c->group.size : c->root;
        c->group.size += dense_rank >= 0;
    }
    r->survivors = (size_t)c->group.size;
    if (hs_operations[j->operation].has_root && place_of(r, rank_map, r->root) < 0) {
        r->outcome = HS_ROOT_IS_LOST;
        c->count = 0;
        return HEARSAY_OK;
    }
    return r->heard ? plan_parcels(p, r, rank_map, c) : HEARSAY_OK;
}
