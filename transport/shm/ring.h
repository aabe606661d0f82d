/* A ring of fragments in shared memory, with one writer and one reader. Neither takes a lock or
 * waits, so a rank that dies at any instruction holds up no other rank's ring.
 *
 * A fragment is a header and some bytes of a message, padded to whole cache lines. The reader polls
 * the header itself, so a short message costs it no cache miss beyond its own lines. The writer
 * clears the next header before it publishes a fragment, so that the bytes of an earlier lap are
 * never taken for a header.
 */
#pragma once

#include "transport/shm/segment.h"

#include <stdatomic.h>
#include <stdbool.h>

/* The shared part, which starts zeroed. */
typedef struct {
    _Alignas(2 * HS_CACHE_LINE) atomic_uint_least64_t consumed; /* bytes, since the start */
    _Alignas(2 * HS_CACHE_LINE) char fragments[];
} hs_ring;

/* The writer's or the reader's own view. Set the first two fields, and zero the rest. */
typedef struct {
    hs_ring *ring;
    size_t capacity;   /* the bytes of `fragments`: a power of two, and at least 8 cache lines */
    uint64_t position; /* bytes written or read, since the start */
    uint64_t consumed; /* the writer's latest reading of that counter */
} hs_ring_end;

typedef struct {
    uint64_t tag;
    const char *data;
    size_t bytes;
    bool is_last; /* of its message */
} hs_fragment;

/* Writes one fragment from the start of `*rest`, and leaves there what did not fit. Returns false
 * if the ring is full. */
bool hs_ring_write(hs_ring_end *, hs_fragment *rest);

typedef enum { HS_RING_EMPTY, HS_RING_READY, HS_RING_DAMAGED } hs_ring_state;

/* Finds the oldest fragment, which stays in the ring until hs_ring_consume. */
hs_ring_state hs_ring_peek(const hs_ring_end *, hs_fragment *);
void hs_ring_consume(hs_ring_end *, const hs_fragment *);
