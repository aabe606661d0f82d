#include "tests/support/random_collective.h"

#include "base/memory.h"
#include "base/random.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* What a number is drawn for. */
enum { SHAPE, COUNT, DATA, EXTRAS, INDICES, CUTS, WEIGHTS };

static const hearsay_operation OPERATIONS[] = {
    HEARSAY_ALLREDUCE, HEARSAY_REDUCE,  HEARSAY_BROADCAST,      HEARSAY_REDUCE_SCATTER,
    HEARSAY_ALLGATHER, HEARSAY_GATHER,  HEARSAY_SCATTER,        HEARSAY_ALLTOALL,
    HEARSAY_SEND,      HEARSAY_BARRIER, HEARSAY_NEIGHBOUR_MEAN, HEARSAY_SPARSE_ALLREDUCE};
enum { OPERATIONS_OF_MPI = 9 }; /* the first ones */

static const hearsay_type TYPES[] = {HEARSAY_FLOAT32, HEARSAY_FLOAT16, HEARSAY_BFLOAT16,
                                     HEARSAY_FLOAT64, HEARSAY_BYTES,   HEARSAY_INT32,
                                     HEARSAY_INT64};
enum { REAL_TYPES = 4 }; /* likewise */

/* For each real type, a 64-bit word's worth of elements. */
static const struct {
    uint64_t drawn, fixed; /* leave any sign and mantissa, and eight exponents */
    uint64_t sign, infinity;
} REALS[] = {
    [HEARSAY_FLOAT32] = {0x83ffffff83ffffffU, 0x3c0000003c000000U, 0x80000000U, 0x7f800000U},
    [HEARSAY_FLOAT16] = {0x9fff9fff9fff9fffU, 0x2000200020002000U, 0x8000U, 0x7c00U},
    [HEARSAY_BFLOAT16] = {0x83ff83ff83ff83ffU, 0x3c003c003c003c00U, 0x8000U, 0x7f80U},
    [HEARSAY_FLOAT64] = {0x807fffffffffffffU, 0x3f80000000000000U, 0x8000000000000000U,
                         0x7ff0000000000000U},
};

void *room_for(size_t bytes)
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

bool is_real(hearsay_type type)
{
    return type != HEARSAY_BYTES && type != HEARSAY_INT32 && type != HEARSAY_INT64;
}

typedef struct {
    uint64_t seed, counter;
} dice;

static dice dice_for(const drill *d, int purpose, int member)
{
    return (dice){hs_random(d->seed, (uint64_t)purpose * MOST_MEMBERS + (uint64_t)member)};
}

static size_t below(dice *r, size_t bound)
{
    return hs_random(r->seed, r->counter++) % bound;
}

static void draw_members(drill *d, dice *r, int size)
{
    bool is_pair = d->operation == HEARSAY_SEND;
    size_t wanted = is_pair ? 2 : below(r, 2) ? (size_t)size : 1 + below(r, (size_t)size);
    for (int rank = 0; rank < size; rank++)
        if (below(r, (size_t)(size - rank)) < wanted - (size_t)d->members)
            d->ranks[d->members++] = rank;
    d->root = (int)below(r, hs_max(1, (size_t)d->members));
}

/* An edge may lie in the whole or in each member's share. */
static size_t draw_count(const drill *d, dice *r, bool is_large)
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

static drill draw(uint64_t seed, hearsay_operation operation, size_t first_type, int size,
                  bool is_large)
{
    drill d = {seed, operation == HEARSAY_SEND && size == 1 ? HEARSAY_ALLREDUCE : operation};
    dice r = dice_for(&d, SHAPE, 0);
    bool is_sparse = operation == HEARSAY_SPARSE_ALLREDUCE;
    size_t types = operation == HEARSAY_NEIGHBOUR_MEAN ? REAL_TYPES : HS_COUNT(TYPES) - first_type;
    d.type = TYPES[first_type + below(&r, types)];
    do
        d.reduction = (hearsay_reduction)below(&r, is_sparse ? 2 : 4);
    while (d.reduction == HEARSAY_MEAN && !is_real(d.type));
    draw_members(&d, &r, size);
    d.row = is_sparse ? (size_t[]){1, 3, 64, 257}[below(&r, 4)] : 1;
    d.row = is_sparse && is_large ? d.row + 16 : d.row;
    d.count = operation == HEARSAY_BARRIER ? 0 : draw_count(&d, &r, is_large);
    d.count = is_sparse && !is_large ? hs_min(d.count, 5000) : d.count;
    d.is_even = below(&r, 3) == 0 || operation == HEARSAY_REDUCE_SCATTER;
    d.has_extras = below(&r, 3) == 0;
    return d;
}

drill draw_drill(uint64_t seed, int number, int size, bool is_large)
{
    return draw(hs_random(hs_random(seed, (uint64_t)size), (uint64_t)number),
                OPERATIONS[(size_t)number % HS_COUNT(OPERATIONS)], 0, size, is_large);
}

drill draw_integer_drill(uint64_t seed, int number, int size)
{
    return draw(hs_random(seed, (uint64_t)number), OPERATIONS[number % OPERATIONS_OF_MPI],
                REAL_TYPES, size, number < OPERATIONS_OF_MPI);
}

int member_of(const drill *d, int rank)
{
    for (int member = 0; member < d->members; member++)
        if (d->ranks[member] == rank)
            return member;
    return -1;
}

bool has_result(const drill *d, int member)
{
    if (d->operation == HEARSAY_GATHER || d->operation == HEARSAY_SEND)
        return (member == d->root) == (d->operation == HEARSAY_GATHER);
    return d->operation >= HEARSAY_REDUCE_SCATTER;
}

size_t given_count(const drill *d, int member)
{
    if (d->operation == HEARSAY_SCATTER || d->operation == HEARSAY_SEND)
        return member == d->root ? d->count : 0;
    if (d->operation <= HEARSAY_REDUCE_SCATTER || d->is_even)
        return d->count;
    dice r = dice_for(d, COUNT, member);
    size_t kind = below(&r, 4);
    return kind == 0 ? 0 : kind == 1 ? d->count : below(&r, d->count + 1);
}

/* All members have −0 in the same places, where a sum that began with 0 would lose its sign. */
static void add_extras(const drill *d, int member, char *data, size_t count)
{
    uint64_t sign = REALS[d->type].sign, infinity = REALS[d->type].infinity;
    uint64_t extras[] = {infinity, sign | infinity, sign - 1, 1};
    size_t width = width_of(d->type);
    dice r = dice_for(d, EXTRAS, member);
    for (size_t i = 2; i < count; i += 37)
        memcpy(data + i * width, &sign, width);
    for (size_t i = below(&r, 20); i < count; i += 1 + below(&r, 200))
        memcpy(data + i * width, &extras[below(&r, HS_COUNT(extras))], width);
}

void *given_data(const drill *d, int member)
{
    size_t count = given_count(d, member) * d->row;
    size_t words = hs_divide_up(count * width_of(d->type), sizeof(uint64_t));
    uint64_t *data = room_for(words * sizeof *data), seed = dice_for(d, DATA, member).seed;
    uint64_t drawn = is_real(d->type) ? REALS[d->type].drawn : UINT64_MAX;
    uint64_t fixed = is_real(d->type) ? REALS[d->type].fixed : 0;
    for (size_t i = 0; i < words; i++)
        data[i] = (hs_random(seed, i) & drawn) | fixed;
    if (d->has_extras && is_real(d->type))
        add_extras(d, member, (char *)data, count);
    return data;
}

/* They repeat often or seldom, and may need more than 32 bits. */
int64_t *given_indices(const drill *d, int member)
{
    dice shared = dice_for(d, INDICES, 0), r = dice_for(d, INDICES, member);
    size_t kinds = 1 + (size_t[]){d->count / 8, d->count, 20 * d->count}[below(&shared, 3)];
    size_t stride = below(&shared, 2) ? 1 : INT64_MAX / kinds, count = given_count(d, member);
    int64_t *indices = room_for(count * sizeof *indices);
    for (size_t i = 0; i < count; i++)
        indices[i] = (int64_t)(below(&r, kinds) * stride);
    return indices;
}

size_t cut_at(const drill *d, int member, int to)
{
    size_t count = given_count(d, member), at = 0;
    if (d->is_even || to == d->members)
        return count * (size_t)to / (size_t)d->members;
    dice r = dice_for(d, CUTS, member);
    for (int i = 0; i < to; i++)
        if (below(&r, 4) > 0)
            at += below(&r, 1 + hs_min(count - at, 1 + 3 * count / (size_t)d->members));
    return at;
}

double weight_of(const drill *d, int member, int from)
{
    uint64_t seed = dice_for(d, WEIGHTS, member).seed;
    double weight = hs_random_uniform(seed, (uint64_t)from) * 1.5 - 0.25;
    return hs_random_uniform(seed + 1, (uint64_t)from) < 0.3 ? 0 : weight;
}

void print_outcome(const drill *d, const void *values, size_t count)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < count * width_of(d->type); i++)
        hash = (hash ^ ((const uint8_t *)values)[i]) * 0x100000001b3U + 1;
    printf("operation %d, type %d, reduction %d, %d members: %zu elements, %016" PRIx64 "\n",
           d->operation, d->type, d->reduction, d->members, count, hash);
}
