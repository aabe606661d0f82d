/* A strict stand-in for CUDA, on the CPU. It is for tests, and is never installed.
 *
 * - Device memory faults when the host touches it, and starts as junk. So does shared memory.
 * - Work on a stream runs only when something waits for it, and only as much as that depends on.
 * - A block's threads take turns in an order drawn from HEARSAY_TEST_SEED, and so do the blocks.
 * - A barrier or a shuffle that not all reach, and a host pointer given to a kernel, end the
 *   process.
 *
 * It has two GPUs, or those that CUDA_VISIBLE_DEVICES lists. It cannot show speed, a race between
 * blocks, or a host pointer that a kernel finds in memory. Tests use this header to inspect and
 * configure it.
 */
#pragma once

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    uint64_t calls; /* by the calling thread; the rest are for the process */
    uint64_t all_calls, launches;
    uint64_t bytes_down, bytes_up;
    uint64_t pageable_bytes;   /* those of them that were not in pinned memory */
    uint64_t copies_both_ways; /* queued while one in the other direction had yet to run */
    uint64_t creations;        /* of memory, pinned ranges, streams, events and loaded kernels */
    uint64_t objects;          /* those of them that still exist, kernels apart */
    uint64_t device_bytes, pinned_bytes;
    uint64_t device_waits; /* calls that waited for a whole GPU */
    unsigned contexts;     /* a bit for each GPU on which one was started */
} emulator_counts;

emulator_counts emulator_count(void);

typedef struct {
    size_t memory;     /* on a GPU; 0 for 32 GiB */
    bool packed;       /* allocations lie end to end, with no zone between them */
    bool poolless;     /* cudaMallocAsync is not supported, as on a virtual GPU */
    bool capturing;    /* some thread captures a graph, so only relaxed threads may poll */
    const char *fails; /* the name of a call that fails once, */
    int after;         /* after succeeding this often */
} emulator_quirks;

void emulator_set(emulator_quirks);

/* Whether the call named in `fails` has failed yet. */
bool emulator_has_failed(void);

/* Keeps a stream busy for that long from now. */
void emulator_occupy(cudaStream_t, double seconds);
bool emulator_is_idle(cudaStream_t);

/* Forgets what failed calls left behind: pinned ranges, and this thread's contexts. */
void emulator_recover(void);

/* Queues `work` on a stream, with access to device memory, as a library's kernel would have. */
cudaError_t emulator_queue(cudaStream_t, void (*work)(void *), const void *arguments, size_t bytes);
