#include "tests/gpu/scattered_model.h"

#include "base/floats.h"
#include "base/memory.h"
#include "runtime/model/tensor.h"
#include "tests/support/rank.h"

#include <cuda_runtime_api.h>
#include <math.h>
#include <stdlib.h>

static const hearsay_tensor TENSORS[] = {
    {"conv", .count = 120, .shape = {3, 4, 2, 5}},
    {"mask", .count = 35, .kind = HEARSAY_CONSTANT, .shape = {5, 7}},
    {"mastered", .count = 153, HEARSAY_BFLOAT16, .shape = {17, 9}, .flags = HEARSAY_FLOAT32_GRAD},
    {"shapeless", .count = 33, HEARSAY_FLOAT16, .flags = HEARSAY_FLOAT32_GRAD},
    {"empty"},
    {"counters", .count = 6, HEARSAY_INT64, HEARSAY_BUFFER, {2, 3}},
    {"narrow", .count = 96, HEARSAY_BFLOAT16, .shape = {8, 1, 3, 4}},
    {"variance", .count = 12, .kind = HEARSAY_STATISTIC, .shape = {4, 3}},
    {"flags", .count = 15, HEARSAY_BOOL, HEARSAY_CONSTANT, {3, 5}},
    {"table", .count = 14, HEARSAY_INT16, HEARSAY_CONSTANT, {7, 2}},
    {"moment", .count = 20, .kind = HEARSAY_STATE, .shape = {4, 5}}};

enum {
    COUNT = HS_COUNT(TENSORS),
    MASK = 1,
    MASTERED = 2,
    COUNTERS = 5,
    MOST_BYTES = 1024,
    POISON = 0xff
};

/* One array's memory. `given` is `image` itself, or its copy on the GPU. */
typedef struct block {
    char *given;
    size_t bytes;
    struct block *older;
    char image[];
} block;

typedef struct {
    hearsay_tensor given;
    size_t strides[HEARSAY_MAX_DIMENSIONS];
    block *blocks[HS_ARRAYS];
    _Alignas(8) char values[HS_ARRAYS][MOST_BYTES]; /* in logical order */
} tensor;

typedef struct {
    hearsay_session *h;
    scattered_options options;
    uint64_t rank, draws, hash;
    block *newest;
    tensor tensors[COUNT];
} model;

/* ---- Memory ---- */

static void synchronise(block *b, bool uploads)
{
    if (b->given == b->image)
        return;
    REQUIRE(cudaMemcpyAsync(uploads ? b->given : b->image, uploads ? b->image : b->given, b->bytes,
                            cudaMemcpyDefault, NULL) == cudaSuccess);
    REQUIRE(cudaStreamSynchronize(NULL) == cudaSuccess);
}

static void poison(block *b)
{
    memset(b->image, POISON, b->bytes);
    synchronise(b, true);
}

static void require_poison(const block *b)
{
    for (size_t i = 0; i < b->bytes; i++)
        REQUIRE((unsigned char)b->image[i] == POISON);
}

static size_t width_of(const tensor *t, hs_array_id id)
{
    bool is_float32 = id == HS_MASTER || (id == HS_GRAD && t->given.flags & HEARSAY_FLOAT32_GRAD);
    return is_float32 ? sizeof(float) : hs_element_bytes(t->given.type);
}

static size_t offset_of(const tensor *t, size_t index)
{
    const size_t *shape = t->given.shape;
    size_t offset = shape[0] ? 0 : index * t->strides[0];
    for (int i = hs_shape_dimensions(shape); i-- > 0; index /= shape[i])
        offset += index % shape[i] * t->strides[i];
    return offset;
}

static size_t draw(model *m, size_t limit)
{
    return hs_random(m->options.layouts * 100 + m->rank, m->draws++) % limit;
}

static void choose_strides(model *m, tensor *t)
{
    bool is_plain = m->options.layouts == 0 || draw(m, 4) == 0;
    size_t dimensions = hs_max(1, (size_t)hs_shape_dimensions(t->given.shape)), stride = 1;
    memset(t->strides, 0, sizeof t->strides);
    for (size_t left = dimensions; left > 0;) {
        size_t i = is_plain ? left - 1 : draw(m, dimensions);
        if (t->strides[i] > 0)
            continue;
        t->strides[i] = stride + (!is_plain && draw(m, 3) == 0);
        stride = t->strides[i] * t->given.shape[i];
        left--;
    }
    t->given.strides = m->options.layouts ? t->strides : NULL;
}

/* The first tensor is always on the GPU, so that the others may move there. */
static void replace_block(model *m, tensor *t, hs_array_id id, bool exists)
{
    if (t->blocks[id])
        poison(t->blocks[id]);
    block *b = NULL;
    if (exists && t->given.count > 0) {
        size_t bytes = (offset_of(t, t->given.count - 1) + 1) * width_of(t, id);
        REQUIRE(b = malloc(sizeof *b + bytes));
        *b = (block){b->image, bytes, m->newest};
        m->newest = b;
        bool stays = t == m->tensors || t->given.kind == HEARSAY_STATISTIC;
        if (m->options.on_gpu && (stays || draw(m, 4) > 0))
            REQUIRE(cudaMalloc((void **)&b->given, bytes) == cudaSuccess);
        poison(b);
    }
    t->blocks[id] = b;
    void *given = b ? b->given : NULL;
    if (id == HS_MASTER)
        t->given.master = given;
    else
        *(id == HS_DATA ? &t->given.data : &t->given.grad) = given;
}

static void store(tensor *t, hs_array_id id)
{
    block *b = t->blocks[id];
    if (!b)
        return;
    for (size_t i = 0, width = width_of(t, id); i < t->given.count; i++)
        memcpy(b->image + offset_of(t, i) * width, t->values[id] + i * width, width);
    synchronise(b, true);
}

/* Takes each entry out of the image, to see that only poison is left, and puts it back. */
static void load(tensor *t, hs_array_id id)
{
    block *b = t->blocks[id];
    if (!b)
        return;
    synchronise(b, false);
    for (size_t i = 0, width = width_of(t, id); i < t->given.count; i++) {
        memcpy(t->values[id] + i * width, b->image + offset_of(t, i) * width, width);
        memset(b->image + offset_of(t, i) * width, POISON, width);
    }
    require_poison(b);
    store(t, id);
}

static void store_all(model *m)
{
    for (tensor *t = m->tensors; t < m->tensors + COUNT; t++)
        for (hs_array_id id = 0; id < HS_ARRAYS; id++)
            store(t, id);
}

/* Gradients are left out of the hash unless asked for, since they may not exist. */
static void load_all(model *m, bool with_gradients)
{
    for (tensor *t = m->tensors; t < m->tensors + COUNT; t++) {
        for (hs_array_id id = 0; id < HS_ARRAYS; id++) {
            load(t, id);
            if (id != HS_GRAD || with_gradients)
                m->hash = hash_bytes(m->hash, t->values[id], t->given.count * width_of(t, id));
        }
    }
}

static void place(model *m, tensor *t)
{
    choose_strides(m, t);
    replace_block(m, t, HS_DATA, true);
    replace_block(m, t, HS_MASTER, t == &m->tensors[MASTERED]);
    replace_block(m, t, HS_GRAD, t->given.kind == HEARSAY_PARAMETER && !m->options.moves);
}

static void move_all(model *m)
{
    for (tensor *t = m->tensors; m->options.moves && t < m->tensors + COUNT; t++) {
        place(m, t);
        ok(hearsay_move_tensor(m->h, &t->given));
    }
    store_all(m);
}

/* ---- Values ---- */

static float get(const tensor *t, hs_array_id id, size_t i)
{
    if (width_of(t, id) == sizeof(float))
        return ((const float *)t->values[id])[i];
    return hs_widen(((const uint16_t *)t->values[id])[i], t->given.type);
}

static void set(tensor *t, hs_array_id id, size_t i, float value)
{
    if (width_of(t, id) == sizeof(float))
        ((float *)t->values[id])[i] = value;
    else
        ((uint16_t *)t->values[id])[i] = hs_narrow(value, t->given.type);
}

static float weight(const tensor *t, size_t i)
{
    return get(t, t->given.master ? HS_MASTER : HS_DATA, i);
}

static void set_weight(tensor *t, size_t i, float value)
{
    set(t, HS_DATA, i, value);
    if (t->given.master)
        set(t, HS_MASTER, i, value);
}

static bool is_unmixed(const tensor *t)
{
    return t->given.kind == HEARSAY_CONSTANT || t->given.kind == HEARSAY_BUFFER;
}

static void initialise(size_t index, uint64_t rank, tensor *t)
{
    uint64_t seed = 50 * rank + index;
    for (size_t i = 0; is_unmixed(t) && i < t->given.count * width_of(t, HS_DATA); i++)
        t->values[HS_DATA][i] = (char)hs_random(seed, i);
    for (size_t i = 0; !is_unmixed(t) && i < t->given.count; i++)
        set_weight(t, i, hs_random_signed(seed, i));
    if (index == MASK)
        set(t, HS_DATA, 3, -INFINITY);
}

/* Every constant and buffer has rank 0's first bits, with `counted` added to each counter. */
static void require_unmixed(const model *m, uint64_t counted)
{
    for (size_t i = 0; i < COUNT; i++) {
        tensor expected = m->tensors[i];
        initialise(i, 0, &expected);
        for (size_t j = 0; i == COUNTERS && j < expected.given.count; j++)
            ((uint64_t *)expected.values[HS_DATA])[j] += counted;
        REQUIRE(!is_unmixed(&expected) ||
                memcmp(expected.values, m->tensors[i].values, MOST_BYTES) == 0);
    }
}

/* ---- Training ---- */

/* Each gradient moves while those behind it may be on their way. */
static void backward(model *m)
{
    for (size_t index = COUNT; index-- > 0;) {
        tensor *t = &m->tensors[index];
        if (t->given.kind != HEARSAY_PARAMETER)
            continue;
        for (size_t i = 0; i < t->given.count; i++)
            set(t, HS_GRAD, i, weight(t, i) - hs_random_signed(1000 + m->rank, index * 1000 + i));
        if (m->options.moves) {
            replace_block(m, t, HS_GRAD, true);
            ok(hearsay_move_tensor(m->h, &t->given));
        }
        store(t, HS_GRAD);
        if (m->options.marks)
            ok(hearsay_gradient_ready(m->h, t->given.name));
        if (m->options.compute)
            m->options.compute(m->h, 1e-4);
    }
    ok(hearsay_after_backward(m->h));
    load_all(m, true);
}

static void update(model *m)
{
    for (tensor *t = m->tensors; t < m->tensors + COUNT; t++) {
        for (size_t i = 0; i < t->given.count; i++) {
            if (t->given.kind == HEARSAY_PARAMETER)
                set_weight(t, i, weight(t, i) - 0.1F * get(t, HS_GRAD, i));
            else if (t->given.kind == HEARSAY_BUFFER)
                ((uint64_t *)t->values[HS_DATA])[i] += m->rank + 1;
            else if (!is_unmixed(t))
                set_weight(t, i, 0.5F * weight(t, i) + (float)m->rank);
        }
    }
    move_all(m);
    ok(hearsay_after_update(m->h, 0.1));
    load_all(m, false);
}

static void evaluate(model *m)
{
    ok(hearsay_begin_evaluation(m->h));
    load_all(m, false);
    require_unmixed(m, (m->rank + 1) * (uint64_t)hearsay_steps_done(m->h));
    move_all(m);
    ok(hearsay_end_evaluation(m->h));
    load_all(m, false);
}

static void add_tensors(model *m)
{
    for (size_t i = 0; i < COUNT; i++) {
        tensor *t = &m->tensors[i];
        t->given = TENSORS[i];
        if (m->options.moves)
            t->given.flags |=
                HEARSAY_MOVABLE | (t->given.kind == HEARSAY_PARAMETER ? HEARSAY_LATE_GRAD : 0);
        place(m, t);
        initialise(i, m->rank, t);
        ok(hearsay_add_tensor(m->h, &t->given));
    }
    ok(hearsay_add_tensor(m->h, &(hearsay_tensor){"head", .tied_to = "mastered"}));
    store_all(m);
}

static void free_blocks(model *m)
{
    for (tensor *t = m->tensors; t < m->tensors + COUNT; t++)
        for (hs_array_id id = 0; id < HS_ARRAYS; id++)
            replace_block(m, t, id, false);
    for (block *b = m->newest, *older; b; b = older) {
        older = b->older;
        synchronise(b, false);
        require_poison(b);
        REQUIRE(b->given == b->image || cudaFree(b->given) == cudaSuccess);
        free(b);
    }
}

uint64_t train_scattered_model(hearsay_session *h, scattered_options options)
{
    model *m = calloc(1, sizeof *m);
    REQUIRE(m);
    m->h = h;
    m->options = options;
    m->rank = (uint64_t)hearsay_rank(h);
    add_tensors(m);
    ok(hearsay_start(h));
    load_all(m, false);
    require_unmixed(m, (m->rank + 1) * (uint64_t)hearsay_steps_done(h));
    int steps = hearsay_rank(h) < options.short_ranks ? options.steps / 2 : options.steps;
    for (int64_t step = hearsay_steps_done(h) + 1; step <= steps; step++) {
        move_all(m);
        backward(m);
        update(m);
        if (step % 3 == 0)
            evaluate(m);
    }
    ok(hearsay_finish(h));
    load_all(m, false);
    require_unmixed(m, (uint64_t)(options.short_ranks + 1) * (uint64_t)options.steps);
    close_session(h);
    free_blocks(m);
    uint64_t hash = m->hash;
    free(m);
    return hash;
}

/* Real ranks have a progress thread, which flattens gradients while others move. */
RANK_PROGRAM(layouts_and_moves_change_no_bit_on_either_device)
{
    static const char *const rules[] = {"allreduce", "diloco algorithm.overlap=1", "choco"};
    for (size_t i = 0; i < HS_COUNT(rules); i++) {
        const scattered_options plans[] = {
            {0}, {1 + i, true, .marks = true}, {11 + i, i < 2, true, true}};
        uint64_t hashes[HS_COUNT(plans)];
        for (size_t j = 0; j < HS_COUNT(plans); j++) {
            scattered_options plan = plans[j];
            plan.steps = 4;
            plan.short_ranks = 1;
            hashes[j] = train_scattered_model(
                open_session("run.log=quiet algorithm.period=2 algorithm.name=%s", rules[i]), plan);
            if (hashes[j] != hashes[0])
                rank_fails("%s gives other bits with plan %zu", rules[i], j);
        }
    }
}
