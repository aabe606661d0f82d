#include "runtime/collectives/reduce_ops.h"

#include "base/memory.h"
#include "cpu/cpu.h"

#include <string.h>

const hs_datatype hs_datatypes[] = {
    [HEARSAY_FLOAT32] = {"float32", 4, true}, [HEARSAY_FLOAT16] = {"fp16", 2, true},
    [HEARSAY_BFLOAT16] = {"bf16", 2, true},   [HEARSAY_BYTES] = {"bytes", 1},
    [HEARSAY_FLOAT64] = {"float64", 8, true}, [HEARSAY_INT32] = {"int32", 4},
    [HEARSAY_INT64] = {"int64", 8},
};

const char *const hs_reduction_names[] = {"sum", "mean", "min", "max"};

/* Elements reduced at a time, so that their running result stays in the L1 cache. */
enum { BLOCK = 512 };

/* Defines a function that reduces part `index` into one block of `number`s. Sums are made in the
 * type `wrapping`, because signed overflow is undefined. */
// NOLINTBEGIN(bugprone-macro-parentheses): types
#define DEFINE_REDUCER(name, number, wrapping)                                                     \
    static void name(const hs_reduce_op *op, void *running, const void *part, int index,           \
                     size_t count)                                                                 \
    {                                                                                              \
        number *restrict a = running;                                                              \
        const number *restrict b = part;                                                           \
        if (op->weights) {                                                                         \
            number weight = (number)op->weights[index];                                            \
            for (size_t i = 0; i < count; i++)                                                     \
                a[i] = index == 0 ? weight * b[i] : a[i] + weight * b[i];                          \
        } else if (index == 0) {                                                                   \
            memcpy(a, b, count * sizeof *a);                                                       \
        } else if (op->reduction == HEARSAY_MIN) {                                                 \
            for (size_t i = 0; i < count; i++)                                                     \
                a[i] = b[i] < a[i] || b[i] != b[i] ? b[i] : a[i];                                  \
        } else if (op->reduction == HEARSAY_MAX) {                                                 \
            for (size_t i = 0; i < count; i++)                                                     \
                a[i] = b[i] > a[i] || b[i] != b[i] ? b[i] : a[i];                                  \
        } else {                                                                                   \
            for (size_t i = 0; i < count; i++)                                                     \
                a[i] = (number)((wrapping)a[i] + (wrapping)b[i]);                                  \
        }                                                                                          \
    }
// NOLINTEND(bugprone-macro-parentheses)

DEFINE_REDUCER(reduce_floats, float, float)
DEFINE_REDUCER(reduce_doubles, double, double)
DEFINE_REDUCER(reduce_bytes, uint8_t, uint8_t)
DEFINE_REDUCER(reduce_int32s, int32_t, uint32_t)
DEFINE_REDUCER(reduce_int64s, int64_t, uint64_t)

typedef union {
    float floats[BLOCK];
    double doubles[BLOCK];
    int64_t integers[BLOCK];
} block;

static void reduce_block(const hs_reduce_op *op, hs_reduce_args args, size_t first, size_t count)
{
    static void (*const reducers[])(const hs_reduce_op *, void *, const void *, int, size_t) = {
        [HEARSAY_FLOAT32] = reduce_floats,  [HEARSAY_FLOAT16] = reduce_floats,
        [HEARSAY_BFLOAT16] = reduce_floats, [HEARSAY_BYTES] = reduce_bytes,
        [HEARSAY_FLOAT64] = reduce_doubles, [HEARSAY_INT32] = reduce_int32s,
        [HEARSAY_INT64] = reduce_int64s};
    hs_device *cpu = hs_cpu_fastest();
    size_t width = hs_datatypes[op->type].width;
    block running, widened;
    for (int i = 0; i < args.n; i++) {
        char *part = (char *)args.parts[i] + first * width;
        if (width == 2)
            cpu->flatten(cpu, widened.floats, (hs_range){0, count},
                         &(hs_segment){part, 0, count, op->type}, 1);
        reducers[op->type](op, &running, width == 2 ? (char *)&widened : part, i, count);
    }
    bool divides = op->reduction == HEARSAY_MEAN && args.ranks > 1;
    for (size_t i = 0; divides && op->type == HEARSAY_FLOAT64 && i < count; i++)
        running.doubles[i] /= args.ranks;
    for (size_t i = 0; divides && op->type != HEARSAY_FLOAT64 && i < count; i++)
        running.floats[i] /= (float)args.ranks;
    char *out = (char *)args.out + first * width;
    if (width == 2)
        cpu->unflatten(cpu, running.floats, (hs_range){0, count},
                       &(hs_segment){out, 0, count, op->type}, 1);
    else
        memcpy(out, &running, count * width);
}

void hs_reduce_op_apply(const void *reduce_context, hs_reduce_args args)
{
    const hs_reduce_op *op = reduce_context;
    float divisor = op->reduction == HEARSAY_MEAN && args.ranks > 0 ? (float)args.ranks : 1;
    if (args.n <= 0)
        memset(args.out, 0, args.count * hs_datatypes[op->type].width);
    else if (op->type == HEARSAY_FLOAT32 && op->reduction <= HEARSAY_MEAN && !op->weights)
        hs_cpu_sum(args.out, (const float *const *)args.parts, args.n, divisor, args.count);
    else
        for (size_t first = 0; first < args.count; first += BLOCK)
            reduce_block(op, args, first, hs_min(BLOCK, args.count - first));
}
