/* The ranks that this process starts on its own host: all ranks under `hearsay run`, and one in
 * each task of `hearsay batch`. This module starts them, signals them, turns their exits into
 * notices, and ends those that outstay the run.
 *
 * Each rank leads its own process group, so that a signal reaches the rank's child processes too,
 * and only once. This process is the subreaper of all that the ranks start, so no process escapes
 * by outliving its parent. The ranks post their notices in a temporary directory, in which they are
 * also told of other ranks' exits. */
#pragma once

#include "tools/supervisor/run_state.h"

#include <signal.h>

typedef struct {
    int first, count; /* the ranks' numbers */
    char **program;
    const sigset_t *mask;      /* the signals that the ranks begin with blocked */
    const char *job_directory; /* under Slurm, where notices are passed on to; otherwise NULL */
    hs_run_state *run;

    hs_path directory;
    pid_t *processes; /* from rank `first` on; 0 once the rank has exited */
    int running;
    bool was_asked_to_stop;
    int signals_sent; /* to end the ranks */
} hs_local_ranks;

/* Makes the directory. Call hs_local_ranks_close if this succeeds. */
hearsay_status hs_local_ranks_open(hs_local_ranks *);

hearsay_status hs_local_ranks_start(hs_local_ranks *);

/* SIGTERM and SIGUSR1 go only to the process that will save a checkpoint for them, if the rank has
 * one. They would kill a wrapper script, or a data loader that the last steps need. */
void hs_local_ranks_forward(hs_local_ranks *, int signal);

/* Collects exits and notices, and ends the ranks if the run's grace has run out. */
void hs_local_ranks_poll(hs_local_ranks *);

/* Adds a notice from another host to the run's state, and tells the ranks if it is a failure. */
void hs_local_ranks_learn(hs_local_ranks *, hs_notice);

/* Kills every process that is left, and removes the directory. */
void hs_local_ranks_close(hs_local_ranks *);
