/* Rank programs that train with tensors on the GPU and require the bits of the same run on the
 * host. The Criterion suites run them on the emulator, and tests/gpu-check on a real GPU. */
#include "base/memory.h"
#include "base/random.h"
#include "tests/gpu/mixed_model.h"
#include "tests/support/rank.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void evaluate(mixed_model *s)
{
    char *before = malloc(s->mirror.bytes);
    REQUIRE(before);
    memcpy(before, s->mirror.host, s->mirror.bytes);
    MIRRORED(&s->mirror, hearsay_begin_evaluation(s->h));
    MIRRORED(&s->mirror, hearsay_end_evaluation(s->h));
    REQUIRE(memcmp(before, s->mirror.host, s->mirror.bytes) == 0);
    free(before);
}

/* Rank 1 finishes early, and goes on taking part in the others' rounds and evaluations. */
static uint64_t train(const char *settings, mixed_options plan, int steps)
{
    hearsay_session *h = open_session("run.log=quiet %s", settings);
    if (plan.on_host != 0) /* ranks need not agree on where their tensors are */
        plan.on_host = (uint32_t)hs_random(plan.on_host, (uint64_t)hearsay_rank(h));
    mixed_model s = add_mixed_model(h, plan);
    MIRRORED(&s.mirror, hearsay_start(h));
    for (int step = 1; step <= (hearsay_rank(h) == 1 ? steps / 2 : steps); step++) {
        step_mixed_model(&s);
        if (step % 3 == 0)
            evaluate(&s);
    }
    MIRRORED(&s.mirror, hearsay_finish(h));
    return close_mixed_model(&s);
}

static void compare(const char *settings, size_t count, bool varied, int steps, uint32_t mixing)
{
    uint64_t on_host = train(settings, (mixed_options){count, varied, ON_HOST}, steps);
    const mixed_options plans[] = {{count, varied, ON_OWN_STREAM},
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
    mirror t = mirror_open(h, sizeof(float[COUNT]), ON_OWN_STREAM);
    float *x = (float *)t.host, mean = (float)(hearsay_size(h) - 1) / 2;
    ok(hearsay_add_tensor(h,
                          &(hearsay_tensor){"x", mirror_place(&t, 0, t.bytes, true), NULL, COUNT}));
    MIRRORED(&t, hearsay_start(h));
    for (size_t i = 0; i < COUNT; i++)
        x[i] = (float)hearsay_rank(h);
    for (double distance = 1; distance > 1e-3;) {
        REQUIRE(hearsay_steps_done(h) < 20000);
        MIRRORED(&t, hearsay_after_update(h, 0));
        distance = fabsf(x[0] - mean) + fabsf(x[COUNT - 1] - mean);
        ok(hearsay_average(h, &distance, 1));
    }
    MIRRORED(&t, hearsay_finish(h));
    for (size_t i = 0; i < COUNT; i++)
        REQUIRE(fabsf(x[i] - mean) < 1e-5F);
    close_session(h);
    mirror_close(&t);
}

RANK_PROGRAM(timed_algorithms_agree_on_the_gpu)
{
    for (size_t i = 0; every_setting(i); i++)
        if (depends_on_timing(every_setting(i)))
            agree(every_setting(i));
}

/* The models are long enough that a batch has several chunks, and that a host tensor takes more
 * than one batch. */
RANK_PROGRAM(a_long_model_gives_the_hosts_bits)
{
    compare("algorithm.name=elastic", 400001, false, 2, 0);
    compare("algorithm.name=gossip", 300001, true, 1, 1);
    compare("algorithm.name=gossip compression.method=bf16", 300001, false, 1, 0);
    compare("algorithm.name=choco compression.density=0.5", 200001, false, 1, 0);
}

/* Only the even ranks have a GPU, so the ranks cut different batches. The model is long enough that
 * every batch of a stream is reused. */
RANK_PROGRAM(ranks_with_and_without_a_gpu_give_the_hosts_bits)
{
    mixed_options on_host = {600001, true, ON_HOST}, mixed = on_host;
    hearsay_session *h = open_session("run.log=quiet %s", argument);
    mixed.mode = hearsay_rank(h) % 2 == 0 ? ON_OWN_STREAM : ON_HOST;
    close_session(h);
    REQUIRE(train(argument, mixed, 1) == train(argument, on_host, 1));
}
