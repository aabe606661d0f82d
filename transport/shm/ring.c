#include "transport/shm/ring.h"

#include "base/memory.h"

/* With several fragments in a ring, the writer fills one while the reader empties another. */
enum { FRAGMENTS_IN_RING = 4 };

enum { IS_WRITTEN = 1, IS_LAST = 2, FLAG_BITS = 2 };

typedef struct {
    atomic_uint_least64_t state; /* the fragment's bytes, above its flags */
    uint64_t tag;
} header;

static size_t offset_of(const hs_ring_end *e, uint64_t position)
{
    return position & (e->capacity - 1);
}

static header *header_at(const hs_ring_end *e, uint64_t position)
{
    return (header *)(e->ring->fragments + offset_of(e, position));
}

/* The most bytes that the fragment at this position may have. It never wraps round. */
static size_t room_at(const hs_ring_end *e)
{
    return hs_min(e->capacity / FRAGMENTS_IN_RING, e->capacity - offset_of(e, e->position)) -
           sizeof(header);
}

static size_t span_of(size_t bytes)
{
    return hs_round_up(sizeof(header) + bytes, HS_CACHE_LINE);
}

bool hs_ring_write(hs_ring_end *e, hs_fragment *rest)
{
    size_t bytes = hs_min(rest->bytes, room_at(e));
    uint64_t next = e->position + span_of(bytes);
    if (next - e->consumed >= e->capacity)
        e->consumed = atomic_load_explicit(&e->ring->consumed, memory_order_acquire);
    if (next - e->consumed >= e->capacity)
        return false;
    header *h = header_at(e, e->position);
    atomic_store_explicit(&header_at(e, next)->state, 0, memory_order_relaxed);
    hs_copy_cached(h + 1, rest->data, bytes);
    h->tag = rest->tag;
    rest->is_last = bytes == rest->bytes;
    atomic_store_explicit(&h->state,
                          bytes << FLAG_BITS | IS_WRITTEN | (rest->is_last ? IS_LAST : 0),
                          memory_order_release);
    e->position = next;
    rest->data = rest->is_last ? NULL : rest->data + bytes;
    rest->bytes -= bytes;
    return true;
}

hs_ring_state hs_ring_peek(const hs_ring_end *e, hs_fragment *f)
{
    const header *h = header_at(e, e->position);
    uint64_t state = atomic_load_explicit(&h->state, memory_order_acquire);
    if (!(state & IS_WRITTEN))
        return HS_RING_EMPTY;
    *f = (hs_fragment){h->tag, (const char *)(h + 1), state >> FLAG_BITS, state & IS_LAST};
    return f->bytes <= room_at(e) ? HS_RING_READY : HS_RING_DAMAGED;
}

void hs_ring_consume(hs_ring_end *e, const hs_fragment *f)
{
    e->position += span_of(f->bytes);
    atomic_store_explicit(&e->ring->consumed, e->position, memory_order_release);
}
