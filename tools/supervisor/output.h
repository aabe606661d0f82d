/* The output of a task and of its rank. It normally goes to srun, and so is lost with srun's node.
 * Once nobody reads it, it would also block the rank. So it passes through this module, which can
 * divert it to a file, beginning with the latest output that srun may never have written. */
#pragma once

#include "base/error.h"

/* Takes over this process's standard output and standard error, which children then inherit. */
hearsay_status hs_output_open(void);

/* From now on the output is appended to the file, and srun gets only what it takes at once. Later
 * calls do nothing. */
void hs_output_divert(const char *path);

/* Passes on the rest of the output. The children must have ended. */
void hs_output_close(void);
