/* The CRC-32 of zlib and gzip, so that any language can check our files. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Extends `crc`, which is 0 at first, by these bytes. */
uint32_t hs_crc32(uint32_t crc, const void *data, size_t bytes);

/* The same with Castagnoli's polynomial, which TensorBoard's files have. */
uint32_t hs_crc32c(uint32_t crc, const void *data, size_t bytes);
