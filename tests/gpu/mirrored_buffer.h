/* Stands in for a program that trains on a GPU. The test computes on `host`, and the parts that it
 * has placed on the GPU are copied up before each of Hearsay's calls and down after it. The copies
 * are on the program's stream, so an event that is missing on either side gives stale values.
 */
#pragma once

#include <cuda_runtime_api.h>
#include <hearsay.h>
#include <stdbool.h>

typedef enum { ON_HOST, ON_DEFAULT_STREAM, ON_OWN_STREAM } twin_mode;

enum { TWIN_PARTS = 32 };

typedef struct {
    char *host, *gpu; /* `gpu` is NULL under ON_HOST, which makes no CUDA call */
    size_t bytes;
    cudaStream_t stream;
    struct {
        size_t offset, bytes;
    } parts[TWIN_PARTS];
    int part_count;
    uint64_t hash; /* of `host` after every pull */
} twin;

/* Zeroed, on the current GPU. It tells the session of the stream. */
twin open_twin(hearsay_session *, size_t bytes, twin_mode);

/* Returns the hash. */
uint64_t close_twin(twin *);

/* The address to give Hearsay for a part. */
void *twin_place(twin *, size_t offset, size_t bytes, bool on_gpu);

/* Only the second waits. */
void push(twin *);
void pull(twin *);

#define AROUND(t, call) (push(t), ok(call), pull(t))
