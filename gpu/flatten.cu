/* Flatten and unflatten on the GPU: copies between the user's tensors and a flat float32 vector.
 * Threads divide up the flat vector, not the table of segments, so one launch spreads the work
 * evenly whatever the tensors' sizes are. */
#include "gpu/threads.cuh"

/* A thread handles ITEMS quads, which share the cost of its first search in the table. */
enum { ITEMS = 8, STRIDE = (int)THREADS * QUAD };

struct alignas(8) half_quad {
    uint16_t at[QUAD];
};

DEVICE unsigned char *address_of(hs_segment s, size_t index)
{
    __builtin_assume(__isGlobal(s.data)); /* or the compiler emits a generic-address access */
    return (unsigned char *)s.data + (index - s.first) * hs_width(s.type);
}

/* Whether one aligned vector access to the segment can move the whole quad. */
DEVICE bool is_wide(hs_segment s, quad_ref p)
{
    return s.data && p.length == QUAD && p.first + QUAD <= s.first + s.count &&
           ((uintptr_t)address_of(s, p.first) & (QUAD * hs_width(s.type) - 1)) == 0;
}

DEVICE float read_one(hs_segment s, size_t index)
{
    if (!s.data)
        return 0;
    if (s.type == HEARSAY_FLOAT32)
        return hs_from_bits(load_word<uint32_t>(address_of(s, index)));
    return hs_widen(load_word<uint16_t>(address_of(s, index)), s.type);
}

DEVICE void write_one(hs_segment s, size_t index, float value)
{
    if (!s.data)
        return;
    if (s.type == HEARSAY_FLOAT32)
        store_word(address_of(s, index), hs_bits(value));
    else
        store_word(address_of(s, index), hs_narrow(value, s.type));
}

DEVICE quad read_wide(hs_segment s, size_t index)
{
    if (s.type == HEARSAY_FLOAT32)
        return *(const quad *)address_of(s, index);
    half_quad halves = *(const half_quad *)address_of(s, index);
    quad values;
#pragma unroll
    for (unsigned i = 0; i < QUAD; i++)
        values.at[i] = hs_widen(halves.at[i], s.type);
    return values;
}

DEVICE void write_wide(hs_segment s, size_t index, quad values)
{
    if (s.type == HEARSAY_FLOAT32) {
        *(quad *)address_of(s, index) = values;
        return;
    }
    half_quad halves;
#pragma unroll
    for (unsigned i = 0; i < QUAD; i++)
        halves.at[i] = hs_narrow(values.at[i], s.type);
    *(half_quad *)address_of(s, index) = halves;
}

/* The quads of a range of the vector, which is all that `flat` holds. */
struct quad_range {
    quads in_flat;
    size_t first;
};

/* The quad's `first` counts from the start of the vector, as the segments' do. */
DEVICE quad_ref quad_for(quad_range all, unsigned item)
{
    quad_ref p = quad_at(all.in_flat, ((size_t)blockIdx.x * ITEMS + item) * THREADS + threadIdx.x);
    return {all.first + p.first, p.length};
}

/* Whether `s`, which holds this thread's first quad, holds all of them with wide access. That is
 * the usual case, and all the loads can then be in flight at once. */
DEVICE bool holds_all_items(hs_segment s, quad_range all)
{
    return is_wide(s, quad_for(all, 0)) && is_wide(s, quad_for(all, ITEMS - 1));
}

static __global__ void flatten(float *flat, quad_range all, const hs_segment *s,
                               const hs_segment *end)
{
    size_t first = quad_for(all, 0).first;
    s = hs_find_segment(s, end, first);
    if (holds_all_items(*s, all)) {
        hs_segment only = *s;
        quad values[ITEMS];
#pragma unroll
        for (unsigned item = 0; item < ITEMS; item++)
            values[item] = read_wide(only, first + item * STRIDE);
#pragma unroll
        for (unsigned item = 0; item < ITEMS; item++)
            *(quad *)(flat + (first - all.first) + item * STRIDE) = values[item];
        return;
    }
    for (unsigned item = 0; item < ITEMS; item++) {
        quad_ref mine = quad_for(all, item);
        if (mine.length == 0)
            return;
        s = hs_find_segment(s, end, mine.first);
        if (is_wide(*s, mine)) {
            *(quad *)(flat + (mine.first - all.first)) = read_wide(*s, mine.first);
            continue;
        }
        quad values = {};
#pragma unroll
        for (unsigned i = 0; i < QUAD; i++)
            if (i < mine.length) {
                s += mine.first + i == s->first + s->count;
                values.at[i] = read_one(*s, mine.first + i);
            }
        store_quad(flat + (mine.first - all.first), mine.length, values);
    }
}

static __global__ void unflatten(const float *flat, quad_range all, const hs_segment *s,
                                 const hs_segment *end)
{
    size_t first = quad_for(all, 0).first;
    s = hs_find_segment(s, end, first);
    if (holds_all_items(*s, all)) {
        hs_segment only = *s;
        quad values[ITEMS];
#pragma unroll
        for (unsigned item = 0; item < ITEMS; item++)
            values[item] = *(const quad *)(flat + (first - all.first) + item * STRIDE);
#pragma unroll
        for (unsigned item = 0; item < ITEMS; item++)
            write_wide(only, first + item * STRIDE, values[item]);
        return;
    }
    for (unsigned item = 0; item < ITEMS; item++) {
        quad_ref mine = quad_for(all, item);
        if (mine.length == 0)
            return;
        quad values = load_quad(flat + (mine.first - all.first), mine.length);
        s = hs_find_segment(s, end, mine.first);
        if (is_wide(*s, mine)) {
            write_wide(*s, mine.first, values);
            continue;
        }
#pragma unroll
        for (unsigned i = 0; i < QUAD; i++)
            if (i < mine.length) {
                s += mine.first + i == s->first + s->count;
                write_one(*s, mine.first + i, values.at[i]);
            }
    }
}

void hs_gpu_flatten(hs_device *device, float *flat, hs_range range, const hs_segment *table,
                    size_t n)
{
    quad_range all = {quads_of(flat, range.count), range.first};
    LAUNCH(device, flatten, blocks_for(all.in_flat, ITEMS), flat, all, table, table + n);
}

void hs_gpu_unflatten(hs_device *device, const float *flat, hs_range range, const hs_segment *table,
                      size_t n)
{
    quad_range all = {quads_of(flat, range.count), range.first};
    LAUNCH(device, unflatten, blocks_for(all.in_flat, ITEMS), flat, all, table, table + n);
}
