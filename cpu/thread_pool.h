/* Threads that share out a long loop, and sleep between loops. */
#pragma once

#include <hearsay.h>

typedef struct hs_team hs_team;

/* The caller is one of the `threads`. Loops of fewer than `least` entries are the caller's alone.
 */
hearsay_status hs_team_open(hs_team **, int threads, size_t least);
void hs_team_close(hs_team *);

typedef void hs_task(const void *job, size_t first, size_t end);

/* Covers [0, count) with ranges that start at multiples of HS_BLOCK, in no order. With no team, or
 * one that another thread is using, the caller does it all. */
void hs_team_run(hs_team *, hs_task *, const void *job, size_t count);
