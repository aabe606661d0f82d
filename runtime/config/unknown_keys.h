/* Diagnostics for keys that match no option, for config.c. A key in a section of the program's own
 * is allowed. A key in one of Hearsay's sections, or in a misspelling of one, is an error whose
 * message suggests what was meant. */
#pragma once

#include "runtime/config/registry.h"

/* The algorithm and the compressor plug-in that the experiment has chosen from the registry, whose
 * options count as known. Either may be NULL. */
typedef struct {
    const hs_registry *registry;
    const hearsay_algorithm *algorithm;
    const hearsay_compressor *compressor;
} hs_selection;

/* Fails on the first key that is neither an option nor in a section of the program's. */
hearsay_status hs_config_check_unknown_keys(const hs_ini *, hs_selection);
