/* Blockwise model-update filtering (Chen and Huo 2016): momentum on the averaged progress.
 *
 *     D = z − mean(x);   m ← μm + D;   z ← z − ζm;   x ← z
 *
 * With `nesterov`, z ← z − ζ(D + μm).
 * Invariant: all ranks hold the same z and m, and a round ends with x = z.
 */
#include "algorithms/algorithm.h"

enum { MOMENTUM, OUTER_LR, NESTEROV };
enum { Z, M };

static hearsay_status declare(hs_plan *plan)
{
    plan->state[Z] = (hs_state){"z", .starts_as_model = true, .shared = true};
    plan->state[M] = (hs_state){"m", .starts_as_model = false, .shared = true};
    plan->exchange = HS_MEAN;
    plan->travels = HS_X;
    plan->base = HS_FIRST_STATE;
    if (plan->option[MOMENTUM] > 0.9 || plan->option[OUTER_LR] > 1)
        plan->too_bold = "a momentum above 0.9 or an outer_lr above 1";
    return HEARSAY_OK;
}

static void merge(const hs_round *r)
{
    float *x = r->x, *z = r->state[Z], *m = r->state[M];
    float mu = (float)r->option[MOMENTUM], zeta = (float)r->option[OUTER_LR];
    if (r->option[NESTEROV] != 0)
        HS_MIX(r, {m, mu, m, 1, z, x}, {z, 1, z, -zeta, z, x}, {z, 1, z, -zeta * mu, m, NULL},
               {x, 0, NULL, 1, z, NULL});
    else
        HS_MIX(r, {m, mu, m, 1, z, x}, {z, 1, z, -zeta, m, NULL}, {x, 0, NULL, 1, z, NULL});
}

const hs_algorithm hs_bmuf = {
    .summary = "the mean of the models, filtered by block momentum",
    .options =
        {
            [MOMENTUM] = {"algorithm.momentum", HS_REAL, "[0, 1)", .fallback = "0.5",
                          .help = "The block momentum. 1 - 1/ranks is a common choice."},
            [OUTER_LR] = {"algorithm.outer_lr", HS_REAL, "(0, 100]", .fallback = "1",
                          .help = "The block learning rate."},
            [NESTEROV] = {"algorithm.nesterov", HS_SWITCH, .fallback = "no",
                          .help = "Whether the block momentum is Nesterov's."},
        },
    .declare = declare,
    .merge = merge,
};
