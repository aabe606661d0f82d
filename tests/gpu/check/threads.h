/* Ranks as threads of one process, for a machine that has no libfabric. */
#pragma once

#include "tests/support/rank.h"

/* Returns when every rank has. A rank that fails ends the process. */
void run_ranks(rank_program *, int size);
