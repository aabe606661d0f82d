/* CRC-32 checksums for the files that Hearsay writes. The polynomials are standard ones, so that
 * any language can verify the files. Any thread may call these functions. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The CRC-32 of zlib and gzip. Pass 0 as `crc` to start, or an earlier result to continue. */
uint32_t hs_crc32(uint32_t crc, const void *data, size_t bytes);

/* The same with Castagnoli's polynomial (CRC-32C), which TensorBoard's event files use. */
uint32_t hs_crc32c(uint32_t crc, const void *data, size_t bytes);
