/* The values that name a file or a folder.
 *
 * People type them as they would in a shell, so a leading `~` or `~user`, `$NAME` and `${NAME}` are
 * expanded, and `\$` is a dollar sign. A name that cannot be expanded is an error. A path that
 * exists exactly as it is typed is not expanded, since it may hold an earlier run's checkpoints.
 */
#pragma once

#include "base/log.h"
#include "runtime/config/ini.h"

/* Sets the entry's `path`, unless it is set already. The value must not be empty. */
hearsay_status hs_paths_resolve(const hs_ini *, hs_ini_entry *);

/* Warns if the entry's path has a `~` or a variable that was taken as typed. */
void hs_paths_warn(const hs_ini_entry *, const hs_logger *);

/* Appends the value that expands to `path`. */
void hs_paths_escape(hs_text *, const char *path);
