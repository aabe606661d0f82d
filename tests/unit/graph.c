#include "algorithms/graph.h"

#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

enum { MOST = 64 };

static double w[MOST][MOST];

static void fill_matrix(hs_graph graph)
{
    memset(w, 0, sizeof w);
    for (int i = 0; i < graph.ranks; i++) {
        int neighbours[MOST], degree = hs_neighbours(graph, i, neighbours);
        cr_assert_leq(degree, hs_greatest_degree(graph));
        w[i][i] = 1;
        for (int j = 0; j < degree; j++) {
            cr_assert(neighbours[j] != i && (j == 0 || neighbours[j] > neighbours[j - 1]));
            w[i][neighbours[j]] = hs_edge_weight(graph, i, neighbours[j]);
            w[i][i] -= w[i][neighbours[j]];
        }
    }
}

/* By power iteration on the vectors whose mean is 0. */
static double spectral_gap(int n)
{
    double v[MOST], next[MOST], norm = 0;
    for (int i = 0; i < n; i++)
        v[i] = sin(i * i + 1);
    for (int round = 0; round < 1000; round++) {
        double mean = 0;
        for (int i = 0; i < n; i++)
            mean += v[i] / n;
        norm = 0;
        for (int i = 0; i < n; i++) {
            next[i] = 0;
            for (int j = 0; j < n; j++)
                next[i] += w[i][j] * (v[j] - mean);
            norm = hypot(norm, next[i]);
        }
        for (int i = 0; i < n && norm > 0; i++)
            v[i] = next[i] / norm;
    }
    return 1 - norm;
}

Test(graph, spectral_gaps_are_the_known_ones)
{
    const struct {
        hs_graph graph;
        double gap;
    } cases[] = {
        {{HS_RING, 4}, .6667},  {{HS_RING, 9}, .1560},    {{HS_RING, 16}, .0507},
        {{HS_RING, 36}, .0101}, {{HS_RING, 64}, .0032},   {{HS_TORUS, 9}, .6},
        {{HS_TORUS, 16}, .4},   {{HS_TORUS, 36}, .2},     {{HS_TORUS, 64}, .1172},
        {{HS_STAR, 5}, .2},     {{HS_HYPERCUBE, 16}, .4}, {{HS_COMPLETE, 7}, 1},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        fill_matrix(cases[i].graph);
        cr_expect_float_eq(spectral_gap(cases[i].graph.ranks), cases[i].gap, 1e-4, "case %zu", i);
    }
}

Test(graph, weights_are_symmetric_and_the_diagonal_is_positive)
{
    for (int shape = 0; hs_shape_names[shape]; shape++) {
        for (int n = 1; n <= 33; n++) {
            hs_graph graph = {(hs_shape)shape, n};
            if (hs_graph_check(graph) < 0) {
                cr_assert(shape == HS_HYPERCUBE && __builtin_popcount((unsigned)n) > 1);
                continue;
            }
            fill_matrix(graph);
            bool sound = true;
            for (int i = 0; i < n; i++)
                for (int j = 0; j < n; j++)
                    sound &= w[i][j] == w[j][i] && w[i][i] > 0;
            cr_assert(sound, "%s of %d", hs_shape_names[shape], n);
        }
    }
}
