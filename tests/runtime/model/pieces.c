/* Tests rounds on a scattered model that is long enough for many pieces, some in place and some
 * copied. The reference is the same model as one float32 vector, which is used in place, and whose
 * "16-bit" tensors the test rounds itself after each call. */
#include "base/floats.h"
#include "runtime/lifecycle/session.h"
#include "tests/support/process.h"
#include "tests/support/rank.h"
#include "tests/support/simulation.h"

#include <math.h>
#include <stdlib.h>

SUITE(pieces, QUICK, .init = enter_scratch);

typedef struct {
    size_t count;
    hearsay_type type;
    size_t stride;
} shape;

static const shape SHAPES[] = {{3, HEARSAY_FLOAT32, 1},     {141001, HEARSAY_FLOAT32, 1},
                               {9001, HEARSAY_BFLOAT16, 1}, {300, HEARSAY_FLOAT32, 1},
                               {5001, HEARSAY_FLOAT32, 2},  {70, HEARSAY_FLOAT16, 3},
                               {4500, HEARSAY_FLOAT32, 1}};

enum { TENSORS = HS_COUNT(SHAPES), LONG = 1, HALF = 2, GAP = 5 };

typedef struct {
    hearsay_session *h;
    float *memory;
    hearsay_tensor tensors[TENSORS];
    size_t strides[TENSORS];
    char names[TENSORS][4];
} model;

static void *entry(const model *m, size_t t, bool is_gradient, size_t i)
{
    const hearsay_tensor *tensor = &m->tensors[t];
    return (char *)(is_gradient ? tensor->grad : tensor->data) +
           i * m->strides[t] * hs_width(tensor->type);
}

static float rounded(float value, hearsay_type type)
{
    return type == HEARSAY_FLOAT32 ? value : hs_widen(hs_narrow(value, type), type);
}

static float get(const model *m, size_t t, bool is_gradient, size_t i)
{
    const void *at = entry(m, t, is_gradient, i);
    if (m->tensors[t].type != HEARSAY_FLOAT32)
        return hs_widen(*(const uint16_t *)at, m->tensors[t].type);
    return rounded(*(const float *)at, SHAPES[t].type);
}

static void set(const model *m, size_t t, bool is_gradient, size_t i, float value)
{
    void *at = entry(m, t, is_gradient, i);
    if (m->tensors[t].type == HEARSAY_FLOAT32)
        *(float *)at = rounded(value, SHAPES[t].type);
    else
        *(uint16_t *)at = hs_narrow(value, m->tensors[t].type);
}

#define FOR_ALL(t, i)                                                                              \
    for (size_t t = 0; (t) < TENSORS; (t)++)                                                       \
        for (size_t i = 0; (i) < SHAPES[t].count; (i)++)

static void start_model(model *m, hearsay_session *h, bool is_scattered)
{
    size_t starts[TENSORS], floats = 0;
    *m = (model){h};
    for (size_t t = 0; t < TENSORS; t++) {
        m->strides[t] = is_scattered ? SHAPES[t].stride : 1;
        starts[t] = floats;
        floats += SHAPES[t].count * m->strides[t] + (is_scattered ? GAP : 0);
    }
    REQUIRE(m->memory = calloc(2 * floats, sizeof(float)));
    for (size_t t = 0; t < TENSORS; t++) {
        hs_format(m->names[t], sizeof m->names[t], "t%zu", t);
        m->tensors[t] = (hearsay_tensor){m->names[t],
                                         m->memory + starts[t],
                                         m->memory + floats + starts[t],
                                         SHAPES[t].count,
                                         is_scattered ? SHAPES[t].type : HEARSAY_FLOAT32,
                                         .shape = {SHAPES[t].count},
                                         .strides = &m->strides[t]};
        ok(hearsay_add_tensor(h, &m->tensors[t]));
    }
    FOR_ALL (t, i)
        set(m, t, false, i, hs_random_signed(t, i));
    ok(hearsay_start(h));
}

static void compute_gradients(const model *m)
{
    uint64_t seed = 100 * (uint64_t)(hearsay_rank(m->h) + 1);
    FOR_ALL (t, i)
        set(m, t, true, i, get(m, t, false, i) - hs_random_signed(seed + t, i));
}

static void close_model(model *m)
{
    close_session(m->h);
    free(m->memory);
}

/* ---- Bits ---- */

typedef struct {
    bool is_scattered;
    uint64_t hashes[MAX_RANKS];
    bool has_copies[2]; /* of the parameters, and of the gradients */
} run;

static void train(hearsay_session *h, void *self)
{
    enum { STEPS = 6 };
    run *r = self;
    model m;
    int rank = hearsay_rank(h);
    start_model(&m, h, r->is_scattered);
    for (int step = 1; step <= STEPS; step++) {
        compute_gradients(&m);
        for (size_t t = TENSORS; step % 2 == 0 && t-- > 0;)
            ok(hearsay_gradient_ready(h, m.names[t]));
        ok(hearsay_after_backward(h));
        FOR_ALL (t, i)
            set(&m, t, false, i, get(&m, t, false, i) - 0.1F * get(&m, t, true, i));
        ok(hearsay_after_update(h, 0.1));
    }
    FOR_ALL (t, i)
        r->hashes[rank] = hs_random(r->hashes[rank], hs_bits(get(&m, t, false, i)));
    r->has_copies[0] = h->model.parameters.flat != NULL;
    r->has_copies[1] = h->model.gradients.flat != NULL;
    ok(hearsay_finish(h));
    close_model(&m);
}

/* Returns the scattered run. */
static run expect_same_bits(const char *settings)
{
    run runs[] = {{false}, {true}};
    for (size_t i = 0; i < HS_COUNT(runs); i++)
        simulate(settings, 2, train, &runs[i]);
    cr_expect_arr_eq(runs[0].hashes, runs[1].hashes, sizeof runs->hashes, "%s", settings);
    return runs[1];
}

Test(pieces, every_algorithm_gives_the_bits_of_one_vector_and_only_dgc_keeps_a_copy)
{
    for (size_t i = 0; every_algorithm(i); i++) {
        if (depends_on_timing(every_algorithm(i)))
            continue;
        run r = expect_same_bits(every_algorithm(i));
        cr_expect_not(r.has_copies[0], "%s", every_algorithm(i));
        cr_expect_eq(r.has_copies[1], strstr(every_algorithm(i), "=dgc") != NULL, "%s",
                     every_algorithm(i));
    }
}

static void expect_no_copy(const char *const *settings, size_t n, const char *before)
{
    for (size_t i = 0; i < n; i++) {
        run r = expect_same_bits(format("algorithm.period=2 %s%s", before, settings[i]));
        cr_expect(!r.has_copies[0] && !r.has_copies[1], "%s", settings[i]);
    }
}

Test(pieces, quantized_overlapped_and_fragmented_rounds_give_those_bits_with_no_copy)
{
    static const char *const settings[] = {"allreduce compression.method=int8",
                                           "local_sgd algorithm.warmup=2 compression.method=bf16",
                                           "exact_diffusion compression.method=int8",
                                           "diloco algorithm.fragments=2",
                                           "diloco algorithm.overlap=2 algorithm.blend=0.3",
                                           "diloco algorithm.fragments=2 algorithm.overlap=1",
                                           "diloco algorithm.overlap=2 compression.method=topk"};
    expect_no_copy(settings, HS_COUNT(settings), "algorithm.name=");
}

/* At a density of 1 top-k takes no sample, and selects from the whole vector. */
Test(pieces, every_compressor_reads_scattered_tensors_to_the_same_bits)
{
    static const char *const methods[] = {
        "topk compression.density=1",
        "topk compression.scope=tensor compression.dense_below=400",
        "sign",
        "int8",
        "randomk",
        "qsgd",
        "gaussiank",
        "int4"};
    expect_no_copy(methods, HS_COUNT(methods), "algorithm.name=choco compression.method=");
}

static void declare_compressed(hearsay_plan *plan)
{
    plan->state[0] = (hearsay_state){"zero"};
    plan->exchange = HEARSAY_EXCHANGE_COMPRESSED;
}

static void compress_x(const hearsay_round *r)
{
    HEARSAY_MIX(r, {r->x, .b = 0.9F, .q = r->x});
    r->compress(r, r->x, r->state[0]);
}

static void add_to_x(const hearsay_round *r)
{
    r->add_neighbours(r, r->x, 0.5F);
}

Test(pieces, a_plug_in_may_write_x_twice_and_add_messages_to_it)
{
    static const hearsay_algorithm plugin = {HEARSAY_PLUGIN_VERSION, "sparse_gossip",
                                             .declare = declare_compressed, .send = compress_x,
                                             .merge = add_to_x};
    ok(hearsay_register_algorithm(&plugin));
    expect_same_bits("algorithm.name=sparse_gossip algorithm.period=2");
}

/* ---- NaN and Inf ---- */

typedef struct {
    size_t tensor;
    bool in_gradient;
    char message[HS_ERROR_BYTES];
} poisoning;

/* Rank 1 has an Inf, which must reach no tensor of rank 0. */
static void poison(hearsay_session *h, void *self)
{
    poisoning *p = self;
    model m;
    int rank = hearsay_rank(h);
    start_model(&m, h, true);
    compute_gradients(&m);
    if (rank == 1)
        set(&m, p->tensor, p->in_gradient, 8999, INFINITY);
    for (size_t t = TENSORS; t-- > 0;)
        ok(hearsay_gradient_ready(h, m.names[t]));
    REQUIRE(hearsay_after_backward(h) < 0 || hearsay_after_update(h, 0.1) < 0);
    if (rank == 1)
        hs_format(p->message, sizeof p->message, "%s", hearsay_last_error());
    FOR_ALL (t, i)
        REQUIRE(rank == 1 || isfinite(get(&m, t, p->in_gradient, i)));
    close_model(&m);
}

Test(pieces, an_inf_is_named_and_reaches_no_other_rank)
{
    static const char *const settings[] = {"allreduce", "allreduce compression.method=int8", "bmuf",
                                           "gossip compression.method=bf16", "choco"};
    for (size_t i = 0; i < 2 * HS_COUNT(settings); i++) {
        poisoning p = {i % 2 ? HALF : LONG, strstr(settings[i / 2], "allreduce") != NULL};
        simulate(format("algorithm.period=1 algorithm.name=%s", settings[i / 2]), 2, poison, &p);
        expect_text(p.message, format("tensor 't%zu' has an Inf at index 8999", p.tensor));
    }
}
