/* Diagnostics for keys that match no option, for config.c. A key in a section of the program's own
 * is allowed. A key in one of Hearsay's sections, or in a misspelling of one, is an error whose
 * message suggests what was meant. */
#pragma once

#include "runtime/config/config.h"

/* Fails on the first key that is neither an option nor in a section of the program's. The options
 * of the configuration's algorithm and compressor plug-in count, and either may be NULL. */
hearsay_status hs_config_check_unknown_keys(const hs_config *);

/* Warns of each key in another section that seems to be meant for Hearsay, as `directory` under
 * [ckpt] does, unless the program has asked for it. That is no error, because the program may ask
 * later, or read the file by itself. */
void hs_config_warn_of_stray_keys(const hs_config *, const hs_logger *);
