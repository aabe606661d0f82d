/* SipHash-2-4 (Aumasson and Bernstein 2012): a keyed hash that only the key's holder can forge. */
#pragma once

#include <stddef.h>
#include <stdint.h>

uint64_t hs_siphash(const uint64_t key[2], const void *data, size_t bytes);
