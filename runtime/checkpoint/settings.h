/* The settings that a checkpoint records, and how those of a run that resumes differ from them. */
#pragma once

#include "runtime/checkpoint/shard.h"
#include "runtime/config/config.h"

/* Adds Hearsay's settings and the program's own keys to a header's metadata. */
void hs_settings_record(hs_text *header, const hs_config *, const hearsay_plan *);

/* The value that a setting had in the checkpoint's run. */
hs_effective_value hs_settings_saved(const hs_shard *, const hs_setting *);

/* What has changed since the checkpoint. */
typedef struct {
    bool any;
    bool algorithm;   /* to one whose state has another meaning */
    bool timing;      /* the steps at which rounds begin and are applied, or their fragments */
    bool graph;       /* which ranks are neighbours */
    bool compression; /* any key of that section */
} hs_changes;

/* Compares Hearsay's settings, for a run that now has this many ranks. It returns
 * HEARSAY_ERROR_MISMATCH, with a clause about the checkpoint, for a change that is not allowed.
 * Unless `logger` is NULL, it logs the changes that are. */
hearsay_status hs_settings_compare(const hs_config *, int ranks, const hs_shard *, hs_changes *,
                                   const hs_logger *logger);

/* Logs each of the program's own keys that has changed, come or gone. */
void hs_settings_log_program_keys(const hs_config *, const hs_shard *, const hs_logger *);
