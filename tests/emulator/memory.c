/* The emulator's allocations and copies. Device memory is one range of addresses, which is
 * protected against the host except while queued work runs. */
#include "base/memory.h"
#include "tests/emulator/internal.h"

#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static const size_t ARENA = (size_t)32 << 30;
enum { ALIGNMENT = 256, JUNK = 0xcd, MAX_JUNK = 1 << 20, MAX_ALLOCATIONS = 1 << 14 };

static char *arena;
static size_t open_first, open_end;
static allocation allocations[MAX_ALLOCATIONS]; /* on the GPUs, by address; then pinned ranges */
static size_t on_gpus, in_all;

static size_t page(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

static bool is_in_arena(uintptr_t address)
{
    return arena && address - (uintptr_t)arena < ARENA;
}

static size_t bytes_spanned(void)
{
    const allocation *last = &allocations[on_gpus ? on_gpus - 1 : 0];
    return on_gpus ? (size_t)(last->start - arena) + hs_round_up(last->bytes, ALIGNMENT) : 0;
}

void open_memory(const void *start, size_t bytes)
{
    if (!is_in_arena((uintptr_t)start))
        return;
    size_t offset = (size_t)((const char *)start - arena);
    size_t first = offset / page() * page(), end = hs_round_up(offset + bytes, page());
    if (open_first <= first && end <= open_end)
        return;
    open_first = open_end ? hs_min(open_first, first) : first;
    open_end = hs_max(open_end, end);
    if (mprotect(arena + open_first, open_end - open_first, PROT_READ | PROT_WRITE) != 0)
        refuse("cannot open device memory");
}

void open_all_memory(void)
{
    open_memory(arena, bytes_spanned());
}

void close_memory(void)
{
    if (open_end > 0)
        mprotect(arena + open_first, open_end - open_first, PROT_NONE);
    open_first = open_end = 0;
}

const allocation *find_allocation(uintptr_t address)
{
    for (size_t i = is_in_arena(address) ? 0 : on_gpus; i < in_all; i++)
        if (address - (uintptr_t)allocations[i].start < allocations[i].bytes)
            return &allocations[i];
    return NULL;
}

/* Takes a word between 2^46 and 2^48 for a pointer. Linux puts stacks, heaps and maps in that
 * range, and no count or pair of floats comes near it. */
void emulator_check_pointers(const void *parameter, size_t bytes)
{
    lock();
    for (size_t i = 0; i + sizeof(uintptr_t) <= bytes; i += sizeof(uintptr_t)) {
        uintptr_t word;
        memcpy(&word, (const char *)parameter + i, sizeof word);
        if (word >> 46 == 0 || word >> 48 != 0)
            continue;
        const allocation *a = find_allocation(word);
        if (!is_in_arena(word) || (a && a->gpu != current_gpu()))
            refuse("a kernel is given a pointer to the memory of the host, or of another GPU");
    }
    unlock();
}

/* ---- Allocating ---- */

static void insert(size_t place, allocation a)
{
    if (in_all == MAX_ALLOCATIONS)
        refuse("too many allocations");
    memmove(&allocations[place + 1], &allocations[place], (in_all++ - place) * sizeof a);
    allocations[place] = a;
    on_gpus += a.gpu >= 0;
    *(a.gpu >= 0 ? &counts.device_bytes : &counts.pinned_bytes) += a.bytes;
    counts.creations++;
    counts.objects++;
}

static void take_out(const allocation *a)
{
    size_t place = (size_t)(a - allocations);
    on_gpus -= a->gpu >= 0;
    *(a->gpu >= 0 ? &counts.device_bytes : &counts.pinned_bytes) -= a->bytes;
    counts.objects--;
    memmove(&allocations[place], a + 1, (--in_all - place) * sizeof *a);
}

static size_t capacity(void)
{
    return quirks.memory ? quirks.memory : ARENA;
}

static void fill_with_junk(char *start, size_t bytes)
{
    open_memory(start, hs_min(bytes, MAX_JUNK));
    memset(start, JUNK, hs_min(bytes, MAX_JUNK));
}

static cudaError_t allocate(void **memory, size_t bytes)
{
    int gpu = current_gpu();
    if (!arena)
        arena = mmap(NULL, ARENA, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (arena == MAP_FAILED)
        refuse("cannot map device memory");
    size_t zone = quirks.packed ? 0 : ALIGNMENT, offset = bytes_spanned() + zone;
    if (bytes == 0)
        return cudaErrorInvalidValue;
    if (bytes > ARENA - offset - ALIGNMENT || counts.device_bytes + bytes > capacity())
        return cudaErrorMemoryAllocation;
    char *start = *memory = arena + offset;
    ASAN_POISON_MEMORY_REGION(start - zone, zone);
    ASAN_POISON_MEMORY_REGION(start + bytes / 8 * 8, 2 * ALIGNMENT);
    ASAN_UNPOISON_MEMORY_REGION(start, bytes);
    fill_with_junk(start, bytes);
    insert(on_gpus, (allocation){start, bytes, gpu});
    return cudaSuccess;
}

static void release(void *place)
{
    char *start = *(char **)place;
    const allocation *a = find_allocation((uintptr_t)start);
    if (!a || a->start != start || a->gpu < 0)
        refuse("memory is freed that is not allocated");
    fill_with_junk(start, a->bytes);
    size_t kept = hs_round_up((uintptr_t)start + MAX_JUNK, page()) - (uintptr_t)start;
    if (a->bytes > kept)
        madvise(start + kept, (a->bytes - kept) / page() * page(), MADV_DONTNEED);
    ASAN_POISON_MEMORY_REGION(start, a->bytes);
    take_out(a);
}

cudaError_t cudaMalloc(void **memory, size_t bytes)
{
    CALL;
    return allocate(memory, bytes);
}

cudaError_t cudaMallocAsync(void **memory, size_t bytes, cudaStream_t stream)
{
    CALL;
    return quirks.poolless ? cudaErrorNotSupported : allocate(memory, bytes);
}

cudaError_t cudaFree(void *memory)
{
    CALL;
    wait_for_gpu();
    if (memory)
        release(&memory);
    return cudaSuccess;
}

cudaError_t cudaFreeAsync(void *memory, cudaStream_t stream)
{
    CALL;
    return quirks.poolless ? cudaErrorNotSupported
                           : queue(stream, release, &memory, sizeof memory, NULL, 0);
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *total)
{
    CALL;
    *total = capacity();
    *available = *total - hs_min(*total, counts.device_bytes);
    return cudaSuccess;
}

cudaError_t cudaHostRegister(void *pages, size_t bytes, unsigned flags)
{
    CALL;
    current_gpu();
    if (!pages || bytes == 0 || find_allocation((uintptr_t)pages))
        return cudaErrorInvalidValue;
    insert(in_all, (allocation){pages, bytes, -1});
    return cudaSuccess;
}

cudaError_t cudaHostUnregister(void *pages)
{
    CALL;
    const allocation *a = find_allocation((uintptr_t)pages);
    if (!a || a->start != pages || a->gpu >= 0)
        return cudaErrorInvalidValue;
    take_out(a);
    counts.device_waits++;
    return cudaSuccess;
}

void forget_pinned_memory(void)
{
    while (in_all > on_gpus)
        take_out(&allocations[on_gpus]);
}

/* ---- Copying ---- */

typedef enum { INVALID, PAGEABLE, PINNED, ON_GPU } place;

/* As in CUDA, a range must lie within one allocation. */
static place place_of(const void *start, size_t bytes)
{
    const allocation *a = find_allocation((uintptr_t)start);
    if (!a)
        return !start || is_in_arena((uintptr_t)start) ? INVALID : PAGEABLE;
    if ((size_t)((const char *)start - a->start) + bytes > a->bytes)
        return INVALID;
    return a->gpu < 0 ? PINNED : ON_GPU;
}

typedef struct {
    void *to;
    const void *from; /* or NULL, to fill with `value` */
    size_t bytes;
    int value;
    place to_place, from_place;
} transfer;

static uint64_t downloads_queued, uploads_queued;

static void run_transfer(void *self)
{
    const transfer *t = self;
    if (place_of(t->to, t->bytes) != t->to_place ||
        (t->from && place_of(t->from, t->bytes) != t->from_place))
        refuse("memory was freed or unpinned before a copy had used it");
    open_memory(t->to, t->bytes);
    open_memory(t->from, t->bytes);
    if (t->from)
        memmove(t->to, t->from, t->bytes);
    else
        memset(t->to, t->value, t->bytes);
    downloads_queued -= t->to_place != ON_GPU;
    uploads_queued -= t->from_place != ON_GPU;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    CALL;
    transfer t = {to, from, bytes, 0, place_of(to, bytes), place_of(from, bytes)};
    if (t.to_place == INVALID || t.from_place == INVALID)
        return cudaErrorInvalidValue;
    bool down = t.to_place != ON_GPU, up = t.from_place != ON_GPU;
    counts.copies_both_ways += (down && uploads_queued > 0) || (up && downloads_queued > 0);
    counts.bytes_down += down ? bytes : 0;
    counts.bytes_up += up ? bytes : 0;
    counts.pageable_bytes += t.to_place == PAGEABLE || t.from_place == PAGEABLE ? bytes : 0;
    downloads_queued += down;
    uploads_queued += up;
    return queue(stream, run_transfer, &t, sizeof t, NULL, 0);
}

cudaError_t cudaMemsetAsync(void *memory, int value, size_t bytes, cudaStream_t stream)
{
    CALL;
    if (place_of(memory, bytes) != ON_GPU)
        return cudaErrorInvalidValue;
    transfer t = {memory, NULL, bytes, value, ON_GPU, ON_GPU};
    return queue(stream, run_transfer, &t, sizeof t, NULL, 0);
}
