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

/* Runs a command, and returns its status as a shell would. The child gets SIGTERM if this process
 * ends. Its standard output goes to `output`, which keeps our own free for the table. */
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

/* ---- Here ---- */

hearsay_status hs_sweep_run_here(const hs_sweep *s)
{
    hs_path self = {""}, ranks = hs_path_of("%d", s->ranks);
    if (readlink("/proc/self/exe", self.text, sizeof self.text - 1) < 0)
        self = hs_path_of("hearsay");
    for (int i = 0; i < s->cells.count; i++) {
        const char *cell = s->cells.words[i];
        if (hs_cell_is_done(cell))
            continue;
        fprintf(stderr, "hearsay: run %d of %d, in %s\n", i + 1, s->cells.count, cell);
        hs_path script = hs_cell_file(cell, "run.sh"), log = hs_cell_file(cell, "log");
        char *command[] = {"sh", "--", script.text, self.text, "run", "-n", ranks.text, "--", NULL};
        int ending = run(command, STDERR_FILENO);
        if (ending != 0)
            run((char *[]){"tail", "-n", "4", "--", log.text, NULL}, STDERR_FILENO);
        if (ending == NOT_FOUND)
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

/* Writes the batch script, with a task for each cell that is not done. Returns the number of tasks.
 */
static int write_array(const hs_sweep *s, hs_text *out)
{
    int tasks = 0;
    hs_append(out, "#!/bin/sh\nset --");
    for (int i = 0; i < s->cells.count; i++) {
        if (hs_cell_is_done(s->cells.words[i]))
            continue;
        hs_append(out, " \\\n");
        hs_sweep_quote(out, s->cells.words[i]);
        tasks++;
    }
    hs_append(out, "\nshift \"$SLURM_ARRAY_TASK_ID\"\necho begun >\"$1/status\"\n"
                   "# Slurm sets this itself only from version 23.02.\n"
                   "export SLURM_JOB_END_TIME=\"${SLURM_JOB_END_TIME:-$(SLURM_TIME_FORMAT=%%s "
                   "squeue -h -o %%e -j \"${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID\")}\"\n"
                   "sh -- \"$1/run.sh\" srun --mpi=none --kill-on-bad-exit=0 --wait=0 --no-kill\n"
                   "status=$?\necho $status >\"$1/status\"\nexit $status\n");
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

/* The user's options follow ours on sbatch's command line, and so override them. */
static hearsay_status submit(const hs_sweep *s, const char *script, int tasks)
{
    hs_text log = {0};
    for (const char *at = s->output; *at; at++)
        hs_append(&log, *at == '%' ? "%%%%" : "%c", *at);
    hs_path name = job_name(s, "--job-name"), array = hs_path_of("--array=0-%d", tasks - 1);
    hs_path ranks = hs_path_of("--ntasks=%d", s->ranks);
    hs_path output = hs_path_of("--output=%s/slurm.log", hs_text_string(&log));
    hs_text_free(&log);
    char *ours[] = {"sbatch",  "--wait",   "--no-kill", "--open-mode=append",
                    name.text, array.text, ranks.text,  output.text};
    size_t theirs = (size_t)s->slurm.count;
    char **command;
    HS_TRY(HS_ALLOCATE(command, HS_COUNT(ours) + theirs + 2, "a command"));
    memcpy(mempcpy(command, ours, sizeof ours), s->slurm.words, theirs * sizeof *command);
    command[HS_COUNT(ours) + theirs] = (char *)script;
    fprintf(stderr, "hearsay: waiting for an array of %d runs. It goes on if you leave\n", tasks);
    int before = count_begun(s);
    run(command, STDERR_FILENO); /* the cells' files tell how they ended */
    free(command);
    if (count_begun(s) > before)
        return HEARSAY_OK;
    return hs_fail(HEARSAY_ERROR_SYSTEM,
                   "no run began: the array was refused or cancelled, or its nodes do not see %s",
                   s->output);
}

hearsay_status hs_sweep_run_on_slurm(const hs_sweep *s)
{
    hs_path path = array_script(s);
    hs_text script = {0};
    int tasks = write_array(s, &script);
    hearsay_status status = tasks > 0 ? hs_text_file_write(path.text, &script) : HEARSAY_OK;
    hs_text_free(&script);
    return status < 0 || tasks == 0 ? status : submit(s, path.text, tasks);
}
