/* The first half of top-k on the GPU: it estimates a bound from a sample, and then one pass over
 * the vector keeps the entries that reach the bound, the candidates. */
#include "gpu/topk.cuh"

/* In the filter pass, each warp reads its part of a tile as ROWS rows, with one quad per lane. */
enum { ROW = (int)WARP * QUAD, WARP_ENTRIES = (int)TILE / WARPS, ROWS = WARP_ENTRIES / ROW };
static_assert(ROWS <= 8 && ROW < 256, "a 64-bit word has a byte for each row's count");

static __global__ void take_samples(topk_job job)
{
    size_t i = this_thread();
    if (i < job.plan.samples)
        job.samples[i] = hs_magnitude(entry(job.v, hs_topk_sample_index(i, job.plan.stride)));
}

/* Launched with one block. */
static __global__ void guess_bound(topk_job job)
{
    __shared__ unsigned histogram[DIGITS];
    __shared__ cut c;
    unsigned samples = (unsigned)job.plan.samples;
    if (threadIdx.x == 0)
        c = {0, job.plan.rank};
    clear_digits(histogram);
    __syncthreads();
    for (int shift = TOP_SHIFT; shift >= 0; shift -= DIGIT_BITS) {
#pragma unroll 8
        for (unsigned i = threadIdx.x; i < samples; i += THREADS)
            count_digit(histogram, job.samples[i], c.magnitude, shift);
        __syncthreads();
        fix_digit(&c, histogram, shift);
    }

    /* Ties are admitted only up to the last sample that the cut selects. Otherwise every entry of a
     * vector of zeros would be a candidate. */
    unsigned share = (samples + THREADS - 1) / THREADS, first = threadIdx.x * share, mine = 0;
    unsigned end = (unsigned)lesser(first + share, samples);
    for (unsigned i = first; i < end; i++)
        mine += job.samples[i] == c.magnitude;
    size_t ties = sum_over_block(mine).before;
    if (ties < c.ties && c.ties <= ties + mine) {
        for (end = first; ties < c.ties; end++)
            ties += job.samples[end] == c.magnitude;
        job.state->guess = {c.magnitude, end * job.plan.stride};
    }
}

/* Loads this lane's quad of every row. Entries past the vector's end are 0. */
DEVICE void load_rows(hs_difference v, size_t first, quad rows[ROWS])
{
    if (first + (ROWS - 1) * ROW + QUAD <= v.count && is_aligned(v.x, sizeof(quad)) &&
        is_aligned(v.base, sizeof(quad))) {
        quad bases[ROWS];
#pragma unroll
        for (unsigned row = 0; row < ROWS; row++) {
            rows[row] = *(const quad *)(v.x + first + row * ROW);
            bases[row] = *(const quad *)(v.base + first + row * ROW);
        }
#pragma unroll
        for (unsigned n = 0; n < ROWS * QUAD; n++) {
            float *value = &rows[n / QUAD].at[n % QUAD];
            *value = subtract(*value, bases[n / QUAD].at[n % QUAD]);
        }
        return;
    }
#pragma unroll
    for (unsigned n = 0; n < ROWS * QUAD; n++) {
        size_t i = first + n / QUAD * ROW + n % QUAD;
        rows[n / QUAD].at[n % QUAD] = i < v.count ? entry(v, i) : 0;
    }
}

DEVICE unsigned byte_of(uint64_t word, unsigned row)
{
    return (unsigned)(word >> 8 * row) & 0xffU;
}

/* Reserves space for a tile's candidates with one atomic, so that no block waits for another. */
DEVICE size_t reserve(const topk_job &job, size_t filtered)
{
    __shared__ size_t start;
    if (threadIdx.x == 0) {
        start = filtered ? atomicAdd(&job.state->filtered, (counter)filtered) : 0;
        job.tiles[blockIdx.x].start = start;
        job.tiles[blockIdx.x].filtered = (uint32_t)filtered;
    }
    __syncthreads();
    return start;
}

/* The filter pass, with one block per tile. */
static __global__ void keep_survivors(topk_job job)
{
    size_t tile_first = (size_t)blockIdx.x * TILE;
    size_t first = tile_first + this_warp() * WARP_ENTRIES + this_lane() * QUAD;
    quad rows[ROWS];
    load_rows(job.v, first, rows);

    bound guess = job.state->guess;
    uint32_t least = guess.magnitude + (tile_first >= guess.ties_end), kept = 0;
    unsigned left = first < job.v.count ? (unsigned)lesser(job.v.count - first, WARP_ENTRIES) : 0;
    uint64_t row_counts = 0;
#pragma unroll
    for (unsigned n = 0; n < ROWS * QUAD; n++) {
        unsigned row = n / QUAD, i = n % QUAD;
        bool keep = row * ROW + i < left && hs_magnitude(rows[row].at[i]) >= least;
        kept |= (uint32_t)keep << n;
        row_counts += (uint64_t)keep << 8 * row;
    }

    sums lanes = sum_over_warp(row_counts);
    unsigned in_warp = 0;
    for (unsigned row = 0; row < ROWS; row++)
        in_warp += byte_of(lanes.total, row);
    sums warps = sum_over_warps(in_warp);
    size_t start = reserve(job, warps.total);
    if (kept == 0 || start + warps.total > job.capacity)
        return;

    size_t row_start = start + warps.before;
#pragma unroll
    for (unsigned row = 0; row < ROWS; row++) {
        size_t slot = row_start + byte_of(lanes.before, row);
#pragma unroll
        for (unsigned i = 0; i < QUAD; i++)
            if (kept >> (row * QUAD + i) & 1) {
                job.values[slot] = rows[row].at[i];
                job.offsets[slot++] = (uint16_t)(first + row * ROW + i);
            }
        row_start += byte_of(lanes.total, row);
    }
}

void hs_gpu_topk_filter(hs_device *device, topk_job job)
{
    LAUNCH(device, take_samples, hs_divide_up(job.plan.samples, THREADS), job);
    LAUNCH(device, guess_bound, 1, job);
    LAUNCH(device, keep_survivors, job.tile_count, job);
}
