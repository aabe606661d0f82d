/* Elastic averaging (Zhang et al. 2015). Each rank is tied to a centre z by a spring.
 *
 *     e = α(x − z);   x ← x − e;   z ← z + sum(e)
 *
 * Invariant: a round conserves z + sum(x).
 * The next round is the first to read z, so the sum has a whole period to arrive.
 */
#include "algorithms/algorithm.h"

#include <math.h>

enum { ALPHA };
enum { Z, E };

static hearsay_status declare(hs_plan *plan)
{
    if (isnan(plan->option[ALPHA]))
        plan->option[ALPHA] = 0.9 / plan->ranks;
    /* A round multiplies mean(x) − z by 1 − α(n + 1), which must stay above −1. */
    double limit = 2.0 / (plan->ranks + 1);
    if (plan->option[ALPHA] >= limit) {
        plan->refused = ALPHA;
        return hs_fail(HEARSAY_ERROR_CONFIG,
                       "with %d ranks it must be below 2/(ranks + 1) = %.4g, or the run diverges",
                       plan->ranks, limit);
    }
    plan->state[Z] = (hs_state){"z", .starts_as_model = true, .shared = true};
    plan->state[E] = (hs_state){"e", .starts_as_model = false};
    plan->exchange = HS_SUM;
    plan->travels = E;
    plan->background = true;
    return HEARSAY_OK;
}

static void send(const hs_round *r)
{
    float *x = r->x, *z = r->state[Z], *e = r->state[E];
    float alpha = (float)r->option[ALPHA];
    HS_MIX(r, {e, 0, NULL, alpha, x, z}, {x, 1, x, -1, e, NULL});
}

static void merge(const hs_round *r)
{
    float *z = r->state[Z], *sum = r->state[E];
    HS_MIX(r, {z, 1, z, 1, sum, NULL});
}

const hs_algorithm hs_elastic = {
    .summary = "elastic averaging towards a centre, whose all-reduce runs behind training",
    .options = {[ALPHA] = {"algorithm.alpha", HS_REAL, "(0, 1)", .derived = "0.9 / ranks",
                           .help = "The share of the way to the centre that a round moves a rank. "
                                   "It must be below 2/(ranks + 1)."}},
    .declare = declare,
    .send = send,
    .merge = merge,
};
