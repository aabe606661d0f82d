#include "transport/collectives/sum_order.h"

#include "base/memory.h"
#include "base/quantize.h"

#include <math.h>

/* The tree is walked once for each strip of the parts, so that its inner nodes stay in the cache.
 */
enum { STRIP_BYTES = 2 << 10, MAX_CHILDREN = 3 };

_Static_assert(STRIP_BYTES >= HS_QUANT_BLOCK * sizeof(float), "a strip holds the widest element");

bool hs_sum_order_is_tree(const hs_transport *transport, const hs_collective *op)
{
    return transport->sums_in_tree_order && op->group.size > 1 && op->hint != HS_HINT_TREE &&
           !op->same_send_buffer;
}

typedef struct {
    const hs_collective *op;
    const void *const *parts;
    int n;
    size_t first, count; /* the strip */
} walk;

/* Reduces the node of that height above the parts into `args.out`. Returns that, or NULL if there
 * is no part below the node. */
// NOLINTNEXTLINE(misc-no-recursion): as deep as the logarithm of the ranks
static const void *reduce_node(const walk *w, int height, int index, hs_reduce_args args)
{
    _Alignas(64) char values[MAX_CHILDREN][STRIP_BYTES];
    const void *children[MAX_CHILDREN];
    bool is_last = index == (w->n >> height) - 1, halves = !w->op->reduces_incrementally;
    int end = is_last ? w->n >> (height - 1) : 2 * index + 2;
    for (int child = 2 * index; child < end; child++) {
        const char *value = w->parts[child];
        if (height > 1)
            value = reduce_node(w, height - 1, child,
                                (hs_reduce_args){values[args.n], .ranks = halves ? 2 : 0});
        else if (value)
            value += w->first * w->op->width;
        if (value)
            children[args.n++] = value;
    }
    if (args.n == 0)
        return NULL;
    args.parts = children;
    args.count = w->count;
    w->op->reduce(w->op->reduce_context, args);
    return args.out;
}

void hs_sum_order_reduce_nodes(const hs_collective *op, hs_reduce_args args, int level)
{
    int height = 1;
    while (args.n >> (height + 1) > 0)
        height++;
    double ranks = args.ranks;
    if (!op->reduces_incrementally)
        ranks = ranks > 0 ? ldexp(ranks, 1 - height - level) : 2;
    size_t strip = height > 1 ? STRIP_BYTES / op->width : args.count;
    bool are_all_finite = true;
    for (size_t first = 0; first < args.count; first += strip) {
        walk w = {op, args.parts, args.n, first, hs_min(strip, args.count - first)};
        bool is_finite = false;
        char *out = (char *)args.out + first * op->width;
        reduce_node(&w, height, 0, (hs_reduce_args){out, .ranks = ranks, .is_finite = &is_finite});
        are_all_finite &= is_finite;
    }
    if (args.is_finite)
        *args.is_finite = are_all_finite;
}

void hs_sum_order_reduce(const hs_transport *transport, const hs_collective *op,
                         hs_reduce_args args)
{
    if (hs_sum_order_is_tree(transport, op))
        hs_sum_order_reduce_nodes(op, args, 0);
    else
        op->reduce(op->reduce_context, args);
}
