/* A keepalive is a file that live processes keep rewriting. A reader times the changes by its own
 * clock, so the hosts' clocks need not agree. */
#pragma once

#include "base/files.h"

#include <stdint.h>

typedef struct {
    hs_path path;

    /* For a reader. */
    uint64_t value;
    double changed_at;
} hs_keepalive;

void hs_keepalive_write(const hs_keepalive *);

/* Sets `changed_at` to `now` if the file differs from the last time. */
void hs_keepalive_read(hs_keepalive *, double now);
