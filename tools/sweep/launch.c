/* Runs a sweep's cells: one after another here, or as a Slurm job array. */
#include "base/crc32.h"
#include "base/memory.h"
#include "tools/sweep/sweep.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { NOT_FOUND = 127 };

/* Returns the status as a shell would. The child ends if we do. Its standard output goes to that
 * file, which keeps ours for the table. */
static int run(char *const *command, int output)
{
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        dup2(output, STDOUT_FILENO);
        execvp(command[0], command);
        fprintf(stderr, "hearsay: cannot run %s: %s\n", command[0], strerror(errno));
        _exit(NOT_FOUND);
    }
    int how;
    if (child < 0 || waitpid(child, &how, 0) < 0)
        return NOT_FOUND;
    return WIFSIGNALED(how) ? 128 + WTERMSIG(how) : WEXITSTATUS(how);
}

static int count_cells(const hs_sweep *s)
{
    return hs_count_settings(s) * s->seeds.count;
}

/* ---- Here ---- */

static void show_end_of_log(const hs_cell *cell)
{
    run((char *[]){"tail", "-n", "4", "--", hs_in_cell(cell, "log").text, NULL}, STDERR_FILENO);
}

hearsay_status hs_sweep_here(const hs_sweep *s)
{
    hs_path self = {""}, ranks = hs_path_of("%d", s->ranks);
    if (readlink("/proc/self/exe", self.text, sizeof self.text - 1) < 0)
        self = hs_path_of("hearsay");
    for (int i = 0; i < count_cells(s); i++) {
        hs_cell cell = hs_cell_at(s, i);
        if (hs_cell_is_done(&cell))
            continue;
        fprintf(stderr, "hearsay: run %d of %d, in %s\n", i + 1, count_cells(s), cell.folder.text);
        hs_path script = hs_in_cell(&cell, "run.sh");
        char *command[] = {"sh", "--", script.text, self.text, "run", "-n", ranks.text, "--", NULL};
        int ending = run(command, STDERR_FILENO);
        if (ending != 0)
            show_end_of_log(&cell);
        if (ending == NOT_FOUND)
            return hs_fail(HEARSAY_ERROR_USAGE, "%s cannot be run", s->program.words[0]);
        hs_text line = {0};
        hs_append(&line, "%d\n", ending);
        hearsay_status status = hs_write_text(hs_in_cell(&cell, "status").text, &line);
        hs_text_free(&line);
        HS_TRY(status);
    }
    return HEARSAY_OK;
}

/* ---- On Slurm ---- */

/* By which a later sweep into the same folder finds the array. */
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

hearsay_status hs_check_queue(const hs_sweep *s)
{
    if (!s->uses_slurm && access(array_script(s).text, F_OK) != 0)
        return HEARSAY_OK;
    hs_path name = job_name(s, "--name");
    FILE *answer = tmpfile();
    char job[32] = "";
    int status =
        answer ? run((char *[]){"squeue", "--me", "-h", "-o%F", name.text, NULL}, fileno(answer))
               : 1;
    bool is_queued = answer && pread(fileno(answer), job, sizeof job - 1, 0) > 0;
    if (answer)
        fclose(answer);
    if (status != 0 && s->uses_slurm)
        return hs_fail(HEARSAY_ERROR_SYSTEM, "--slurm needs squeue and sbatch to work here");
    job[strcspn(job, "\n")] = '\0';
    if (is_queued)
        return hs_fail(HEARSAY_ERROR_USAGE,
                       "job %s is still working on %s: wait for it, or `scancel %s`", job,
                       s->output, job);
    return HEARSAY_OK;
}

/* Returns the number of tasks. */
static int write_array(const hs_sweep *s, hs_text *out)
{
    int tasks = 0;
    hs_append(out, "#!/bin/sh\nset --");
    for (int i = 0; i < count_cells(s); i++) {
        hs_cell cell = hs_cell_at(s, i);
        if (hs_cell_is_done(&cell))
            continue;
        hs_append(out, " \\\n");
        hs_append_quoted(out, cell.folder.text);
        tasks++;
    }
    hs_append(out, "\nshift \"$SLURM_ARRAY_TASK_ID\"\necho begun >\"$1/status\"\n"
                   "# Slurm sets this itself only from version 23.02.\n"
                   "export SLURM_JOB_END_TIME=\"${SLURM_JOB_END_TIME:-$(SLURM_TIME_FORMAT=%%s "
                   "squeue -h -o %%e "
                   "-j \"${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID\")}\"\n"
                   "sh -- \"$1/run.sh\" srun --mpi=none --kill-on-bad-exit=0 --wait=0 --no-kill\n"
                   "status=$?\necho $status >\"$1/status\"\nexit $status\n");
    return tasks;
}

static int count_begun(const hs_sweep *s)
{
    int count = 0;
    for (int i = 0; i < count_cells(s); i++) {
        hs_cell cell = hs_cell_at(s, i);
        hs_refresh_folder(cell.folder.text);
        count += access(hs_in_cell(&cell, "status").text, F_OK) == 0;
    }
    return count;
}

/* The user's options come later, and so win. */
static hearsay_status submit(const hs_sweep *s, const char *script, int tasks)
{
    hs_text log = {0};
    for (const char *at = s->output; *at; at++)
        hs_append(&log, *at == '%' ? "%%%%" : "%c", *at);
    hs_path ours[] = {job_name(s, "--job-name"), hs_path_of("--array=0-%d", tasks - 1),
                      hs_path_of("--ntasks=%d", s->ranks),
                      hs_path_of("--output=%s/slurm.log", hs_text_string(&log))};
    hs_text_free(&log);
    char **command = hs_allocate((size_t)s->slurm.count + 10, sizeof(char *), "a command");
    if (!command)
        return HEARSAY_ERROR_SYSTEM;
    int n = 0;
    command[n++] = "sbatch";
    command[n++] = "--wait";
    command[n++] = "--no-kill";
    command[n++] = "--open-mode=append";
    for (size_t i = 0; i < HS_COUNT(ours); i++)
        command[n++] = ours[i].text;
    for (int i = 0; i < s->slurm.count; i++)
        command[n++] = s->slurm.words[i];
    command[n] = (char *)script;
    fprintf(stderr, "hearsay: waiting for an array of %d runs. It goes on if you leave\n", tasks);
    int before = count_begun(s);
    run(command, STDERR_FILENO); /* the cells tell how they ended */
    free(command);
    if (count_begun(s) > before)
        return HEARSAY_OK;
    return hs_fail(HEARSAY_ERROR_SYSTEM,
                   "no run began: the array was refused or cancelled, or its nodes do not see %s",
                   s->output);
}

hearsay_status hs_sweep_on_slurm(const hs_sweep *s)
{
    hs_path path = array_script(s);
    hs_text script = {0};
    int tasks = write_array(s, &script);
    hearsay_status status = tasks > 0 ? hs_write_text(path.text, &script) : HEARSAY_OK;
    hs_text_free(&script);
    return status < 0 || tasks == 0 ? status : submit(s, path.text, tasks);
}
