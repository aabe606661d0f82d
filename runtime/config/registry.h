/* The registry of the algorithms and compressors that an experiment may name. They are built in,
 * registered by the program (hearsay_register_algorithm and hearsay_register_compressor), or loaded
 * from the shared objects that the experiment names. Of two with the same name, the later in that
 * order wins. Each configuration (config.h) owns a registry. */
#pragma once

#include "runtime/config/ini.h"

#include <hearsay/algorithm.h>

enum { HS_MAX_REGISTERED = 32, HS_REGISTRY_CAPACITY = 64 };

/* Starts zeroed. Each list of names ends in NULL, and is parallel to the list above it. */
typedef struct {
    const hearsay_algorithm *algorithms[HS_REGISTRY_CAPACITY];
    const char *algorithm_names[HS_REGISTRY_CAPACITY];
    const hearsay_compressor *compressors[HS_REGISTRY_CAPACITY]; /* NULL for a built-in method */
    const char *method_names[HS_REGISTRY_CAPACITY];
    void *libraries[2]; /* from dlopen, or NULL */
} hs_registry;

/* Fills the registry, and loads the plug-ins that `ini` names unless `ini` is NULL. Call
 * hs_registry_close whatever the result. */
hearsay_status hs_registry_open(hs_registry *, const hs_ini *ini);
void hs_registry_close(hs_registry *);
