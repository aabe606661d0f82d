/* Whole runs with tensors on the GPU, against the same runs on the host. */
#include "base/memory.h"
#include "base/random.h"
#include "tests/gpu/mixed_model.h"
#include "tests/support/rank.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void evaluate(specimen *s)
{
    char *before = malloc(s->twin.bytes);
    REQUIRE(before);
    memcpy(before, s->twin.host, s->twin.bytes);
    AROUND(&s->twin, hearsay_begin_evaluation(s->h));
    AROUND(&s->twin, hearsay_end_evaluation(s->h));
    REQUIRE(memcmp(before, s->twin.host, s->twin.bytes) == 0);
    free(before);
}

/* Rank 1 stops early, and serves the others' rounds and their evaluation. */
static uint64_t train(const char *settings, specimen_plan plan, int steps)
{
    hearsay_session *h = open_session("run.log=quiet %s", settings);
    if (plan.on_host != 0) /* ranks need not agree on where their tensors are */
        plan.on_host = (uint32_t)hs_random(plan.on_host, (uint64_t)hearsay_rank(h));
    specimen s = add_specimen(h, plan);
    AROUND(&s.twin, hearsay_start(h));
    for (int step = 1; step <= (hearsay_rank(h) == 1 ? steps / 2 : steps); step++) {
        step_specimen(&s);
        if (step % 3 == 0)
            evaluate(&s);
    }
    AROUND(&s.twin, hearsay_finish(h));
    return close_specimen(&s);
}

static void compare(const char *settings, size_t count, bool varied, int steps, uint32_t mixing)
{
    uint64_t on_host = train(settings, (specimen_plan){count, varied, ON_HOST}, steps);
    const specimen_plan plans[] = {{count, varied, ON_OWN_STREAM},
                                   {count, varied, ON_DEFAULT_STREAM, mixing}};
    for (size_t i = 0; i < (mixing ? 2 : 1); i++)
        if (train(settings, plans[i], steps) != on_host)
            rank_fails("%s gives other bits with %s tensors %s", settings,
                       varied ? "varied" : "contiguous", i ? "on both devices" : "on the GPU");
}

RANK_PROGRAM(every_algorithm_gives_the_hosts_bits)
{
    for (uint32_t i = 0; every_setting(i); i++) {
        bool varied = i % 2;
        if (!depends_on_timing(every_setting(i)))
            compare(every_setting(i), 1501, varied, 7, varied ? i : 0);
    }
    compare("algorithm.name=allreduce", 1501, false, 3, 0);
    compare("algorithm.name=gossip topology.graph=star", 1501, true, 3, 20);
    compare("algorithm.name=choco topology.graph=star compression.scope=tensor", 1501, true, 3, 21);
}

/* Each rank starts at its own number, and they take steps that do nothing until they agree. */
static void agree(const char *settings)
{
    enum { COUNT = 1501 };
    hearsay_session *h = open_session("run.log=quiet %s", settings);
    twin t = open_twin(h, sizeof(float[COUNT]), ON_OWN_STREAM);
    float *x = (float *)t.host, mean = (float)(hearsay_size(h) - 1) / 2;
    ok(hearsay_add_tensor(h,
                          &(hearsay_tensor){"x", twin_place(&t, 0, t.bytes, true), NULL, COUNT}));
    AROUND(&t, hearsay_start(h));
    for (size_t i = 0; i < COUNT; i++)
        x[i] = (float)hearsay_rank(h);
    for (double distance = 1; distance > 1e-3;) {
        REQUIRE(hearsay_steps_done(h) < 20000);
        AROUND(&t, hearsay_after_update(h, 0));
        distance = fabsf(x[0] - mean) + fabsf(x[COUNT - 1] - mean);
        ok(hearsay_average(h, &distance, 1));
    }
    AROUND(&t, hearsay_finish(h));
    for (size_t i = 0; i < COUNT; i++)
        REQUIRE(fabsf(x[i] - mean) < 1e-5F);
    close_session(h);
    close_twin(&t);
}

RANK_PROGRAM(timed_algorithms_agree_on_the_gpu)
{
    for (size_t i = 0; every_setting(i); i++)
        if (depends_on_timing(every_setting(i)))
            agree(every_setting(i));
}

/* Every buffer of a lane is used again, and a host tensor takes more than one chunk. */
RANK_PROGRAM(a_long_model_gives_the_hosts_bits)
{
    compare("algorithm.name=elastic", 400001, false, 2, 0);
    compare("algorithm.name=gossip", 300001, true, 1, 1);
    compare("algorithm.name=gossip compression.method=bf16", 300001, false, 1, 0);
    compare("algorithm.name=choco compression.density=0.5", 200001, false, 1, 0);
}
