/* A sweep: every file, with every choice of the overrides, and every seed.
 *
 * Each such cell has a folder, OUTPUT/SETTING/seed-N, with its metrics and these files:
 *     recipe    what it is a run of
 *     run.sh    runs it, behind the launcher that its arguments name
 *     log       its output
 *     outcome   see hs_tell_outcome
 *     status    of run.sh
 */
#pragma once

#include "base/files.h"
#include "base/text.h"

enum { HS_MOST_CELLS = 10000 };

typedef struct {
    char **words;
    int count;
} hs_words;

typedef struct {
    hs_words files, overrides, seeds, program;
    hs_words slurm; /* options for sbatch */
    bool uses_slurm;
    const char *output;
    int ranks;
} hs_sweep;

/* ---- grid.c ---- */

/* A key that is given several times has those values to choose from. Beyond HS_MOST_CELLS it gives
 * any greater number. */
int hs_count_settings(const hs_sweep *);

/* Cells are numbered by setting, and then by seed. */
typedef struct {
    hs_path name; /* of its setting */
    hs_path folder;
} hs_cell;

hs_cell hs_cell_at(const hs_sweep *, int index);

bool hs_cell_is_done(const hs_cell *);

/* Validates its experiment, and that its folder holds no other. With `writes` it makes the folder
 * ready, unless it is done. */
hearsay_status hs_prepare_cell(const hs_sweep *, int index, bool writes);

/* So that a shell reads it as one word. */
void hs_append_quoted(hs_text *, const char *word);

hearsay_status hs_write_text(const char *path, const hs_text *);

/* ---- launch.c. Each runs the cells that are not done, and waits for them ---- */

hearsay_status hs_sweep_here(const hs_sweep *);
hearsay_status hs_sweep_on_slurm(const hs_sweep *);

/* Fails if an array of this sweep's is still in the queue. */
hearsay_status hs_check_queue(const hs_sweep *);

/* ---- table.c ---- */

/* The mean and the standard deviation over each setting's finished seeds. */
hearsay_status hs_print_sweep(const hs_sweep *);
