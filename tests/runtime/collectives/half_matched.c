/* Tests named collectives that only some members have matched when a rank is lost, in the
 * simulator. The lost rank's links go down one by one, and so for a while do the survivors'. */
#include "base/random.h"
#include "tests/support/process.h"
#include "tests/support/rank.h"
#include "tests/support/simulation.h"

#include <hearsay/collectives.h>
#include <math.h>

SUITE(half_matched, QUICK, .init = enter_scratch);

enum { USES = 12, NAMES = 3, LONG = 1100 };
static const double LATENCY = 1e-3;

static struct {
    hs_harness harness;
    uint64_t seed;
    int ranks, lost;
    double cut_at;
    int split_uses; /* those that have succeeded on some survivors and been aborted on others */
    unsigned outcomes[USES][NAMES];
} trial;

/* Under an odd seed the transport also stalls between the survivors, until they have regrouped. */
static double loss(void *unused, int from, int to, bool on_transport, double time)
{
    uint64_t link = hs_random(trial.seed, (uint64_t)from * 100 + (uint64_t)to);
    if (time < trial.cut_at + LATENCY * (double)(link % 4))
        return 0;
    return from == trial.lost || to == trial.lost ||
           (trial.seed % 2 && on_transport && time < trial.cut_at + 0.1);
}

static bool has_exited(void *unused, int rank)
{
    return false;
}

static void ignore_send(void *unused, int rank)
{
}

/* Each use has a number of its own, so the minimum and the maximum show any use out of step. */
static bool use_each_name(hearsay_session *h, int use)
{
    int rank = hearsay_rank(h);
    int32_t(*x)[LONG] = calloc(NAMES, sizeof *x);
    hearsay_request *requests[NAMES] = {0};
    REQUIRE(x);
    hearsay_status status = HEARSAY_OK;
    for (int i = 0; i < NAMES && status == HEARSAY_OK; i++) {
        int name = (i + rank) % NAMES;
        x[name][0] = use;
        x[name][1] = -use;
        hearsay_collective c = {HEARSAY_ALLREDUCE, (char[]){(char)('a' + name), 0},
                                x[name],           name == 0 ? LONG : 2,
                                HEARSAY_INT32,     HEARSAY_MAX};
        status = hearsay_begin(h, &c, &requests[name]);
        compute_for(h, LATENCY * (double)(hs_random(trial.seed,
                                                    (uint64_t)use + (uint64_t)rank + (uint64_t)i) %
                                          2));
    }
    bool goes_on = status == HEARSAY_OK;
    for (int name = 0; name < NAMES; name++) {
        status = hearsay_wait(h, &requests[name]);
        goes_on &= status == HEARSAY_OK || status == HEARSAY_ERROR_CUT_SHORT;
        if (rank == trial.lost)
            continue;
        REQUIRE(goes_on && (status < 0 || (x[name][0] == use && x[name][1] == -use)));
        trial.outcomes[use][name] |= status == HEARSAY_OK ? 1 : 2;
    }
    free(x);
    return goes_on;
}

static void run_rank(void *unused, int rank)
{
    hearsay_session *h;
    ok(hs_harness_open_session(&trial.harness, rank, &h));
    toy t = start_toy(h, 10);
    if (rank == trial.lost)
        trial.cut_at = hs_scheduler_now(trial.harness.scheduler) +
                       LATENCY * (double)(5 + hs_random(trial.seed, 1) % 20);
    for (int use = 0; use < USES && use_each_name(h, use);)
        use++;
    REQUIRE(hearsay_finish(h) == HEARSAY_OK || rank == trial.lost);
    close_toy(&t);
}

Test(half_matched, the_survivors_abort_it_alike_and_keep_their_uses_in_step)
{
    hs_sim_faults faults = {NULL, loss, has_exited, ignore_send, 20, 1e3};
    for (uint64_t seed = 0; seed < 60; seed++) {
        trial.seed = seed;
        trial.ranks = (int[]){3, 4, 12}[seed % 3];
        trial.lost = (int)(hs_random(seed, 0) % (uint64_t)trial.ranks);
        trial.cut_at = INFINITY;
        memset(trial.outcomes, 0, sizeof trial.outcomes);
        hs_sim_network_settings network = {
            trial.ranks,         .bandwidth = 1e9, .latency = LATENCY, .idle_sleep = 0.01,
            .max_message = 8000, .oob_timeout = 2, .continues = true,  .faults = &faults};
        ok(hs_harness_open(&trial.harness,
                           experiment("algorithm.name=local_sgd faults.on_failure=continue "
                                      "faults.peer_timeout=2 run.log=quiet",
                                      trial.ranks)));
        cr_expect_eq(hs_harness_run(&trial.harness, &network, run_rank, NULL, 300), HEARSAY_OK,
                     "seed %d: %s", (int)seed, hearsay_last_error());
        hs_harness_close(&trial.harness);
        for (int i = 0; i < USES * NAMES; i++)
            trial.split_uses += trial.outcomes[i / NAMES][i % NAMES] == 3;
    }
    cr_expect_gt(trial.split_uses, 10);
}
