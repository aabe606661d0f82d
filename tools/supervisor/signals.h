/* The signals that a supervising process takes in its loop, and the clock of that loop. */
#pragma once

#include <signal.h>
#include <stdbool.h>

typedef struct {
    sigset_t handled;
    sigset_t original; /* the mask that this process began with, which its children get */
    double read_at;    /* by hs_now */
} hs_signals;

/* Blocks all signals, since any may be meant for the ranks. */
void hs_signals_open(hs_signals *);

/* Waits up to `seconds`, which are less than 1, or until a child exits. Returns a signal to
 * forward, or 0. */
int hs_signals_wait(hs_signals *, double seconds);

/* The seconds since the last call. A long gap means that this process was suspended, probably along
 * with all that it waits for, and counts as one second. */
double hs_signals_elapsed(hs_signals *);
