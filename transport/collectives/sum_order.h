/* The two orders in which a reduction combines the parts of a group's ranks (run.sum_order). Both
 * depend on the group ranks alone, so every collective algorithm gives the same bits.
 *
 * In rank order one call of `reduce` takes all the parts.
 *
 * In tree order the parts are the nodes of level 0. Neighbouring nodes are reduced in pairs to make
 * the next level, and an odd node at the end joins the last pair, until one node is left. So seven
 * ranks give ((0 1) (2 3) (4 5 6)), and eight (((0 1) (2 3)) ((4 5) (6 7))). A node with no part
 * below it is left out.
 *
 * Each node has the type of the elements. A type that is too narrow for partial sums, as float16
 * is, would overflow on the way to a mean. So unless the collective `reduces_incrementally`, a mean
 * is halved at every node but the root, whose divisor makes up for that.
 */
#pragma once

#include "transport/collectives/collective.h"

/* Whether the collective reduces in tree order. On a transport with that order all do, except those
 * that are content with any order, and those in which each rank weights the same parts in its own
 * way. */
bool hs_sum_order_is_tree(const hs_transport *, const hs_collective *);

/* Reduces the parts of the whole group, in the collective's order. */
void hs_sum_order_reduce(const hs_transport *, const hs_collective *, hs_reduce_args);

/* Reduces n ≥ 2 neighbouring nodes of one level, which must be all that lie below one node. A part
 * is NULL if no rank below it contributes. `ranks` is 0 unless the result is the root. */
void hs_sum_order_reduce_nodes(const hs_collective *, hs_reduce_args, int level);
