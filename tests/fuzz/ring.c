/* Fuzzes the reader of a shared-memory ring, whose bytes another rank may have overwritten.
 *
 * The input has three bytes for each message: its length, the index of a byte in the ring, and the
 * bits to flip there once the message's first fragment has been written.
 */
#include "tests/fuzz/fuzz.h"

#include "transport/shm/ring.h"

enum { CAPACITY = 8 * HS_CACHE_LINE };

/* Returns whether the ring is still readable. */
static bool drain(hs_ring_end *reader, size_t *arrived)
{
    for (int i = 0; i < CAPACITY / HS_CACHE_LINE; i++) {
        hs_fragment f;
        hs_ring_state state = hs_ring_peek(reader, &f);
        if (state != HS_RING_READY)
            return state == HS_RING_EMPTY;
        FUZZ_ASSERT(f.bytes <= (size_t)(reader->ring->fragments + CAPACITY - f.data));
        *arrived += f.bytes;
        hs_ring_consume(reader, &f);
    }
    return false;
}

void fuzz_ring(const uint8_t *data, size_t size)
{
    static const char message[UINT8_MAX];
    fuzz_input in = {data, size};
    hs_ring *ring = hs_map_pages(sizeof *ring + CAPACITY, "a ring");
    FUZZ_ASSERT(ring);
    hs_ring_end writer = {ring, CAPACITY}, reader = writer;
    bool is_intact = true, is_readable = true;
    while (in.left > 0 && is_readable) {
        size_t length = fuzz_byte(&in), at = fuzz_byte(&in), arrived = 0;
        uint8_t flips = fuzz_byte(&in);
        is_intact &= flips == 0;
        for (hs_fragment rest = {0, message, length}; !rest.is_last && is_readable; flips = 0) {
            is_readable = hs_ring_write(&writer, &rest);
            ((uint8_t *)ring->fragments)[at] ^= flips;
            is_readable &= drain(&reader, &arrived);
        }
        FUZZ_ASSERT(!is_intact || (is_readable && arrived == length));
        fuzz_accepted += is_intact;
    }
    hs_unmap_pages(ring, sizeof *ring + CAPACITY);
}
