/* Keys that match no option: the program's own, or mistakes to explain. */
#pragma once

#include "algorithms/algorithm.h"
#include "runtime/ini.h"

/* The option of this key, or NULL. `algorithm` may be NULL, for the common ones alone. */
const hs_option *hs_find_option(const hs_algorithm *algorithm, const char *key);

/* Fails on the first key that is neither an option nor in a section of the program's. `chosen` is
 * an index of hs_algorithms, or -1 if the experiment names none. */
hearsay_status hs_refuse_strays(const hs_ini *, int chosen);
