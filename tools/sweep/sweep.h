/* The parts of `hearsay sweep`, which runs a program over a grid of experiments.
 *
 * A setting is one experiment file with one value for each overridden key. A cell is one setting
 * with one seed; cells are numbered by setting, and then by seed. All of a sweep's state is in the
 * cells' folders, so the same command can be given again, and runs only what is not done.
 *
 * A cell's folder, OUTPUT/SETTING/seed-N, has the run's metrics and these files:
 *     experiment.ini  a copy, so that a later edit of the original does not reach the cell
 *     recipe          the ranks, program and settings, which a later sweep must match
 *     run.sh          runs the cell under the launcher that its arguments name
 *     log             the ranks' output
 *     outcome         how the run ended: see hs_preemption_write_outcome
 *     status          the exit status of run.sh
 *     version         2, or absent if version 0.1.0 made the cell
 */
#pragma once

#include "base/files.h"
#include "tools/report/text_file.h"
#include "tools/supervisor/process.h"

enum { HS_MAX_CELLS = 10000 };

typedef struct {
    char **words;
    int count;
} hs_words;

typedef struct {
    hs_words files, overrides;
    hs_words slurm; /* options for sbatch */
    char **scratch; /* for hs_grid_overrides, with room for all overrides and two more */
    hs_words seeds; /* a NULL stands for the seed of the experiment file */
    hs_words cells; /* their folders */
    char **program; /* and its arguments, which end in a NULL */
    bool uses_slurm;
    const char *output;
    int ranks;
} hs_sweep;

/* ---- grid.c ---- */

void hs_words_sort(hs_words);

/* A key that is given several times has each of those values in turn, and the last key changes
 * fastest. A count above HS_MAX_CELLS comes back as HS_MAX_CELLS + 1. */
int hs_grid_count_settings(const hs_sweep *);

const char *hs_grid_file(const hs_sweep *, int setting);

/* The setting's override for each key that has at least `least_values` values (1 or 2), in the
 * order of the command line. The list lies in the sweep's scratch memory until the next call. */
hs_words hs_grid_overrides(const hs_sweep *, int setting, int least_values);

/* The name of the setting's file, and the overrides in which settings differ. */
hs_path hs_grid_label(const hs_sweep *, int setting);

hs_path hs_grid_folder(const hs_sweep *, int cell);

/* ---- cell.c ---- */

hs_path hs_cell_file(const char *folder, const char *name);

bool hs_cell_is_done(const char *folder);

/* Validates the cell's experiment, and fails if its folder holds the work of another recipe. With
 * `writes` it also writes the folder's files, unless the cell is done. */
hearsay_status hs_cell_prepare(const hs_sweep *, int cell, bool writes);

/* ---- launch.c ---- */

/* Each of these runs the cells that are not done, and waits for them. */
hearsay_status hs_sweep_run_here(const hs_sweep *);
hearsay_status hs_sweep_run_on_slurm(const hs_sweep *);

/* Fails if an earlier sweep's job array for this folder is still in Slurm's queue, even if this
 * sweep is to run here. */
hearsay_status hs_sweep_check_queue(const hs_sweep *);

/* ---- table.c ---- */

/* Prints the mean and the standard deviation over each setting's finished seeds. */
hearsay_status hs_sweep_print_table(const hs_sweep *);
