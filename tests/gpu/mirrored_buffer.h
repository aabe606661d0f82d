/* A host buffer with a mirror on the GPU, by which a test stands in for a GPU training program.
 *
 * The test computes on `host`. The parts that it has placed on the GPU are uploaded before each
 * call of Hearsay and downloaded after it; MIRRORED does both. The copies are on the program's
 * stream, so a missing event on either side shows as stale values.
 */
#pragma once

#include <cuda_runtime_api.h>
#include <hearsay.h>
#include <stdbool.h>

typedef enum { ON_HOST, ON_DEFAULT_STREAM, ON_OWN_STREAM } mirror_mode;

enum { MIRROR_PARTS = 32 };

typedef struct {
    char *host, *gpu; /* `gpu` is NULL under ON_HOST, which makes no CUDA call */
    size_t bytes;
    cudaStream_t stream;
    struct {
        size_t offset, bytes;
    } parts[MIRROR_PARTS];
    int part_count;
    uint64_t hash; /* a running hash of `host` after every download */
} mirror;

/* Allocates zeroed memory, mirrored on the current GPU, and tells the session the stream. */
mirror mirror_open(hearsay_session *, size_t bytes, mirror_mode);

/* Returns the hash. */
uint64_t mirror_close(mirror *);

/* Declares a part of the buffer, and returns the address to pass to Hearsay for it. */
void *mirror_place(mirror *, size_t offset, size_t bytes, bool on_gpu);

/* The upload is asynchronous. The download waits for the stream. */
void mirror_upload(mirror *);
void mirror_download(mirror *);

#define MIRRORED(t, call) (mirror_upload(t), ok(call), mirror_download(t))
