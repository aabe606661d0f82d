/* Tests float32 gradients on 16-bit weights, and master copies that have not been filled. */
#include "base/floats.h"
#include "tests/support/process.h"
#include "tests/support/rank.h"
#include "tests/support/simulation.h"

#include <hearsay/replicas.h>

SUITE(mixed_precision, QUICK, .init = enter_scratch);

enum { N = 100 };

/* No 16-bit type holds these values, and their mean over four ranks is exact in float32. */
static float gradient_of(float rank, size_t i)
{
    return 1 + ((float)i + rank) * 0x1p-18F;
}

static void average_float32_gradients(hearsay_session *h, void *has_master)
{
    uint16_t data[2 * N] = {0};
    float grad[2 * N], master[N] = {0};
    hearsay_tensor t[] = {{"a", .count = N, HEARSAY_BFLOAT16,
                           .master = *(bool *)has_master ? master : NULL,
                           .flags = HEARSAY_FLOAT32_GRAD},
                          {"b", .count = N, HEARSAY_BFLOAT16, .flags = HEARSAY_FLOAT32_GRAD}};
    size_t first, count;
    ok(hearsay_lay_out(t, 2, data, grad, &count));
    REQUIRE(t[1].data == data + N && t[1].grad == grad + N);
    ok(hearsay_add_tensor(h, &t[0]));
    ok(hearsay_add_tensor(h, &t[1]));
    ok(hearsay_slice(h, NULL, &first, &count));
    ok(hearsay_start(h));
    for (size_t i = 0; i < HS_COUNT(grad); i++)
        grad[i] = gradient_of((float)hearsay_rank(h), i);
    ok(hearsay_after_backward(h));
    for (size_t i = first; i < first + count; i++) {
        REQUIRE(grad[i] == gradient_of(1.5F, i));
        data[i] = hs_narrow((float)i, HEARSAY_BFLOAT16);
        if (i < N)
            master[i] = (float)i;
    }
    ok(hearsay_after_update(h, 1));
    for (size_t i = 0; i < HS_COUNT(data); i++)
        REQUIRE(hs_widen(data[i], HEARSAY_BFLOAT16) == (float)i);
    hearsay_close(h);
}

Test(mixed_precision, float32_gradients_of_16_bit_weights_keep_their_precision)
{
    static const char *const topologies[] = {"", "topology.replica_size=2",
                                             "topology.replica_size=2 topology.sharded=yes"};
    for (size_t i = 0; i < 2 * HS_COUNT(topologies); i++)
        simulate(format("algorithm.name=allreduce %s", topologies[i / 2]), 4,
                 average_float32_gradients, &(bool){i % 2});
}

/* Each tensor's last entry has these values, and its other entries are 0. */
typedef struct {
    float data[2], master[2], expected[2];
} master_case;

static void start_with_masters(hearsay_session *h, void *self)
{
    const master_case *c = self;
    uint16_t data[2][N] = {0};
    float master[2][N] = {0};
    for (int i = 0; i < 2; i++) {
        data[i][N - 1] = hs_narrow(c->data[i], HEARSAY_BFLOAT16);
        master[i][N - 1] = c->master[i];
        ok(hearsay_add_tensor(h, &(hearsay_tensor){i ? "b" : "a", data[i], .count = N,
                                                   HEARSAY_BFLOAT16, .master = master[i]}));
    }
    ok(hearsay_start(h));
    for (int i = 0; i < 2; i++)
        REQUIRE(master[i][N - 1] == c->expected[i] &&
                data[i][N - 1] == hs_narrow(c->expected[i], HEARSAY_BFLOAT16));
    close_session(h);
}

static master_case cases[] = {
    {{2, 3}, {0, 0}, {2, 3}},           /* no master copy is filled */
    {{2, 3}, {2.001F, 0}, {2.001F, 3}}, /* one has been forgotten */
    {{0, 0}, {2.001F, 0}, {2.001F, 0}}, /* the data is left to Hearsay */
    {{9, 9}, {2.001F, 0}, {2.001F, 0}}, /* the same, in memory that holds junk */
    {{2, NAN}, {0, 0}, {0, 0}},         /* junk that cannot be weights */
};

Test(mixed_precision, a_master_copy_of_zeros_does_not_wipe_the_weights)
{
    for (size_t i = 0; i < HS_COUNT(cases); i++)
        simulate("algorithm.name=diloco", 2, start_with_masters, &cases[i]);
}

RANK_PROGRAM(start_with_every_master_case)
{
    for (size_t i = 0; i < HS_COUNT(cases); i++)
        start_with_masters(open_session("algorithm.name=none"), &cases[i]);
}

Test(mixed_precision, a_master_copy_of_zeros_gets_a_warning_that_says_what_was_done)
{
    const char *output = run_job((job){"start_with_every_master_case", 1}).ranks[0].output;
    expect_text(output,
                "tensor 'a' is all zeros, but its data is not. Every such master copy is filled");
    expect_text(output, "tensor 'b' is all zeros, but its data is not. It starts at zero");
}

RANK_PROGRAM(start_with_a_slice_whose_master_is_zero)
{
    hearsay_session *h =
        open_session("algorithm.name=diloco topology.replica_size=2 topology.external=yes");
    uint16_t data = hs_narrow(2, HEARSAY_BFLOAT16);
    float master = own_rank() == 0 ? 2 : 0;
    hearsay_whole whole = {{2}, {(size_t)own_rank()}};
    ok(hearsay_add_tensor(h, &(hearsay_tensor){"w", &data, .count = 1, HEARSAY_BFLOAT16,
                                               .master = &master, .slice_of = &whole}));
    ok(hearsay_start(h));
    REQUIRE(master == 2);
    close_session(h);
}

Test(mixed_precision, the_rank_that_holds_a_slice_warns_of_its_master_copy)
{
    job j = run_job((job){"start_with_a_slice_whose_master_is_zero", 2});
    expect_text(j.ranks[1].output, "tensor 'w' is all zeros");
}
