#include "tests/support/random_collective.h"

#include "base/memory.h"
#include "base/random.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Each purpose has a random sequence of its own. */
enum { SHAPE, COUNT, DATA, SPECIALS, INDICES, CUTS, WEIGHTS };

static const hearsay_operation OPERATIONS[] = {
    HEARSAY_ALLREDUCE, HEARSAY_REDUCE,  HEARSAY_BROADCAST,      HEARSAY_REDUCE_SCATTER,
    HEARSAY_ALLGATHER, HEARSAY_GATHER,  HEARSAY_SCATTER,        HEARSAY_ALLTOALL,
    HEARSAY_SEND,      HEARSAY_BARRIER, HEARSAY_NEIGHBOUR_MEAN, HEARSAY_SPARSE_ALLREDUCE};
enum { OPERATIONS_OF_MPI = 9 }; /* the first nine */

static const hearsay_type TYPES[] = {HEARSAY_FLOAT32, HEARSAY_FLOAT16, HEARSAY_BFLOAT16,
                                     HEARSAY_FLOAT64, HEARSAY_BYTES,   HEARSAY_INT32,
                                     HEARSAY_INT64};
enum { FLOAT_TYPES = 4 }; /* the first four */

/* Bit masks for each float type. `drawn` and `fixed` cover a 64-bit word of elements. */
static const struct {
    uint64_t drawn, fixed; /* allow any sign and mantissa, and eight exponents */
    uint64_t sign, infinity;
} FLOATS[] = {
    [HEARSAY_FLOAT32] = {0x83ffffff83ffffffU, 0x3c0000003c000000U, 0x80000000U, 0x7f800000U},
    [HEARSAY_FLOAT16] = {0x9fff9fff9fff9fffU, 0x2000200020002000U, 0x8000U, 0x7c00U},
    [HEARSAY_BFLOAT16] = {0x83ff83ff83ff83ffU, 0x3c003c003c003c00U, 0x8000U, 0x7f80U},
    [HEARSAY_FLOAT64] = {0x807fffffffffffffU, 0x3f80000000000000U, 0x8000000000000000U,
                         0x7ff0000000000000U},
};

void *zeroed_bytes(size_t bytes)
{
    void *room = calloc(bytes + 1, 1);
    if (!room)
        abort();
    return room;
}

size_t width_of(hearsay_type type)
{
    static const size_t widths[] = {
        [HEARSAY_BYTES] = 1, [HEARSAY_FLOAT16] = 2, [HEARSAY_BFLOAT16] = 2, [HEARSAY_FLOAT32] = 4,
        [HEARSAY_INT32] = 4, [HEARSAY_FLOAT64] = 8, [HEARSAY_INT64] = 8};
    return widths[type];
}

bool is_float(hearsay_type type)
{
    return type != HEARSAY_BYTES && type != HEARSAY_INT32 && type != HEARSAY_INT64;
}

typedef struct {
    uint64_t seed, counter;
} rng;

static rng rng_for(const collective_case *d, int purpose, int member)
{
    return (rng){hs_random(d->seed, (uint64_t)purpose * MAX_MEMBERS + (uint64_t)member)};
}

static size_t below(rng *r, size_t bound)
{
    return hs_random(r->seed, r->counter++) % bound;
}

static void draw_members(collective_case *d, rng *r, int size)
{
    bool is_pair = d->operation == HEARSAY_SEND;
    size_t wanted = is_pair ? 2 : below(r, 2) ? (size_t)size : 1 + below(r, (size_t)size);
    for (int rank = 0; rank < size; rank++)
        if (below(r, (size_t)(size - rank)) < wanted - (size_t)d->members)
            d->ranks[d->members++] = rank;
    d->root = (int)below(r, hs_max(1, (size_t)d->members));
}

/* Counts cluster around the sizes at which the transport changes its method. Such a boundary may
 * apply to the whole buffer or to each member's share. */
static size_t draw_count(const collective_case *d, rng *r, bool is_large)
{
    static const size_t edges[] = {4 << 10, 32 << 10, 64 << 10, 256 << 10};
    size_t unit = width_of(d->type) * d->row, members = (size_t)d->members;
    if (is_large)
        return ((2 << 20) + below(r, 3 << 20)) / unit;
    switch (below(r, 12)) {
    case 0:
        return 0;
    case 1:
        return 1;
    case 2:
        return below(r, members + 1);
    case 3:
    case 4:
    case 5:
        return below(r, 300);
    case 6:
        return below(r, 100000 / unit);
    default: {
        size_t edge = edges[below(r, HS_COUNT(edges))] / unit;
        edge *= below(r, 4) == 0 ? members : 1;
        return edge - 1 + below(r, 3);
    }
    }
}

static collective_case draw(uint64_t seed, hearsay_operation operation, size_t first_type, int size,
                            bool is_large)
{
    collective_case d = {seed,
                         operation == HEARSAY_SEND && size == 1 ? HEARSAY_ALLREDUCE : operation};
    rng r = rng_for(&d, SHAPE, 0);
    bool is_sparse = operation == HEARSAY_SPARSE_ALLREDUCE;
    size_t types = operation == HEARSAY_NEIGHBOUR_MEAN ? FLOAT_TYPES : HS_COUNT(TYPES) - first_type;
    d.type = TYPES[first_type + below(&r, types)];
    do
        d.reduction = (hearsay_reduction)below(&r, is_sparse ? 2 : 4);
    while (d.reduction == HEARSAY_MEAN && !is_float(d.type));
    draw_members(&d, &r, size);
    d.row = is_sparse ? (size_t[]){1, 3, 64, 257}[below(&r, 4)] : 1;
    d.row = is_sparse && is_large ? d.row + 16 : d.row;
    d.count = operation == HEARSAY_BARRIER ? 0 : draw_count(&d, &r, is_large);
    d.count = is_sparse && !is_large ? hs_min(d.count, 5000) : d.count;
    d.is_even = below(&r, 3) == 0 || operation == HEARSAY_REDUCE_SCATTER;
    d.has_special_values = below(&r, 3) == 0;
    return d;
}

collective_case draw_case(uint64_t seed, int number, int size, bool is_large)
{
    return draw(hs_random(hs_random(seed, (uint64_t)size), (uint64_t)number),
                OPERATIONS[(size_t)number % HS_COUNT(OPERATIONS)], 0, size, is_large);
}

collective_case draw_integer_case(uint64_t seed, int number, int size)
{
    return draw(hs_random(seed, (uint64_t)number), OPERATIONS[number % OPERATIONS_OF_MPI],
                FLOAT_TYPES, size, number < OPERATIONS_OF_MPI);
}

int member_of(const collective_case *d, int rank)
{
    for (int member = 0; member < d->members; member++)
        if (d->ranks[member] == rank)
            return member;
    return -1;
}

bool has_result(const collective_case *d, int member)
{
    if (d->operation == HEARSAY_GATHER || d->operation == HEARSAY_SEND)
        return (member == d->root) == (d->operation == HEARSAY_GATHER);
    return d->operation >= HEARSAY_REDUCE_SCATTER;
}

size_t given_count(const collective_case *d, int member)
{
    if (d->operation == HEARSAY_SCATTER || d->operation == HEARSAY_SEND)
        return member == d->root ? d->count : 0;
    if (d->operation <= HEARSAY_REDUCE_SCATTER || d->is_even)
        return d->count;
    rng r = rng_for(d, COUNT, member);
    size_t kind = below(&r, 4);
    return kind == 0 ? 0 : kind == 1 ? d->count : below(&r, d->count + 1);
}

/* All members have −0 in the same places, where a sum that began with 0 would lose its sign. */
static void add_special_values(const collective_case *d, int member, char *data, size_t count)
{
    uint64_t sign = FLOATS[d->type].sign, infinity = FLOATS[d->type].infinity;
    uint64_t specials[] = {infinity, sign | infinity, sign - 1, 1};
    size_t width = width_of(d->type);
    rng r = rng_for(d, SPECIALS, member);
    for (size_t i = 2; i < count; i += 37)
        memcpy(data + i * width, &sign, width);
    for (size_t i = below(&r, 20); i < count; i += 1 + below(&r, 200))
        memcpy(data + i * width, &specials[below(&r, HS_COUNT(specials))], width);
}

void *given_data(const collective_case *d, int member)
{
    size_t count = given_count(d, member) * d->row;
    size_t words = hs_divide_up(count * width_of(d->type), sizeof(uint64_t));
    uint64_t *data = zeroed_bytes(words * sizeof *data), seed = rng_for(d, DATA, member).seed;
    uint64_t drawn = is_float(d->type) ? FLOATS[d->type].drawn : UINT64_MAX;
    uint64_t fixed = is_float(d->type) ? FLOATS[d->type].fixed : 0;
    for (size_t i = 0; i < words; i++)
        data[i] = (hs_random(seed, i) & drawn) | fixed;
    if (d->has_special_values && is_float(d->type))
        add_special_values(d, member, (char *)data, count);
    return data;
}

/* Indices repeat often in some cases and seldom in others, and may need more than 32 bits. */
int64_t *given_indices(const collective_case *d, int member)
{
    rng shared = rng_for(d, INDICES, 0), r = rng_for(d, INDICES, member);
    size_t kinds = 1 + (size_t[]){d->count / 8, d->count, 20 * d->count}[below(&shared, 3)];
    size_t stride = below(&shared, 2) ? 1 : INT64_MAX / kinds, count = given_count(d, member);
    int64_t *indices = zeroed_bytes(count * sizeof *indices);
    for (size_t i = 0; i < count; i++)
        indices[i] = (int64_t)(below(&r, kinds) * stride);
    return indices;
}

size_t cut_at(const collective_case *d, int member, int to)
{
    size_t count = given_count(d, member), at = 0;
    if (d->is_even || to == d->members)
        return count * (size_t)to / (size_t)d->members;
    rng r = rng_for(d, CUTS, member);
    for (int i = 0; i < to; i++)
        if (below(&r, 4) > 0)
            at += below(&r, 1 + hs_min(count - at, 1 + 3 * count / (size_t)d->members));
    return at;
}

double weight_of(const collective_case *d, int member, int from)
{
    uint64_t seed = rng_for(d, WEIGHTS, member).seed;
    double weight = hs_random_uniform(seed, (uint64_t)from) * 1.5 - 0.25;
    return hs_random_uniform(seed + 1, (uint64_t)from) < 0.3 ? 0 : weight;
}

void print_outcome(const collective_case *d, const void *values, size_t count)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < count * width_of(d->type); i++)
        hash = (hash ^ ((const uint8_t *)values)[i]) * 0x100000001b3U + 1;
    printf("operation %d, type %d, reduction %d, %d members: %zu elements, %016" PRIx64 "\n",
           d->operation, d->type, d->reduction, d->members, count, hash);
}
