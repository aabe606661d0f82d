/* Runs a sweep's cells: one after another here, or as Slurm job arrays. The commands that it
 * starts write to standard error, which keeps standard output free for the table. */
#include "base/crc32.h"
#include "base/memory.h"
#include "tools/supervisor/slurm.h"
#include "tools/sweep/sweep.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* ---- Here ---- */

hearsay_status hs_sweep_run_here(const hs_sweep *s)
{
    hs_path self = hs_process_own_program(), ranks = hs_path_of("%d", s->ranks);
    for (int i = 0; i < s->cells.count; i++) {
        const char *cell = s->cells.words[i];
        if (hs_cell_is_done(cell))
            continue;
        fprintf(stderr, "hearsay: run %d of %d, in %s\n", i + 1, s->cells.count, cell);
        hs_path script = hs_cell_file(cell, "run.sh"), log = hs_cell_file(cell, "log");
        char *command[] = {"sh", "--", script.text, self.text, "run", "-n", ranks.text, "--", NULL};
        int ending = hs_process_run(command, STDERR_FILENO);
        if (ending != 0)
            hs_process_run((char *[]){"tail", "-n", "4", "--", log.text, NULL}, STDERR_FILENO);
        if (ending == HS_NOT_FOUND)
            return hs_fail(HEARSAY_ERROR_USAGE, "%s cannot be run", s->program[0]);
        hs_path line = hs_path_of("%d\n", ending);
        HS_TRY(hs_text_file_write(hs_cell_file(cell, "status").text,
                                  &(hs_text){line.text, strlen(line.text)}));
    }
    return HEARSAY_OK;
}

/* ---- On Slurm ---- */

/* The job's name depends only on the output folder, so a later sweep into that folder can find the
 * array. */
static hs_path job_name(const hs_sweep *s, const char *option)
{
    hs_path whole = {""};
    const char *path = realpath(s->output, whole.text) ? whole.text : s->output;
    return hs_path_of("%s=sweep-%08x", option, hs_crc32(0, path, strlen(path)));
}

static hs_path array_script(const hs_sweep *s)
{
    return hs_path_of("%s%s/array.sh", *s->output == '-' ? "./" : "", s->output);
}

hearsay_status hs_sweep_check_queue(const hs_sweep *s)
{
    if (!s->uses_slurm && access(array_script(s).text, F_OK) != 0)
        return HEARSAY_OK;
    hs_path name = job_name(s, "--name");
    hs_text answer = {0};
    int status =
        hs_process_capture((char *[]){"squeue", "--me", "-h", "-o%F", name.text, NULL}, &answer);
    const char *jobs = hs_text_string(&answer);
    hs_path job = hs_path_of("%.*s", (int)strcspn(jobs, "\n"), jobs);
    hs_text_free(&answer);
    if (status != 0 && s->uses_slurm)
        return hs_fail(HEARSAY_ERROR_SYSTEM, "--slurm needs squeue and sbatch to work here");
    if (*job.text)
        return hs_fail(HEARSAY_ERROR_USAGE,
                       "job %s is still working on %s: wait for it, or `scancel %s`", job.text,
                       s->output, job.text);
    return HEARSAY_OK;
}

/* Writes a batch script with a task for each of up to `most` cells that are not done, from cell
 * `*next` on. Moves `*next` past those cells, and returns the number of tasks. */
static int write_array(const hs_sweep *s, int *next, int most, hs_text *out)
{
    int tasks = 0;
    hs_append(out, "#!/bin/sh\nset --");
    for (; *next < s->cells.count && tasks < most; ++*next) {
        if (hs_cell_is_done(s->cells.words[*next]))
            continue;
        hs_append(out, " \\\n");
        hs_process_quote(out, s->cells.words[*next]);
        tasks++;
    }
    hs_append(out, "\nshift \"$SLURM_ARRAY_TASK_ID\"\necho begun >\"$1/status\"\nexport PATH\n"
                   "exec sh -- \"$1/run.sh\"");
    hs_process_quote(out, hs_process_own_program().text);
    hs_append(out, " batch --no-requeue --status \"$1/status\" --\n");
    return tasks;
}

static int count_begun(const hs_sweep *s)
{
    int count = 0;
    for (int i = 0; i < s->cells.count; i++) {
        hs_refresh_folder(s->cells.words[i]);
        count += access(hs_cell_file(s->cells.words[i], "status").text, F_OK) == 0;
    }
    return count;
}

/* Slurm expands a percent sign in the path, unless the path has a backslash. It then drops single
 * backslashes, and handles only an absolute path correctly. */
static hs_path log_option(const hs_sweep *s)
{
    hs_path folder = hs_path_absolute(s->output);
    char doubled = strchr(folder.text, '\\') ? '\\' : '%';
    hs_text escaped = {0};
    for (const char *at = folder.text; *at; at++)
        hs_append(&escaped, *at == doubled ? "%c%c" : "%c", *at, *at);
    hs_path option = hs_path_of("--output=%s/slurm.log", hs_text_string(&escaped));
    hs_text_free(&escaped);
    return option;
}

/* The user's options follow ours on sbatch's command line, and so override them. */
static hearsay_status submit(const hs_sweep *s, const char *script, int tasks)
{
    hs_path name = job_name(s, "--job-name"), array = hs_path_of("--array=0-%d", tasks - 1);
    hs_path ranks = hs_path_of("--ntasks=%d", s->ranks), output = log_option(s);
    char *ours[] = {"sbatch",  "--wait",   "--no-kill", "--open-mode=append",
                    name.text, array.text, ranks.text,  output.text};
    size_t theirs = (size_t)s->slurm.count;
    char **command;
    HS_TRY(HS_ALLOCATE(command, HS_COUNT(ours) + theirs + 2, "a command"));
    memcpy(mempcpy(command, ours, sizeof ours), s->slurm.words, theirs * sizeof *command);
    command[HS_COUNT(ours) + theirs] = (char *)script;
    fprintf(stderr, "hearsay: waiting for an array of %d runs. It goes on if you leave\n", tasks);
    int before = count_begun(s);
    hs_process_run(command, STDERR_FILENO); /* the cells' files tell how they ended */
    free(command);
    if (count_begun(s) > before)
        return HEARSAY_OK;
    return hs_fail(HEARSAY_ERROR_SYSTEM,
                   "no run began: the array was refused or cancelled, or its nodes do not see %s",
                   s->output);
}

/* More cells than the site allows in an array make several arrays, one after another. */
hearsay_status hs_sweep_run_on_slurm(const hs_sweep *s)
{
    int64_t allowed = hs_slurm_read_site().max_array_tasks;
    int most = allowed > 0 && allowed < HS_MAX_CELLS ? (int)allowed : HS_MAX_CELLS;
    hs_path path = array_script(s);
    for (int next = 0;;) {
        hs_text script = {0};
        int tasks = write_array(s, &next, most, &script);
        hearsay_status status = tasks > 0 ? hs_text_file_write(path.text, &script) : HEARSAY_OK;
        hs_text_free(&script);
        if (status < 0 || tasks == 0)
            return status;
        if (tasks == most && next < s->cells.count)
            fprintf(stderr,
                    "hearsay: this site allows %d runs in an array (MaxArraySize). The rest are "
                    "submitted when these have ended, by this command or by its repetition\n",
                    most);
        HS_TRY(submit(s, path.text, tasks));
    }
}
