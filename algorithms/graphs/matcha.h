/* MATCHA spends a budget of communication on the edges that matter most.
 *
 * The edges are coloured into M matchings with Laplacians L_j. In a round, matching j is on with
 * probability p_j, and W = I − c·Σ(the L_j that are on).
 */
#pragma once

#include "algorithms/graphs/graph.h"

/* Colours an undirected graph's edges, in nearly as few matchings as its greatest degree. It fails
 * for a graph that is too large to solve for. */
hearsay_status hs_matchings_find(hs_graph *);
void hs_matchings_free(hs_matchings *);

/* Chooses the p with Σp = budget·M that best connect the mean graph, and then the c under which
 * the ranks' mean square disagreement shrinks fastest. */
hearsay_status hs_matcha_solve(hs_graph *);

/* The factor on that mean square in a round, at worst. */
hearsay_status hs_matcha_contraction(const hs_graph *, double *factor);

bool hs_matcha_is_active(const hs_graph *, int matching, int64_t round);
