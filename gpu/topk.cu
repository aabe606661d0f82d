/* Exact top-k on the GPU, in one pass over the vector.
 *
 * The filter pass (topk_filter.cu) keeps the few entries that reach a sampled bound, the
 * candidates. Here a radix select finds the exact cut among them, and the selected entries are
 * counted and written in index order. If the bound was wrong, the same kernels read the whole
 * vector instead, so the host never has to wait for the outcome.
 */
#include "gpu/topk.cuh"

/* Enough to fill a GPU. Each further block would add its whole histogram to the atomics. */
enum { MAX_COUNTING_BLOCKS = 1024 };

/* The entries that may be selected: a range of the filter's output, or else of the vector. */
struct candidates {
    bool filtered;
    size_t first, count;
};

DEVICE candidates all_candidates(const topk_job &job)
{
    size_t filtered = job.state->filtered;
    if (job.k <= filtered && filtered <= job.capacity)
        return {true, 0, filtered};
    return {false, 0, job.v.count};
}

DEVICE candidates candidates_in(const topk_job &job, size_t tile)
{
    if (tile >= job.tile_count)
        return {false, 0, 0};
    if (all_candidates(job).filtered)
        return {true, job.tiles[tile].start, job.tiles[tile].filtered};
    return {false, tile * TILE, lesser(TILE, job.v.count - tile * TILE)};
}

DEVICE float value_of(const topk_job &job, candidates from, size_t i)
{
    return from.filtered ? job.values[from.first + i] : entry(job.v, from.first + i);
}

DEVICE uint16_t offset_of(const topk_job &job, candidates from, size_t i)
{
    return from.filtered ? job.offsets[from.first + i] : (uint16_t)(from.first + i);
}

/* Launched with one block. */
static __global__ void begin_topk(topk_job job)
{
    clear_digits(job.state->histogram);
    if (threadIdx.x == 0) {
        job.state->filtered = 0;
        job.state->exact = {0, job.k};
    }
}

static __global__ void count_digits(topk_job job, int shift)
{
    __shared__ unsigned histogram[DIGITS];
    candidates from = all_candidates(job);
    if ((size_t)blockIdx.x * THREADS >= from.count)
        return;
    uint32_t prefix = job.state->exact.magnitude;
    clear_digits(histogram);
    __syncthreads();
    for (size_t i = this_thread(); i < from.count; i += (size_t)gridDim.x * THREADS)
        count_digit(histogram, hs_magnitude(value_of(job, from, i)), prefix, shift);
    __syncthreads();
    for (unsigned digit = threadIdx.x; digit < DIGITS; digit += THREADS)
        if (histogram[digit])
            atomicAdd(&job.state->histogram[digit], (counter)histogram[digit]);
}

/* Launched with one block. */
static __global__ void narrow_cut(topk_state *state, int shift)
{
    fix_digit(&state->exact, state->histogram, shift);
}

/* One warp per tile. */
static __global__ void count_winners(topk_job job)
{
    size_t tile = this_thread() / WARP;
    candidates from = candidates_in(job, tile);
    uint32_t least = job.state->exact.magnitude;
    uint64_t both = 0; /* entries above the cut in the high half, and ties in the low half */
    for (size_t i = this_lane(); i < from.count; i += WARP) {
        uint32_t magnitude = hs_magnitude(value_of(job, from, i));
        both += (uint64_t)(magnitude > least) << 32 | (magnitude == least);
    }
    sums warps = sum_over_warps(sum_over_warp(both).total);
    if (this_lane() == 0 && tile < job.tile_count) {
        job.tiles[tile].above = (uint32_t)(warps.before >> 32);
        job.tiles[tile].ties = (uint32_t)warps.before;
    }
    if (threadIdx.x == 0)
        job.blocks[blockIdx.x] = {warps.total >> 32, (uint32_t)warps.total};
}

/* Launched with one block. */
static __global__ void place_blocks(topk_job job, uint64_t *starts)
{
    size_t blocks = hs_blocks(job.v.count), wanted_ties = job.state->exact.ties;
    block_info earlier = {0, 0};
    for (size_t first = 0; first < blocks; first += THREADS) {
        size_t block = first + threadIdx.x;
        block_info own = block < blocks ? job.blocks[block] : block_info{0, 0};
        sums above = sum_over_block(own.above), ties = sum_over_block(own.ties);
        if (block < blocks) {
            block_info before = {earlier.above + above.before, earlier.ties + ties.before};
            job.blocks[block] = before;
            starts[block] = before.above + lesser(before.ties, wanted_ties);
        }
        earlier = {earlier.above + above.total, earlier.ties + ties.total};
    }
    if (threadIdx.x == 0)
        starts[blocks] = job.k;
}

/* One warp per tile. */
static __global__ void write_winners(topk_job job, hs_sparse out)
{
    size_t tile = this_thread() / WARP;
    candidates from = candidates_in(job, tile);
    if (from.count == 0)
        return;
    cut c = job.state->exact;
    size_t above = job.blocks[blockIdx.x].above + job.tiles[tile].above;
    size_t ties = job.blocks[blockIdx.x].ties + job.tiles[tile].ties;
    unsigned earlier_lanes = (1U << this_lane()) - 1;
    for (size_t first = 0; first < from.count; first += WARP) {
        size_t i = first + this_lane();
        float value = i < from.count ? value_of(job, from, i) : 0;
        bool is_above = hs_magnitude(value) > c.magnitude;
        bool is_tie = i < from.count && hs_magnitude(value) == c.magnitude;
        unsigned above_lanes = __ballot_sync(ALL_LANES, is_above);
        unsigned tie_lanes = __ballot_sync(ALL_LANES, is_tie);
        size_t ties_before = ties + __popc(tie_lanes & earlier_lanes);
        if (is_above || (is_tie && ties_before < c.ties)) {
            size_t slot = above + __popc(above_lanes & earlier_lanes) + lesser(ties_before, c.ties);
            out.values[slot] = value;
            out.offsets[slot] = offset_of(job, from, i);
        }
        above += __popc(above_lanes);
        ties += __popc(tie_lanes);
    }
}

template <typename Part> static void carve(Part **part, size_t count, uintptr_t *next)
{
    *part = (Part *)*next;
    *next += count * sizeof(Part);
}

/* Lays out a job's scratch from address `*next`, and advances `*next` past its end. The arrays are
 * in order of falling alignment, so scratch that is aligned to 8 bytes needs no padding. */
static topk_job plan_job(hs_difference v, size_t k, uintptr_t *next)
{
    topk_job job = {};
    job.v = v;
    job.k = k;
    job.plan = hs_topk_plan_sampling(v.count, k);
    job.tile_count = hs_divide_up(v.count, TILE);
    /* Ties are admitted up to the end of the bound's tile, which can add a tile of candidates. */
    job.capacity = job.plan.samples ? job.plan.capacity + TILE : 0;
    carve(&job.state, 1, next);
    carve(&job.tiles, job.tile_count, next);
    carve(&job.blocks, hs_blocks(v.count), next);
    carve(&job.samples, job.plan.samples, next);
    carve(&job.values, job.capacity, next);
    carve(&job.offsets, job.capacity, next);
    return job;
}

size_t hs_gpu_topk_scratch(size_t count, size_t k)
{
    uintptr_t bytes = 0;
    plan_job({NULL, NULL, count, {}}, k, &bytes);
    return bytes;
}

void hs_gpu_topk(hs_device *device, hs_difference v, size_t k, hs_sparse out, void *scratch)
{
    uintptr_t next = (uintptr_t)scratch;
    topk_job job = plan_job(v, k, &next);
    LAUNCH(device, begin_topk, 1, job);
    if (job.plan.samples > 0)
        hs_gpu_topk_filter(device, job);
    for (int shift = TOP_SHIFT; shift >= 0; shift -= DIGIT_BITS) {
        LAUNCH(device, count_digits, hs_min(job.tile_count, MAX_COUNTING_BLOCKS), job, shift);
        LAUNCH(device, narrow_cut, 1, job.state, shift);
    }
    LAUNCH(device, count_winners, hs_blocks(v.count), job);
    LAUNCH(device, place_blocks, 1, job, out.starts);
    LAUNCH(device, write_winners, hs_blocks(v.count), job, out);
}
