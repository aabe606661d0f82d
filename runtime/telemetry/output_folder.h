/* The folder that a run writes its configuration, metrics and timeline into.
 *
 * No run overwrites another. The first run has run.output itself, and later ones have run-2, run-3
 * and so on within it. A folder belongs to the run that created its config.ini.
 */
#pragma once

#include "base/files.h"
#include "runtime/config/config.h"
#include "runtime/engine/engine.h"

/* One rank's view of the run that it writes output for. */
typedef struct {
    int number; /* of the run's folder, from 1 */
    int rank, ranks;
    size_t parameters;
    int64_t step; /* from which the run goes on; records of later steps are dropped */
} hs_run;

hs_path hs_output_folder(const hs_config *, int number);

/* For rank 0. Writes the resolved configuration into the first folder that has none, and sets
 * `*number` to that folder's. A run that resumes passes the number that it had, and keeps it if
 * that folder is still there. */
hearsay_status hs_output_claim(const hs_config *, const hs_logger *, int *number);

/* Opens the file `name` in the run's folder, creating both as needed, and sets `*path`. Returns the
 * descriptor, or -1 with the reason in errno. */
int hs_output_create(const hs_config *, int number, const char *name, int flags, hs_path *path);

/* Fails with a message that names `path` and the reason in errno. */
hearsay_status hs_output_cannot_write(const char *path);

/* Gives the timeline, unless it is NULL, its file in the run's folder. */
hearsay_status hs_output_attach_timeline(hs_timeline *, const hs_config *, const hs_network *,
                                         hs_run);
