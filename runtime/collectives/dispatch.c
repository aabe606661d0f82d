/* Turns a matched request into the hs_collective that carries it out. All-reduces and
 * barriers become all-reduces, broadcasts stay broadcasts, and every other operation becomes an
 * all-to-all-v. Lost members are left out of the collective's group, but the layout of the
 * program's data still counts them. */
#include "base/memory.h"
#include "runtime/collectives/request.h"

#include <stdlib.h>

static hearsay_status reserve(hs_dispatch *d, size_t members)
{
    if (members <= d->room)
        return HEARSAY_OK;
    hs_dispatch_close(d);
    HS_TRY(HS_ALLOCATE(d->outgoing, members, "the table of ranks"));
    HS_TRY(HS_ALLOCATE(d->incoming, members, "the table of ranks"));
    HS_TRY(HS_ALLOCATE(d->weights, members, "the table of ranks"));
    d->room = members;
    return HEARSAY_OK;
}

void hs_dispatch_close(hs_dispatch *d)
{
    free(d->outgoing);
    free(d->incoming);
    free(d->weights);
    *d = (hs_dispatch){0};
}

static bool survives(const hearsay_request *r, size_t group_rank)
{
    return hs_rank_map_dense_rank(&r->group->survivors, (int)group_rank) >= 0;
}

/* ---- Where the result goes ---- */

static bool overlaps(const hearsay_request *r, size_t width)
{
    uintptr_t data = (uintptr_t)r->data.data, output = (uintptr_t)r->output.data;
    return r->data.count > 0 && r->arrived > 0 && data < output + r->arrived &&
           output < data + r->data.count * width;
}

/* Chooses the request's own output buffer if the result fits and does not overlap the data, and
 * allocates otherwise. A gather may overlap if this rank's data is already in position,
 * `before_own` elements into the result. */
static hearsay_status find_output(hearsay_request *r, size_t width, size_t before_own,
                                  hs_buffer *output)
{
    int operation = r->message->operation;
    bool is_in_place = (operation == HEARSAY_ALLGATHER || operation == HEARSAY_GATHER) &&
                       (uintptr_t)r->data.data == (uintptr_t)r->output.data + before_own * width;
    *output = r->output;
    if (r->arrived <= r->room && (is_in_place || !overlaps(r, width)))
        return HEARSAY_OK;
    const char *what = "a collective's result";
    r->allocated = output->data = output->on_device ? r->gpu->allocate(r->gpu, r->arrived, what)
                                                    : hs_allocate(r->arrived, 1, what);
    return r->allocated ? HEARSAY_OK : HEARSAY_ERROR_SYSTEM;
}

/* ---- All-to-all-v. `i` is a group rank, and `k` an index among the surviving members ---- */

/* A sparse sum counts rows, but is sent as bytes. */
static size_t payload_count(const hearsay_request *r, size_t count)
{
    bool is_sparse = r->message->operation == HEARSAY_SPARSE_ALLREDUCE;
    return is_sparse ? hs_sparse_rows_bytes(r->message, count) : count;
}

/* Gathers, scatters, all-to-all, send and receive: the operations that only move data. */
static hearsay_status plan_copy(hs_dispatch *d, hearsay_request *r, hs_collective *c)
{
    size_t total = 0, before_own = 0;
    for (size_t i = 0; i < r->members; total += payload_count(r, r->recv_counts[i++]))
        before_own = i == r->own ? total : before_own;
    r->arrived = total * c->width;
    hs_buffer output;
    HS_TRY(find_output(r, c->width, before_own, &output));
    c->same_send_buffer = hs_operations[r->message->operation].gathers_all;
    for (size_t i = 0, k = 0, sent = 0, received = 0; i < r->members; i++) {
        size_t out = c->same_send_buffer ? r->data.count : r->send_counts[i],
               in = payload_count(r, r->recv_counts[i]);
        if (survives(r, i)) {
            d->outgoing[k] = hs_sub_buffer(r->data, sent, out, c->width);
            d->incoming[k++] = hs_sub_buffer(output, received, in, c->width);
        }
        sent += c->same_send_buffer ? 0 : out;
        received += in;
    }
    return HEARSAY_OK;
}

hs_buffer hs_request_reduced_part(const hearsay_request *r, size_t group_rank)
{
    if (r->message->operation == HEARSAY_REDUCE && group_rank != r->root)
        return (hs_buffer){0};
    if (r->message->operation != HEARSAY_REDUCE_SCATTER)
        return r->data;
    size_t n = hs_max(1, r->members), first = r->data.count * group_rank / n;
    return hs_sub_buffer(r->data, first, r->data.count * (group_rank + 1) / n - first,
                         hs_request_width(r));
}

/* Reduce and reduce-scatter. */
static hearsay_status plan_reduction(hs_dispatch *d, hearsay_request *r, hs_collective *c)
{
    hs_buffer result = hs_request_reduced_part(r, r->own);
    if (r->message->operation == HEARSAY_REDUCE_SCATTER) {
        size_t count = result.count;
        r->arrived = count * c->width;
        HS_TRY(find_output(r, c->width, 0, &result));
        result.count = count;
    }
    for (size_t i = 0, k = 0; i < r->members; i++) {
        if (!survives(r, i))
            continue;
        r->recv_counts[i] = result.count;
        d->outgoing[k] = hs_request_reduced_part(r, i);
        d->incoming[k++] = i == r->own ? result : (hs_buffer){NULL, result.count};
    }
    return HEARSAY_OK;
}

/* A lost member's weight goes to this rank's own data, so that the weights keep their sum. */
static void plan_neighbour_mean(hs_dispatch *d, hearsay_request *r, hs_collective *c)
{
    for (size_t i = 0; i < r->members; i++)
        if (!survives(r, i))
            r->weights[r->own] += r->weights[i];
    for (size_t i = 0, k = 0, n = 0; i < r->members; i++) {
        if (!survives(r, i))
            continue;
        bool is_used = r->weights[i] != 0;
        if (is_used)
            d->weights[n++] = r->weights[i];
        d->outgoing[k] = (i == r->own ? is_used : r->recv_counts[i] > 0) ? r->data : (hs_buffer){0};
        d->incoming[k++] = i == r->own ? r->data : (hs_buffer){NULL, is_used ? r->data.count : 0};
    }
    d->reduce_context.weights = d->weights;
    c->same_send_buffer = true;
}

static hearsay_status plan_alltoallv(hs_dispatch *d, hearsay_request *r, hs_collective *c)
{
    *c = (hs_collective){HS_ALLTOALLV,
                         .width = c->width,
                         .device = r->data.on_device || r->output.on_device ? r->gpu : NULL,
                         .group = c->group,
                         .reduce_context = c->reduce_context,
                         .reduces_incrementally = c->reduces_incrementally,
                         .outgoing = d->outgoing,
                         .incoming = d->incoming};
    c->reduce = hs_operations[r->message->operation].counts_differ ? NULL : hs_reduce_op_apply;
    if (r->message->operation == HEARSAY_NEIGHBOUR_MEAN)
        plan_neighbour_mean(d, r, c);
    else
        HS_TRY((c->reduce ? plan_reduction : plan_copy)(d, r, c));
    for (int k = 0; k < c->group.size; k++)
        c->count = hs_max(c->count, hs_max(d->outgoing[k].count, d->incoming[k].count));
    return HEARSAY_OK;
}

hearsay_status hs_dispatch_request(hs_dispatch *d, hearsay_request *r, hs_collective *c)
{
    const hs_protocol_request *m = r->message;
    const hs_rank_map *survivors = &r->group->survivors;
    HS_TRY(reserve(d, r->recv_counts ? r->members : 0));
    d->reduce_context = (hs_reduce_op){m->type, m->reduction};
    size_t width = hs_request_width(r);
    *c = (hs_collective){m->operation == HEARSAY_BROADCAST ? HS_BROADCAST : HS_ALLREDUCE,
                         r->data.data,
                         r->data.count,
                         width,
                         .device = r->data.on_device ? r->gpu : NULL,
                         .group = {r->group->dense_ranks, survivors->count, survivors->dense_rank},
                         .root = hs_rank_map_dense_rank(survivors, (int)r->root),
                         .reduce = hs_reduce_op_apply,
                         .reduce_context = &d->reduce_context,
                         .reduces_incrementally = width >= sizeof(float)};
    r->survivors = (size_t)c->group.size;
    if (hs_operations[m->operation].has_root && c->root < 0) {
        r->outcome = HS_ROOT_IS_LOST;
        c->count = 0;
        return HEARSAY_OK;
    }
    return r->recv_counts ? plan_alltoallv(d, r, c) : HEARSAY_OK;
}
