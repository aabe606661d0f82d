/* What every emulated CUDA call shares: the lock, the counters, the seed and injected failures. */
#include "base/random.h"
#include "tests/emulator/internal.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

emulator_counts counts;
emulator_quirks quirks;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local uint64_t calls;
static uint64_t seed, draws;

__attribute__((constructor)) static void read_seed(void)
{
    const char *text = getenv("HEARSAY_TEST_SEED");
    seed = hs_random(text ? strtoull(text, NULL, 10) : 0, 0);
}

unsigned draw(unsigned below)
{
    return (unsigned)((hs_random(seed, draws++) >> 32) * below >> 32);
}

void refuse(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("emulator: ", stderr);
    vfprintf(stderr, format, arguments);
    fputs("\n", stderr);
    va_end(arguments);
    abort();
}

void *need(void *memory)
{
    if (!memory)
        refuse("the host is out of memory");
    return memory;
}

void lock(void)
{
    pthread_mutex_lock(&mutex);
}

void unlock(void)
{
    close_memory();
    pthread_mutex_unlock(&mutex);
}

cudaError_t begin_call(const char *name)
{
    lock();
    calls++;
    counts.all_calls++;
    bool fails = quirks.fails && strcmp(name, quirks.fails) == 0 && quirks.after-- == 0;
    return fails ? cudaErrorUnknown : cudaSuccess;
}

void end_call(const cudaError_t *unused)
{
    unlock();
}

emulator_counts emulator_count(void)
{
    lock();
    emulator_counts now = counts;
    unlock();
    now.calls = calls;
    return now;
}

void emulator_set(emulator_quirks wanted)
{
    lock();
    quirks = wanted;
    unlock();
}

bool emulator_has_failed(void)
{
    lock();
    bool failed = quirks.after < 0;
    unlock();
    return failed;
}

const char *cudaGetErrorString(cudaError_t error)
{
    switch (error) {
    case cudaErrorInvalidValue:
        return "invalid argument";
    case cudaErrorMemoryAllocation:
        return "out of memory";
    case cudaErrorNoDevice:
        return "the emulator has been given no GPU";
    case cudaErrorInvalidResourceHandle:
        return "invalid resource handle";
    case cudaErrorStreamCaptureUnsupported:
        return "a graph is being captured";
    case cudaErrorUnknown:
        return "a planned failure";
    default:
        return "another error";
    }
}
