/* Starts a rank on a host of the virtual cluster (cluster.h), with no launcher. */
#pragma once

#include "tests/support/process.h"

/* `host` counts from 0, and rank 0 must be on host 0. `settings` are for HEARSAY_SET. */
process start_on_host(int host, int rank, int size, const char *program, const char *settings);
