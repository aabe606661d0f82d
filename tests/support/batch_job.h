/* Submits a job of `hearsay batch` to the virtual cluster's Slurm, and follows its state. */
#pragma once

#include "tests/support/cluster.h"
#include "tests/support/rank.h"

#define SBATCH ON_HEAD "sbatch "
#define CONTINUES "faults.on_failure=continue "

void await_success(const char *command);
const char *state_of(const char *id);
void await_state(const char *id, const char *state);

/* Waits until job 1 has left its nodes, and expects that state and exit status. */
void expect_end(const char *state, int status);

/* Starts the nodes, and writes the script `rank`, which runs the rank program as its child. */
void set_up_nodes(const char *nodes);

/* Submits a user's own script, which runs `commands` first, and waits until its ranks train. */
void submit_job(int ranks, const char *commands, const char *arguments);
