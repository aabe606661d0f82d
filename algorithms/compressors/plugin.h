/* Running a plug-in's compressor, which knows only the host's memory, for any device. */
#pragma once

#include "algorithms/compressors/compressor.h"

/* A part's message opens with one float, which is not finite unless all the entries were, and with
 * its seed. */
size_t hs_plugin_compressor_bytes(const hs_compressor *, size_t count);
size_t hs_plugin_compressor_scratch(const hs_compressor *, size_t count);

/* `index` is the part's, for the seed. */
void hs_plugin_compressor_compress(const hs_compressor *, hs_difference, size_t index,
                                   void *message);
void hs_plugin_compressor_check(const hs_compressor *, size_t count, const void *message,
                                uint32_t *damaged);
void hs_plugin_compressor_add(const hs_compressor *, float *out, size_t count, float weight,
                              const void *message);
