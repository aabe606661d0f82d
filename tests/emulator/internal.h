/* Internals that the emulator's files share. One lock guards all of this state. */
#pragma once

#include "tests/emulator/emulator.h"
#include "tests/emulator/threads.h"

#pragma GCC visibility push(hidden)

enum { MAX_GPUS = 8 };

extern emulator_counts counts;
extern emulator_quirks quirks;

void lock(void);
void unlock(void);

cudaError_t begin_call(const char *name);
void end_call(const cudaError_t *);

/* Holds the lock for the rest of the function, and returns if the call is the one to fail. */
#define NAMED_CALL(Result, name)                                                                   \
    __attribute__((cleanup(end_call))) cudaError_t planned = begin_call(name);                     \
    if (planned)                                                                                   \
    return (Result)planned
#define CALL NAMED_CALL(cudaError_t, __func__)

_Noreturn void refuse(const char *format, ...) __attribute__((format(printf, 1, 2)));
void *need(void *memory);

/* Returns a random number below `below`, from HEARSAY_TEST_SEED. */
unsigned draw(unsigned below);

/* This thread's GPU. Asking starts a context there, as the runtime does. */
int current_gpu(void);
bool may_poll(void);

/* Work on a stream: `run` gets `first`, with a copy of `rest` after it. */
cudaError_t queue(cudaStream_t, void (*run)(void *), const void *first, size_t first_bytes,
                  const void *rest, size_t rest_bytes);
void wait_for_gpu(void);

typedef struct {
    char *start;
    size_t bytes;
    int gpu; /* -1 for pinned host memory */
} allocation;

/* Returns the allocation that holds `address`, or NULL. */
const allocation *find_allocation(uintptr_t address);

/* These make device memory accessible to the host, until the lock is released. */
void open_memory(const void *start, size_t bytes);
void open_all_memory(void);
void close_memory(void);
void forget_pinned_memory(void);

#pragma GCC visibility pop
