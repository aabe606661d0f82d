/* The algorithms and compressors that an experiment may name: built in, registered by the program,
 * or loaded from the shared objects that the experiment names. */
#pragma once

#include "runtime/config/ini.h"

#include <hearsay/algorithm.h>

enum { HS_MOST_REGISTERED = 32, HS_REGISTRY_CAPACITY = 64 };

/* Starts zeroed. The lists of names end in NULL. */
typedef struct {
    const hearsay_algorithm *algorithms[HS_REGISTRY_CAPACITY];
    const char *algorithm_names[HS_REGISTRY_CAPACITY];
    const hearsay_compressor *compressors[HS_REGISTRY_CAPACITY]; /* NULL for one that is built in */
    const char *method_names[HS_REGISTRY_CAPACITY];
    void *libraries[2];
} hs_registry;

/* `ini` may be NULL. Call hs_registry_close whatever the result. */
hearsay_status hs_registry_open(hs_registry *, const hs_ini *ini);
void hs_registry_close(hs_registry *);
