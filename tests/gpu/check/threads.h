/* Runs the ranks of a job as threads of one process, for a GPU machine without libfabric. */
#pragma once

#include "tests/support/rank.h"

/* Returns when every rank has returned. A rank that fails ends the process. */
void run_ranks(rank_program *, int size);

/* Makes each session that the calling thread opens a job of one rank. */
void become_only_rank(void);
