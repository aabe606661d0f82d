/* A sweep: every file, with every choice of the overrides, and every seed.
 *
 * Each such cell has a folder, OUTPUT/SETTING/seed-N, with its metrics and these files:
 *     experiment.ini    a copy, so that a later edit of the file does not reach it
 *     recipe    what it is a run of
 *     run.sh    runs it, behind the launcher that its arguments name
 *     log       its output
 *     outcome   see hs_preemption_write_outcome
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

const char *hs_file_of(const hs_sweep *, int setting);

/* The setting's value for the key of that override, or NULL unless it is the first of its key. The
 * last key changes fastest. */
const char *hs_chosen_override(const hs_sweep *, int setting, int override);

/* Its file, and the overrides in which settings differ. */
hs_path hs_label_of(const hs_sweep *, int setting);

/* Cells are numbered by setting, and then by seed. */
typedef struct {
    hs_path folder;
} hs_cell;

hs_cell hs_cell_at(const hs_sweep *, int index);

/* ---- cell.c ---- */

hs_path hs_in_cell(const hs_cell *, const char *name);

bool hs_cell_is_done(const hs_cell *);

/* Validates its experiment, and that its folder holds no other. With `writes` it makes the folder
 * ready, unless it is done. */
hearsay_status hs_prepare_cell(const hs_sweep *, int index, bool writes);

/* So that a shell reads it as one word. */
void hs_append_quoted(hs_text *, const char *word);

/* Appends nothing if it cannot be read. */
void hs_read_text(const char *path, hs_text *);
hearsay_status hs_write_text(const char *path, const hs_text *);

/* ---- launch.c. Each runs the cells that are not done, and waits for them ---- */

hearsay_status hs_sweep_here(const hs_sweep *);
hearsay_status hs_sweep_on_slurm(const hs_sweep *);

/* Fails if an array of this sweep's is still in the queue, even if this one is to run here. */
hearsay_status hs_check_queue(const hs_sweep *);

/* ---- table.c ---- */

/* The mean and the standard deviation over each setting's finished seeds. */
hearsay_status hs_print_sweep(const hs_sweep *);
