/* Overlap-Local-SGD (Wang et al. 2020): each rank is pulled towards an anchor z with momentum.
 *
 *     x ← (1 − a)x + az;   u ← μu + (z − x)/lr;   z ← mean(z − lr·u)
 *
 * Invariant: all ranks hold the same z, which is mean(x) when μ = 0.
 * The next round is the first to read z, so the mean has a whole period to arrive.
 */
#include "algorithms/algorithm.h"

enum { PULL, MOMENTUM };
enum { Z, U };

/* Below this, (z − x)/lr could overflow. */
static const double NO_RATE = 1e-30;

static hearsay_status declare(hs_plan *plan)
{
    plan->state[Z] = (hs_state){"z", .starts_as_model = true, .shared = true};
    plan->state[U] = (hs_state){"u", .starts_as_model = false};
    plan->exchange = HS_MEAN;
    plan->travels = Z;
    plan->base = HS_LAST_RESULT;
    plan->background = true;
    return HEARSAY_OK;
}

static void send(const hs_round *r)
{
    float *x = r->x, *z = r->state[Z], *u = r->state[U];
    float a = (float)r->option[PULL], mu = (float)r->option[MOMENTUM], lr = (float)r->lr;
    if (r->lr >= NO_RATE)
        HS_MIX(r, {x, 1, x, a, z, x}, {u, mu, u, 1 / lr, z, x}, {z, 1, z, -lr, u, NULL});
    else /* z − lr·u tends to x as lr tends to 0; u has no limit, and only decays */
        HS_MIX(r, {x, 1, x, a, z, x}, {u, 0, NULL, mu, u, NULL}, {z, 0, NULL, 1, x, NULL});
}

const hs_algorithm hs_async_bmuf = {
    .summary = "a pull towards an anchor with momentum, whose all-reduce runs behind training",
    .options =
        {
            [PULL] = {"algorithm.pull", HS_REAL, "(0, 1)", .fallback = "0.6",
                      .help = "The share of the way to the anchor that a round moves a rank."},
            [MOMENTUM] = {"algorithm.momentum", HS_REAL, "[0, 1)", .fallback = "0.7",
                          .help = "The anchor's momentum."},
        },
    .declare = declare,
    .send = send,
};
