/* What a supervisor knows of a run, and what it concludes: whether the run is over, and its exit
 * status. The knowledge comes from notices and from the outcome file, so every process that reads
 * them comes to the same conclusions. `hearsay run` and `hearsay batch` both use these rules.
 *
 * A *member* is a rank that the others have not excluded. The run is *over* once no process that is
 * left can add to its result. Those processes get `grace` seconds, and are then ended. */
#pragma once

#include "transport/notices.h"
#include "transport/transport.h"

/* In seconds. */
#define HS_DEFAULT_GRACE 10.0
#define HS_TERM_TO_KILL 3.0

typedef struct {
    bool is_lost, has_exited, exited_late;
    int how;      /* the wait status */
    int64_t time; /* of the exit */
} hs_rank_state;

/* It is too large for a stack. */
typedef struct {
    double grace;
    /* In a Slurm job, a rank that fails after the run's end does not cut short what the others
     * still do, such as writing the model. */
    bool is_slurm_job;
    int size;             /* 0 until a notice gives it */
    hs_path outcome_file; /* which the library writes when the run finishes or stops */

    /* Ranks are silent until they open a session, and for good if they cannot reach the notices or
     * were linked with a library that posts none. `may_continue` is a guess for that time. */
    bool has_opened, may_continue;
    int recovery_seconds; /* or 0, if the run does not go on after a loss */
    bool has_saved;

    /* The clock stands still while the job is suspended. */
    double now, failed_at, over_at;

    int failures; /* of those that can end the run */
    hs_rank_state ranks[HS_MAX_RANKS];
} hs_run_state;

/* Returns the process's only state. Unless this job has its own HEARSAY_OUTCOME, this sets it to a
 * file in `directory`. */
hs_run_state *hs_run_state_open(double grace, bool is_slurm_job, const char *directory);

/* Returns false if the notice says nothing new about the run. */
bool hs_run_state_add(hs_run_state *, hs_notice);

/* The same, for hs_notices_read. */
void hs_run_state_visit(void *run, hs_notice);

/* Moves the clock on, and notes the time if the run is over. */
void hs_run_state_advance(hs_run_state *, double seconds);

/* The seconds since the grace ran out. They are negative until then. */
double hs_run_state_overdue(const hs_run_state *);

/* True if a failure has ended the run for all ranks. */
bool hs_run_state_has_failed(const hs_run_state *);
bool hs_run_state_members_have_exited(const hs_run_state *);

/* True if the run has saved a checkpoint and stopped, so that it is to be resumed. */
bool hs_run_state_has_stopped(const hs_run_state *);

/* 0 if every member exited with 0, and otherwise the status of the first failure that counts. If a
 * member's exit is not known, and there is no such failure, it is `if_unknown`. */
int hs_run_state_exit_status(const hs_run_state *, int if_unknown);
