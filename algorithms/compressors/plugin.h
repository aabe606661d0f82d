/* Adapts a plug-in's hearsay_compressor to the method table of builtin.h. A plug-in works only on
 * the host's memory, so on a GPU each part is staged through the host. */
#pragma once

#include "algorithms/compressors/builtin.h"

/* A part's message is a header followed by the plug-in's bytes. The header has a float that is NaN
 * unless all entries are finite, and the part's seed. */
size_t hs_plugin_compressor_bytes(const hs_compressor *, size_t count);
size_t hs_plugin_compressor_scratch(const hs_compressor *, size_t count);
void hs_plugin_compressor_compress(const hs_compressor *, hs_difference, hs_message_part);
void hs_plugin_compressor_check(const hs_compressor *, hs_message_part, uint32_t *damaged);
void hs_plugin_compressor_add(const hs_compressor *, float *out, float weight, hs_message_part);
