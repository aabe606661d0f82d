/* Allocation that explains its failure, and the arithmetic of sizes. */
#pragma once

#include <stddef.h>

#define HS_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Zeroed memory for `free`. On failure it sets the error, naming `what`, and returns NULL. */
void *hs_allocate(size_t count, size_t size, const char *what);

/* Zeroed whole pages that share nothing with the host's heap, as a NIC's registration needs. */
void *hs_map_pages(size_t bytes, const char *what);
void hs_unmap_pages(void *pages, size_t bytes);

/* A memcpy for data that is passing through the cache. */
void hs_copy_cached(void *to, const void *from, size_t bytes);

static inline size_t hs_min(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t hs_max(size_t a, size_t b)
{
    return a > b ? a : b;
}

static inline size_t hs_divide_up(size_t a, size_t b)
{
    return (a + b - 1) / b;
}

static inline size_t hs_round_up(size_t a, size_t multiple)
{
    return hs_divide_up(a, multiple) * multiple;
}
