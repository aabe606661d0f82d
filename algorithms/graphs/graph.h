/* The graphs on which ranks gossip: who sends to whom in which round, and with what weights. */
#pragma once

#include "algorithms/graphs/adjacency.h"

typedef enum {
    HS_RING,
    HS_TORUS,
    HS_HYPERCUBE,
    HS_COMPLETE,
    HS_STAR,
    HS_EXPONENTIAL,
    HS_ONE_PEER_EXPONENTIAL,
    HS_RANDOM_REGULAR,
    HS_RANDOM_MATCHING,
    HS_LISTED
} hs_shape;

extern const char *const hs_shape_names[];

/* A graph's edges as matchings, of which each round uses some. See matcha.h. */
typedef struct {
    int count;
    int *partners; /* `count` for each rank; -1 where it has none */
    double
        *probabilities; /* of each matching; and after them, the weight of an edge that is used */
} hs_matchings;

/* The first group says which graph it is, and the rest starts zeroed. */
typedef struct {
    hs_shape shape;
    int ranks;
    uint64_t seed;
    int degree;    /* of a random regular one, unless the ranks are too few */
    double budget; /* MATCHA's, or 0 */
    bool pushes;   /* a rank splits its value equally; else weights are Metropolis */

    hs_adjacency out, in; /* of a listed or a random regular one */
    hs_matchings matchings;
    int greatest_degree; /* in or out, in any round */
    bool is_directed;
    bool needs_push_sum_weight; /* some row of W does not sum to 1 */
} hs_graph;

/* Works out the rest, again if need be. A listed graph's tables are given. Under a budget the odds
 * are still to be filled in. Call hs_graph_free whatever the result. */
hearsay_status hs_graph_build(hs_graph *);
void hs_graph_free(hs_graph *);

/* Whether it differs from round to round. */
bool hs_graph_changes(const hs_graph *);

typedef enum { HS_SENDERS, HS_RECEIVERS } hs_side;

/* Returns how many neighbours `rank` has on that side, with no regard to a budget. Unless NULL,
 * `neighbours` receives them in rising order. */
int hs_graph_neighbours(const hs_graph *, int rank, int64_t round, hs_side, int *neighbours);

/* One rank's part of W in one round. Starts zeroed. */
typedef struct {
    int room;
    int degree, *senders;
    float *weights; /* w_ij of each sender */
    double row_sum; /* with w_ii */
    int receiver_count, *receivers;
} hs_links;

/* Makes room for that many neighbours on each side. Call hs_links_free whatever the result. */
hearsay_status hs_links_reserve(hs_links *, int room);
void hs_links_free(hs_links *);

/* The room that `rank` needs in any round. */
int hs_graph_max_degree_of(const hs_graph *, int rank);

void hs_links_fill(hs_links *, const hs_graph *, int rank, int64_t round);

/* The part of a sender's value that a rank keeps, if the graph pushes. It sends each the same. */
double hs_graph_push_share(const hs_graph *, int rank, int64_t round);

/* ⌈log2 ranks⌉ */
int hs_ceil_log2(int ranks);
