#include "runtime/collectives/reduce_ops.h"

#include "base/floats.h"
#include "base/memory.h"
#include "cpu/cpu.h"

const hs_datatype hs_datatypes[] = {
    [HEARSAY_FLOAT32] = {"float32", 4, true}, [HEARSAY_FLOAT16] = {"fp16", 2, true},
    [HEARSAY_BFLOAT16] = {"bf16", 2, true},   [HEARSAY_BYTES] = {"bytes", 1},
    [HEARSAY_FLOAT64] = {"float64", 8, true}, [HEARSAY_INT32] = {"int32", 4},
    [HEARSAY_INT64] = {"int64", 8},
};

const char *const hs_reduction_names[] = {"sum", "mean", "min", "max"};

/* Elements whose running result stays in the nearest cache. */
enum { BLOCK = 512 };

/* Defines a fold of one block of `number`s, which are added as `wrapping`. */
// NOLINTBEGIN(bugprone-macro-parentheses): types
#define DEFINE_FOLD(name, number, wrapping)                                                        \
    static void name(const hs_reduce_op *f, void *running, const void *part, int index,            \
                     size_t count)                                                                 \
    {                                                                                              \
        number *restrict a = running;                                                              \
        const number *restrict b = part;                                                           \
        if (f->weights) {                                                                          \
            number weight = (number)f->weights[index];                                             \
            for (size_t i = 0; i < count; i++)                                                     \
                a[i] = index == 0 ? weight * b[i] : a[i] + weight * b[i];                          \
        } else if (index == 0) {                                                                   \
            memcpy(a, b, count * sizeof *a);                                                       \
        } else if (f->reduction == HEARSAY_MIN) {                                                  \
            for (size_t i = 0; i < count; i++)                                                     \
                a[i] = b[i] < a[i] || b[i] != b[i] ? b[i] : a[i];                                  \
        } else if (f->reduction == HEARSAY_MAX) {                                                  \
            for (size_t i = 0; i < count; i++)                                                     \
                a[i] = b[i] > a[i] || b[i] != b[i] ? b[i] : a[i];                                  \
        } else {                                                                                   \
            for (size_t i = 0; i < count; i++)                                                     \
                a[i] = (number)((wrapping)a[i] + (wrapping)b[i]);                                  \
        }                                                                                          \
    }
// NOLINTEND(bugprone-macro-parentheses)

DEFINE_FOLD(add_floats, float, float)
DEFINE_FOLD(add_doubles, double, double)
DEFINE_FOLD(add_bytes, uint8_t, uint8_t)
DEFINE_FOLD(add_int32s, int32_t, uint32_t)
DEFINE_FOLD(add_int64s, int64_t, uint64_t)

typedef union {
    float floats[BLOCK];
    double doubles[BLOCK];
    int64_t integers[BLOCK];
} block;

static void fold_block(const hs_reduce_op *f, hs_reduce_args all, size_t first, size_t count)
{
    static void (*const adders[])(const hs_reduce_op *, void *, const void *, int, size_t) = {
        [HEARSAY_FLOAT32] = add_floats,  [HEARSAY_FLOAT16] = add_floats,
        [HEARSAY_BFLOAT16] = add_floats, [HEARSAY_BYTES] = add_bytes,
        [HEARSAY_FLOAT64] = add_doubles, [HEARSAY_INT32] = add_int32s,
        [HEARSAY_INT64] = add_int64s};
    hs_device *cpu = hs_cpu_fastest();
    size_t width = hs_datatypes[f->type].width;
    block running, widened;
    for (int i = 0; i < all.n; i++) {
        char *part = (char *)all.parts[i] + first * width;
        if (width == 2)
            cpu->flatten(cpu, widened.floats, count, &(hs_segment){part, 0, count, f->type}, 1);
        adders[f->type](f, &running, width == 2 ? (char *)&widened : part, i, count);
    }
    bool divides = f->reduction == HEARSAY_MEAN && all.ranks > 1;
    for (size_t i = 0; divides && f->type == HEARSAY_FLOAT64 && i < count; i++)
        running.doubles[i] /= all.ranks;
    for (size_t i = 0; divides && f->type != HEARSAY_FLOAT64 && i < count; i++)
        running.floats[i] /= (float)all.ranks;
    char *out = (char *)all.out + first * width;
    if (width == 2)
        cpu->unflatten(cpu, running.floats, count, &(hs_segment){out, 0, count, f->type}, 1);
    else
        memcpy(out, &running, count * width);
}

void hs_reduce_op_apply(const void *reduce_context, hs_reduce_args all)
{
    const hs_reduce_op *f = reduce_context;
    float divisor = f->reduction == HEARSAY_MEAN && all.ranks > 0 ? (float)all.ranks : 1;
    if (all.n <= 0)
        memset(all.out, 0, all.count * hs_datatypes[f->type].width);
    else if (f->type == HEARSAY_FLOAT32 && f->reduction <= HEARSAY_MEAN && !f->weights)
        hs_cpu_sum(all.out, (const float *const *)all.parts, all.n, divisor, all.count);
    else
        for (size_t first = 0; first < all.count; first += BLOCK)
            fold_block(f, all, first, hs_min(BLOCK, all.count - first));
}
