/* Keys that match no option: the program's own, or mistakes to explain. */
#pragma once

#include "runtime/config/registry.h"

/* What the experiment has chosen from its menu. Either may be NULL. */
typedef struct {
    const hs_registry *registry;
    const hearsay_algorithm *algorithm;
    const hearsay_compressor *compressor;
} hs_selection;

/* Fails on the first key that is neither an option nor in a section of the program's. */
hearsay_status hs_config_check_unknown_keys(const hs_ini *, hs_selection);
