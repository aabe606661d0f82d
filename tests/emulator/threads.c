/* Runs a grid: one block at a time, and its threads as fibres that yield where they must wait.
 *
 * A thread that never waits needs no fibre of its own, and runs on that of the one before it.
 * Switching is by the compiler's own setjmp, since swapcontext makes a system call each time.
 * No sanitizer instruments this file.
 */
#include "tests/emulator/internal.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>

enum { WARP = 32, MAX_THREADS = 1024, STACK = 256 << 10 };

emulated_index threadIdx, blockIdx, blockDim, gridDim;

typedef struct fibre {
    void *resume[5];
    struct fibre *next_idle;
} fibre;

static fibre host, fibres[MAX_THREADS], *idle, *running = &host;
static unsigned fibres_made;

typedef struct {
    _Alignas(16) emulated_grid grid;
} launch; /* with the kernel's arguments after it */

static launch *current;

static struct {
    fibre *fibre_of[MAX_THREADS]; /* NULL until the thread starts */
    unsigned ready[MAX_THREADS], ready_count, finished;
    unsigned reach; /* The next thread to run is drawn from this many that became ready last. */

    unsigned at_barrier;
    const char *barrier_file;
    int barrier_line;
    struct {
        unsigned arrived;
        uint64_t offered[WARP], shared[WARP];
    } warps[MAX_THREADS / WARP];
} block;

/* Whole warps, in a drawn order, so that any of them can be the one that runs ahead. */
static void make_ready(unsigned first, unsigned count)
{
    unsigned shift = draw(count / WARP) * WARP, flip = draw(2) ? count - 1 : 0;
    for (unsigned i = 0; i < count; i++) {
        unsigned turned = i + shift < count ? i + shift : i + shift - count;
        block.ready[block.ready_count++] = first + (flip ? flip - turned : turned);
    }
}

/* Makes a ready thread the current one. False if all have finished. */
static bool pick_thread(void)
{
    if (block.ready_count == 0 && block.finished < blockDim.x)
        refuse("in block %u, some threads wait at a barrier or a shuffle that others never reach",
               blockIdx.x);
    if (block.ready_count == 0)
        return false;
    unsigned among = block.reach < block.ready_count ? block.reach : block.ready_count;
    unsigned *place = &block.ready[block.ready_count - 1 - (among > 1 ? draw(among) : 0)];
    threadIdx.x = *place;
    *place = block.ready[--block.ready_count];
    return true;
}

static void run_threads(void);

/* Switches to the fibre `to`, or to a new fibre if `to` is NULL. */
__attribute__((noinline)) static void jump(fibre *to)
{
    if (to) {
        running = to;
        __builtin_longjmp(to->resume, 1);
    }
    running = &fibres[fibres_made++];
    char *stack = mmap(NULL, STACK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = need(stack == MAP_FAILED ? NULL : stack);
    context.uc_stack.ss_size = STACK - fibres_made % 64 * 320; /* or all would share cache sets */
    context.uc_link = NULL;
    makecontext(&context, run_threads, 0);
    setcontext(&context);
}

__attribute__((noinline)) static void switch_to(fibre *to)
{
    if (to != running && __builtin_setjmp(running->resume) == 0)
        jump(to);
}

static void resume_current_thread(void)
{
    fibre *to = block.fibre_of[threadIdx.x];
    if (!to && idle) {
        to = idle;
        idle = to->next_idle;
    }
    switch_to(to);
}

/* A fibre's main loop. At the top of the loop, the current thread has not started yet. */
static void run_threads(void)
{
    for (;;) {
        block.fibre_of[threadIdx.x] = running;
        current->grid.thread(current + 1);
        block.fibre_of[threadIdx.x] = NULL;
        block.finished++;
        bool more = pick_thread();
        if (more && !block.fibre_of[threadIdx.x])
            continue;
        running->next_idle = idle;
        idle = running;
        switch_to(more ? block.fibre_of[threadIdx.x] : &host);
    }
}

static void yield(void)
{
    pick_thread();
    resume_current_thread();
}

void emulator_barrier(const char *file, int line)
{
    if (block.at_barrier > 0 && line != block.barrier_line)
        refuse("threads of a block are at two barriers: %s:%d and %s:%d", block.barrier_file,
               block.barrier_line, file, line);
    block.barrier_file = file;
    block.barrier_line = line;
    if (++block.at_barrier == blockDim.x) {
        block.at_barrier = 0;
        make_ready(0, blockDim.x);
    }
    yield();
}

const uint64_t *emulator_share_in_warp(unsigned mask, uint64_t value)
{
    if (mask != ~0U)
        refuse("only whole warps may shuffle or vote");
    unsigned number = threadIdx.x / WARP;
    __typeof__(&block.warps[0]) warp = &block.warps[number];
    warp->offered[threadIdx.x % WARP] = value;
    if (++warp->arrived == WARP) {
        warp->arrived = 0;
        for (unsigned lane = 0; lane < WARP; lane++)
            warp->shared[lane] = warp->offered[lane];
        make_ready(number * WARP, WARP);
    }
    yield();
    return warp->shared;
}

static void run_block(void)
{
    /* Not memset, which a sanitizer would stop at the red zones between the variables. */
    for (char *at = current->grid.shared; at + 16 <= current->grid.shared_end; at += 16) {
        typedef uint32_t quad __attribute__((vector_size(16), aligned(1)));
        *(volatile quad *)at = (quad){0xcdcdcdcd, 0xcdcdcdcd, 0xcdcdcdcd, 0xcdcdcdcd};
    }
    block.finished = 0;
    block.reach = (const unsigned[]){1, 1, WARP, MAX_THREADS}[draw(4)];
    make_ready(0, blockDim.x);
    yield();
}

static void run_grid(void *self)
{
    current = self;
    gridDim.x = current->grid.blocks;
    blockDim.x = current->grid.threads;
    open_all_memory();
    /* A stride that is prime and greater than their number visits every block once. */
    uint64_t first = draw(gridDim.x),
             stride = (const uint64_t[]){1, 2147483647, 4294967291}[draw(3)];
    for (uint64_t i = 0; i < gridDim.x; i++) {
        blockIdx.x = (unsigned)((first + i * stride) % gridDim.x);
        run_block();
    }
}

void emulator_load_kernel(const void *kernel)
{
    static const void *loaded[MAX_GPUS][64];
    const void **place = loaded[current_gpu()];
    for (int i = 1; i < 64 && *place && *place != kernel; i++)
        place++;
    counts.creations += *place != kernel;
    counts.device_waits += *place != kernel;
    *place = kernel;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *facts, const void *kernel)
{
    CALL;
    emulator_load_kernel(kernel);
    return cudaSuccess;
}

cudaError_t emulator_launch(cudaStream_t stream, emulated_grid grid, const void *arguments,
                            size_t bytes)
{
    NAMED_CALL(cudaError_t, "cudaLaunchKernelEx");
    if (grid.blocks == 0 || grid.blocks >= 2147483647 || grid.threads == 0 ||
        grid.threads > MAX_THREADS || grid.threads % WARP != 0)
        return cudaErrorInvalidConfiguration;
    emulator_load_kernel(grid.kernel);
    counts.launches++;
    return queue(stream, run_grid, &(launch){grid}, sizeof(launch), arguments, bytes);
}
