/* CHOCO-SGD (Koloskova et al. 2019): gossip on x_hat, the copy of x that the neighbours know.
 *
 *     q = C(x − x_hat);   x_hat ← x_hat + q;   s ← s + Σ w_ij (q_j − q);   x ← x + γs
 *
 * Invariant: s = Σ w_ij (x_hat_j − x_hat), so a round conserves mean(x) for any compressor C.
 * The paper's s is this one plus x_hat. Ours stays small, so it gathers far less rounding.
 * x − x_hat is already the error feedback.
 */
#include "algorithms/algorithm.h"

#include <math.h>

enum { GAMMA, START };
enum { X_HAT, S };
enum { FROM_MODEL, FROM_ZERO };

static const char *const starts[] = {[FROM_MODEL] = "model", [FROM_ZERO] = "zero", NULL};

static hearsay_status declare(hs_plan *plan)
{
    if (isnan(plan->option[GAMMA]))
        plan->option[GAMMA] = hs_safe_gain(plan->compressor);
    plan->state[X_HAT] =
        (hs_state){"x_hat", .starts_as_model = plan->option[START] == FROM_MODEL, .shared = true};
    plan->state[S] = (hs_state){"s", .starts_as_model = false};
    plan->exchange = HS_COMPRESSED;
    return HEARSAY_OK;
}

static void send(const hs_round *r)
{
    hs_compress(r->compressor, r->x, r->state[X_HAT], r->message);
}

static void merge(const hs_round *r)
{
    float *x = r->x, *x_hat = r->state[X_HAT], *s = r->state[S];
    float total = 0;
    for (int j = 0; j < r->degree; j++) {
        hs_add_decoded(r->compressor, s, r->weight[j], r->received[j]);
        total += r->weight[j];
    }
    hs_add_decoded(r->compressor, s, -total, r->message);
    hs_add_decoded(r->compressor, x_hat, 1, r->message);
    HS_MIX(r, {x, 1, x, (float)r->option[GAMMA], s, NULL});
}

/* Every x_hat is now the same. */
static void repair(const hs_round *r)
{
    HS_MIX(r, {r->state[S], .b = 1, .q = r->state[X_HAT], .r = r->state[X_HAT]});
}

const hs_algorithm hs_choco = {
    .summary = "gossip with compressed messages and error feedback",
    .options =
        {
            [GAMMA] = {"algorithm.gamma", HS_REAL, "(0, 1]",
                       .derived = "twice the density, up to 0.5; 0.2 for sign; 1 for the others",
                       .help = "The consensus step. The default is cautious; too much diverges."},
            [START] = {"algorithm.start", HS_CHOICE, .choices = starts, .fallback = "model",
                       .help = "What the neighbours know of a rank at first."},
        },
    .declare = declare,
    .send = send,
    .merge = merge,
    .repair = repair,
};
