/* Running a plug-in's compressor, which knows only the host's memory, for any device. */
#pragma once

#include "algorithms/compressors/builtin.h"

/* A part's message opens with one float, which is not finite unless all the entries were, and with
 * its seed. */
size_t hs_plugin_compressor_bytes(const hs_compressor *, size_t count);
size_t hs_plugin_compressor_scratch(const hs_compressor *, size_t count);
void hs_plugin_compressor_compress(const hs_compressor *, hs_difference, hs_message_part);
void hs_plugin_compressor_check(const hs_compressor *, hs_message_part, uint32_t *damaged);
void hs_plugin_compressor_add(const hs_compressor *, float *out, float weight, hs_message_part);
