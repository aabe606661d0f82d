/* Takes a task's work out of the reach of Slurm's signals.
 *
 * Under proctrack/linuxproc and proctrack/pgid, Slurm signals every process that descends from a
 * task or shares its group. A wrapper script and a data loader's workers would then die before the
 * rank has saved. So the task leaves its work to a process that is neither, and stays behind to
 * pass on the signals that it gets. The detached process must end once the task has. */
#pragma once

#include "base/error.h"
#include "tools/supervisor/signals.h"

/* Returns only in the detached process, or with an error. The task exits with the status that is
 * given to hs_detach_finish. `*link` joins the two. */
hearsay_status hs_detach(hs_signals *, int *link);

/* Returns a signal that the task got, SIGKILL if the task is gone, or else 0. It does not wait. */
int hs_detach_next_signal(int link);

void hs_detach_finish(int link, int status);
