#include "base/crc32.h"

#include <pthread.h>

enum { SLICES = 16 };

/* For slicing-by-16: row k holds a byte's contribution to the CRC when k more bytes follow it. */
typedef uint32_t crc_table[SLICES][256];

static crc_table zlib, castagnoli;

static void fill(crc_table table, uint32_t polynomial)
{
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8 * SLICES; bit++) {
            crc = crc >> 1 ^ (crc & 1 ? polynomial : 0);
            table[bit / 8][byte] = crc;
        }
    }
}

static void fill_tables(void)
{
    fill(zlib, 0xedb88320U);
    fill(castagnoli, 0x82f63b78U);
}

static uint32_t extend(crc_table table, uint32_t crc, const void *data, size_t bytes)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_tables);
    const uint8_t *at = data;
    crc = ~crc;
    for (; bytes >= SLICES; bytes -= SLICES, at += SLICES) {
        uint32_t next = 0;
#pragma GCC unroll 16
        for (int i = SLICES - 1; i >= 0; i--)
            next ^= table[SLICES - 1 - i][(uint8_t)(at[i] ^ (i < 4 ? crc >> 8 * i : 0))];
        crc = next;
    }
    for (; bytes > 0; bytes--)
        crc = crc >> 8 ^ table[0][(uint8_t)(crc ^ *at++)];
    return ~crc;
}

uint32_t hs_crc32(uint32_t crc, const void *data, size_t bytes)
{
    return extend(zlib, crc, data, bytes);
}

uint32_t hs_crc32c(uint32_t crc, const void *data, size_t bytes)
{
    return extend(castagnoli, crc, data, bytes);
}
