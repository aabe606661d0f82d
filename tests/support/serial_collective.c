#include "tests/support/serial_collective.h"

#include "base/floats.h"

#include <math.h>
#include <stdlib.h>

static double float_at(hearsay_type type, const void *values, size_t i)
{
    return type == HEARSAY_FLOAT64   ? ((const double *)values)[i]
           : type == HEARSAY_FLOAT32 ? ((const float *)values)[i]
                                     : hs_widen(((const uint16_t *)values)[i], type);
}

static int64_t integer_at(hearsay_type type, const void *values, size_t i)
{
    return type == HEARSAY_INT64   ? ((const int64_t *)values)[i]
           : type == HEARSAY_INT32 ? ((const int32_t *)values)[i]
                                   : ((const uint8_t *)values)[i];
}

/* One operation on floats that is done in double and then rounded gives the bits of float. */
static double rounded(hearsay_type type, double value)
{
    return type == HEARSAY_FLOAT64 ? value : (float)value;
}

/* Vectors to be reduced in this order. With weights, the reduction is a weighted sum. */
typedef struct {
    const void *const *vectors;
    size_t count;
    const double *weights;
} terms;

static double reduce_floats(const collective_case *d, terms t, size_t i)
{
    hearsay_reduction reduction = t.weights ? HEARSAY_SUM : d->reduction;
    double all = 0;
    for (size_t k = 0; k < t.count; k++) {
        double x = float_at(d->type, t.vectors[k], i);
        x = t.weights ? rounded(d->type, rounded(d->type, t.weights[k]) * x) : x;
        if (k == 0 || isnan(x))
            all = x;
        else if (reduction == HEARSAY_MIN || reduction == HEARSAY_MAX)
            all = (reduction == HEARSAY_MIN ? x < all : x > all) ? x : all;
        else
            all = rounded(d->type, all + x);
    }
    return reduction == HEARSAY_MEAN ? all / d->members : all;
}

static int64_t reduce_integers(const collective_case *d, terms t, size_t i)
{
    int64_t all = 0;
    for (size_t k = 0; k < t.count; k++) {
        int64_t x = integer_at(d->type, t.vectors[k], i);
        if (k == 0 || d->reduction == HEARSAY_SUM)
            all = (int64_t)((uint64_t)all + (uint64_t)x);
        else
            all = (d->reduction == HEARSAY_MIN ? x < all : x > all) ? x : all;
    }
    return all;
}

static void reduce(const collective_case *d, terms t, size_t first, size_t count, void *out)
{
    for (size_t i = 0; i < count; i++) {
        if (d->type == HEARSAY_FLOAT64)
            ((double *)out)[i] = reduce_floats(d, t, first + i);
        else if (d->type == HEARSAY_FLOAT32)
            ((float *)out)[i] = (float)reduce_floats(d, t, first + i);
        else if (is_float(d->type))
            ((uint16_t *)out)[i] = hs_narrow((float)reduce_floats(d, t, first + i), d->type);
        else if (d->type == HEARSAY_INT64)
            ((int64_t *)out)[i] = reduce_integers(d, t, first + i);
        else if (d->type == HEARSAY_INT32)
            ((uint32_t *)out)[i] = (uint32_t)reduce_integers(d, t, first + i);
        else
            ((uint8_t *)out)[i] = (uint8_t)reduce_integers(d, t, first + i);
    }
}

static outcome reduced(const collective_case *d, int member, void *const *data)
{
    const void *vectors[MAX_MEMBERS];
    double weights[MAX_MEMBERS];
    terms t = {vectors, 0, d->operation == HEARSAY_NEIGHBOUR_MEAN ? weights : NULL};
    for (int from = 0; from < d->members; from++) {
        vectors[t.count] = data[from];
        weights[t.count] = weight_of(d, member, from);
        t.count += !t.weights || weights[t.count] != 0;
    }
    bool is_cut = d->operation == HEARSAY_REDUCE_SCATTER;
    size_t first = is_cut ? cut_at(d, member, member) : 0;
    size_t count = is_cut ? cut_at(d, member, member + 1) - first : d->count;
    outcome o = {zeroed_bytes(count * width_of(d->type)), count};
    reduce(d, t, first, count, o.values);
    return o;
}

static outcome collected(const collective_case *d, int member, void *const *data)
{
    bool is_cut = d->operation == HEARSAY_SCATTER || d->operation == HEARSAY_ALLTOALL;
    size_t width = width_of(d->type);
    outcome o = {zeroed_bytes((size_t)d->members * d->count * width)};
    for (int from = 0; from < d->members; from++) {
        size_t first = is_cut ? cut_at(d, from, member) : 0;
        o.counts[from] = is_cut ? cut_at(d, from, member + 1) - first : given_count(d, from);
        memcpy((char *)o.values + o.count * width, (char *)data[from] + first * width,
               o.counts[from] * width);
        o.count += o.counts[from];
    }
    return o;
}

typedef struct {
    int64_t index;
    size_t order;
    const void *values;
} sparse_row;

static int by_index_and_order(const void *left, const void *right)
{
    const sparse_row *a = left, *b = right;
    return a->index != b->index ? (a->index > b->index ? 1 : -1) : a->order > b->order ? 1 : -1;
}

static outcome summed_by_index(const collective_case *d, void *const *data)
{
    size_t most = (size_t)d->members * d->count, bytes = d->row * width_of(d->type), total = 0;
    outcome o = {zeroed_bytes(most * bytes), .indices = zeroed_bytes(most * sizeof(int64_t))};
    sparse_row *rows = zeroed_bytes(most * sizeof *rows);
    const void **vectors = zeroed_bytes(most * sizeof *vectors);
    for (int from = 0; from < d->members; from++) {
        int64_t *indices = given_indices(d, from);
        o.counts[from] = given_count(d, from);
        for (size_t i = 0; i < o.counts[from]; i++, total++)
            rows[total] = (sparse_row){indices[i], total, (char *)data[from] + i * bytes};
        free(indices);
    }
    qsort(rows, total, sizeof *rows, by_index_and_order);
    for (size_t i = 0; i < total; o.count++) {
        terms t = {vectors};
        for (o.indices[o.count] = rows[i].index; i < total && rows[i].index == o.indices[o.count];)
            vectors[t.count++] = rows[i++].values;
        reduce(d, t, 0, d->row, (char *)o.values + o.count * bytes);
    }
    free(rows);
    free(vectors);
    return o;
}

static bool computes(const collective_case *d)
{
    return d->operation == HEARSAY_ALLREDUCE || d->operation == HEARSAY_REDUCE ||
           d->operation == HEARSAY_REDUCE_SCATTER || d->operation == HEARSAY_NEIGHBOUR_MEAN ||
           d->operation == HEARSAY_SPARSE_ALLREDUCE;
}

outcome serial_outcome(const collective_case *d, int member)
{
    if (d->operation == HEARSAY_BROADCAST)
        return (outcome){given_data(d, d->root), d->count};
    if (d->operation == HEARSAY_REDUCE ? member != d->root : !computes(d) && !has_result(d, member))
        return (outcome){given_data(d, member), given_count(d, member)};
    void *data[MAX_MEMBERS];
    for (int from = 0; from < d->members; from++)
        data[from] = given_data(d, from);
    outcome o = d->operation == HEARSAY_SPARSE_ALLREDUCE ? summed_by_index(d, data)
                : computes(d)                            ? reduced(d, member, data)
                                                         : collected(d, member, data);
    for (int from = 0; from < d->members; from++)
        free(data[from]);
    return o;
}

void free_outcome(outcome *o)
{
    free(o->values);
    free(o->indices);
}

size_t first_difference(const collective_case *d, const void *a, const void *b, size_t count)
{
    size_t width = width_of(d->type);
    if (memcmp(a, b, count * width) == 0)
        return count;
    for (size_t i = 0; i < count; i++)
        if (memcmp((const char *)a + i * width, (const char *)b + i * width, width) != 0 &&
            !(computes(d) && is_float(d->type) && isnan(float_at(d->type, a, i)) &&
              isnan(float_at(d->type, b, i))))
            return i;
    return count;
}
