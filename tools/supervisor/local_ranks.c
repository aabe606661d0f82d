#include "tools/supervisor/local_ranks.h"

#include "base/clock.h"
#include "base/memory.h"
#include "tools/supervisor/process.h"
#include "transport/bootstrap/launch.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* ---- Starting ---- */

hearsay_status hs_local_ranks_open(hs_local_ranks *l)
{
    const char *temporary = hs_process_variable("TMPDIR", "/tmp");
    if (!hs_process_make_directory(temporary, "hearsay", &l->directory))
        return hs_fail(HEARSAY_ERROR_SYSTEM, "cannot make a folder in %s (%s): set TMPDIR",
                       temporary, strerror(errno));
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    return HEARSAY_OK;
}

/* Does what srun does for a task: it gives the rank its number and its input. */
static void prepare_rank_of_run(int rank)
{
    setenv("HEARSAY_RANK", hs_path_of("%d", rank).text, 1);
    /* Outside the terminal's foreground group, a read from it would stop the rank. */
    int nothing = rank > 0 || isatty(STDIN_FILENO) ? open("/dev/null", O_RDONLY | O_CLOEXEC) : -1;
    if (nothing >= 0)
        dup2(nothing, STDIN_FILENO);
}

static _Noreturn void become_rank(const hs_local_ranks *l, int rank, pid_t parent)
{
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        _exit(1);
    if (!l->job_directory)
        prepare_rank_of_run(rank);
    sigprocmask(SIG_SETMASK, l->mask, NULL);
    execvp(l->program[0], l->program);
    if (l->job_directory && errno == ENOENT) /* srun also looks in the working directory */
        execv(l->program[0], l->program);
    int error = errno;
    if (rank == l->first)
        fprintf(stderr, "hearsay: cannot run %s: %s\n", l->program[0], strerror(error));
    _exit(error == ENOENT ? HS_NOT_FOUND : HS_NOT_EXECUTABLE);
}

hearsay_status hs_local_ranks_start(hs_local_ranks *l)
{
    HS_TRY(HS_ALLOCATE(l->processes, (size_t)l->count, "the ranks"));
    for (pid_t parent = getpid(); l->running < l->count; l->running++) {
        int rank = l->first + l->running;
        pid_t child = fork();
        if (child == 0)
            become_rank(l, rank, parent);
        if (child < 0)
            return hs_fail(HEARSAY_ERROR_SYSTEM, "cannot start rank %d: %s", rank, strerror(errno));
        setpgid(child, child);
        l->processes[l->running] = child;
    }
    return HEARSAY_OK;
}

/* ---- Signals ---- */

static void signal_group(pid_t leader, int signal)
{
    if (leader > 0 && kill(-leader, signal) != 0)
        kill(leader, signal);
}

/* Returns the rank's process that catches pre-emption's signals, or 0. */
static pid_t find_catcher(const hs_local_ranks *l, int rank)
{
    hs_path path = hs_notice_path(l->directory.text, (hs_notice){HS_NOTICE_CATCHER, rank});
    int file = open(path.text, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return 0;
    struct flock lock = {.l_type = F_RDLCK};
    bool is_held = fcntl(file, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
    close(file);
    return is_held ? lock.l_pid : 0;
}

/* One host's signal stops the whole run, perhaps before another host's has arrived. That one would
 * then kill a rank that has already done what it asks. */
void hs_local_ranks_forward(hs_local_ranks *l, int signal)
{
    bool asks_to_stop = signal == SIGTERM || signal == SIGUSR1;
    bool is_late = asks_to_stop && l->job_directory && !l->was_asked_to_stop &&
                   hs_run_state_has_stopped(l->run);
    l->was_asked_to_stop |= asks_to_stop;
    for (int i = 0; i < l->count && !is_late; i++) {
        pid_t catcher = asks_to_stop ? find_catcher(l, l->first + i) : 0;
        if (catcher > 0)
            kill(catcher, signal);
        else
            signal_group(l->processes[i], signal);
    }
}

static void end_overdue_ranks(hs_local_ranks *l)
{
    if (l->running == 0 || l->signals_sent == 2 ||
        hs_run_state_overdue(l->run) < l->signals_sent * HS_TERM_TO_KILL)
        return;
    bool is_first = l->signals_sent++ == 0;
    hs_path whom = l->count == 1 ? hs_path_of("rank %d, which is left", l->first)
                                 : hs_path_of("the ranks that are left");
    fprintf(stderr, "hearsay: sending %s to %s\n", is_first ? "SIGTERM" : "SIGKILL", whom.text);
    for (int i = 0; i < l->count; i++)
        signal_group(l->processes[i], is_first ? SIGTERM : SIGKILL);
}

/* ---- Notices ---- */

static hs_path describe_exit(hs_notice exit)
{
    int how = exit.value;
    if (WIFSIGNALED(how))
        return hs_path_of("rank %d was killed by signal %d (%s)", exit.rank, WTERMSIG(how),
                          strsignal(WTERMSIG(how)));
    return hs_path_of("rank %d exited with status %d", exit.rank, WEXITSTATUS(how));
}

/* The ranks learn of an exit from this file at once, and need not wait for their peer_timeout. */
static void tell_ranks_of_exit(const hs_local_ranks *l, hs_notice exit)
{
    char record[HS_EXIT_BYTES] = "";
    hs_format(record, sizeof record, "%d %s", exit.rank, describe_exit(exit).text);
    int file = open(hs_path_of("%s/" HS_EXIT_NOTICE, l->directory.text).text,
                    O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (file >= 0) {
        hs_write_fully(file, record, sizeof record);
        close(file);
    }
}

/* A rank that exits with 0 on another host may still have its last messages on the way. */
void hs_local_ranks_learn(hs_local_ranks *l, hs_notice notice)
{
    if (hs_run_state_add(l->run, notice) && notice.kind == HS_NOTICE_EXITED && notice.value != 0)
        tell_ranks_of_exit(l, notice);
}

static void pass_on(void *local_ranks, hs_notice notice)
{
    hs_local_ranks *l = local_ranks;
    if (hs_run_state_add(l->run, notice))
        hs_notice_post(l->job_directory, notice);
}

static void record_exit(hs_local_ranks *l, int rank, int how)
{
    hs_path ended = hs_notice_path(l->directory.text, (hs_notice){HS_NOTICE_ENDED, rank});
    hs_notice exit = {access(ended.text, F_OK) == 0 ? HS_NOTICE_EXITED_LATE : HS_NOTICE_EXITED,
                      rank, how, (int64_t)(hs_unix_time() * 1e6)};
    tell_ranks_of_exit(l, exit);
    if (how != 0 && !hs_run_state_has_failed(l->run))
        fprintf(stderr, "hearsay: %s\n", describe_exit(exit).text);
    pass_on(l, exit);
    l->processes[rank - l->first] = 0;
    l->running--;
}

static void read_notices(hs_local_ranks *l)
{
    hs_notices_read(l->directory.text, pass_on, l);
    /* Version 0.1.0 of the library, which a program may have linked statically, posts only this. */
    if (access(hs_path_of("%s/exited.harmless", l->directory.text).text, F_OK) == 0)
        l->run->may_continue = true;
}

/* An exit is judged by the notices that were posted before it, so they are read after the wait. */
void hs_local_ranks_poll(hs_local_ranks *l)
{
    int how;
    pid_t child = waitpid(-1, &how, WNOHANG);
    read_notices(l);
    for (; child > 0; child = waitpid(-1, &how, WNOHANG))
        for (int i = 0; i < l->count; i++)
            if (l->processes[i] == child)
                record_exit(l, l->first + i, how);
    if (l->running == 0)
        read_notices(l);
    end_overdue_ranks(l);
}

/* ---- Cleaning up ---- */

/* Kills this process's children, and returns how many there were. Their orphans become its children
 * in turn, so each call removes one generation. */
static int kill_children(void)
{
    int killed = 0;
    DIR *processes = opendir("/proc");
    for (const struct dirent *entry; processes && (entry = readdir(processes));) {
        pid_t process = (pid_t)strtol(entry->d_name, NULL, 10);
        /* waitid fails for any process but a child. With these flags it changes nothing. */
        if (process > 0 &&
            waitid(P_PID, (id_t)process, &(siginfo_t){0}, WEXITED | WNOHANG | WNOWAIT) == 0 &&
            kill(process, SIGKILL) == 0)
            killed += waitpid(process, NULL, 0) == process;
    }
    if (processes)
        closedir(processes);
    return killed;
}

void hs_local_ranks_close(hs_local_ranks *l)
{
    /* A process that a rank left behind may still be writing its output, as in `train > >(tee
     * log)`. Ranks that are still running get no such time. */
    double deadline = hs_now() + (l->running == 0 ? 0.5 : 0);
    while (waitpid(-1, NULL, WNOHANG) >= 0 && hs_now() < deadline)
        hs_sleep(0.01);
    while (kill_children() > 0)
        continue;
    hs_process_remove_directory(l->directory.text);
    free(l->processes);
    l->processes = NULL;
    l->count = l->running = 0;
}
