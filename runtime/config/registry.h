/* The algorithms and compressors that an experiment may name: built in, registered by the program,
 * or loaded from the shared objects that the experiment names. */
#pragma once

#include "runtime/config/ini.h"

#include <hearsay/algorithm.h>

enum { HS_MOST_REGISTERED = 32, HS_MENU_ROOM = 64 };

/* Starts zeroed. The lists of names end in NULL. */
typedef struct {
    const hearsay_algorithm *algorithms[HS_MENU_ROOM];
    const char *algorithm_names[HS_MENU_ROOM];
    const hearsay_compressor *compressors[HS_MENU_ROOM]; /* NULL for one that is built in */
    const char *method_names[HS_MENU_ROOM];
    void *libraries[2];
} hs_menu;

/* `ini` may be NULL. Call hs_menu_close whatever the result. */
hearsay_status hs_menu_open(hs_menu *, const hs_ini *ini);
void hs_menu_close(hs_menu *);
