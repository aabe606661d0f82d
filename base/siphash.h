/* SipHash-2-4 (Aumasson and Bernstein 2012), a keyed hash that cannot be forged without the key.
 * With a fixed key it also serves as a 64-bit fingerprint. */
#pragma once

#include <stddef.h>
#include <stdint.h>

uint64_t hs_siphash(const uint64_t key[2], const void *data, size_t bytes);
