/* `hearsay run`: starts ranks on this machine, forwards signals to them, and waits until all have
 * ended.
 *
 * Each rank leads its own process group, so that a signal reaches the rank's child processes too,
 * and only once. The launcher is the subreaper of all that the ranks start, so no process escapes
 * by outliving its parent. The ranks find each other in a temporary directory, through which the
 * launcher also tells them of a rank's exit. */
#include "base/clock.h"
#include "base/files.h"
#include "base/memory.h"
#include "base/text.h"
#include "tools/commands.h"
#include "transport/bootstrap/launch.h"
#include "transport/transport.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static const double TERM_TO_KILL = 3;
static const int FORWARDED[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM,
                                SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT};

typedef struct {
    int size;
    double grace;
    char **program;
    char directory[PATH_MAX];

    pid_t ranks[HS_MAX_RANKS]; /* by rank; 0 once the rank has ended */
    int running, failed;
    int first_status; /* of the first rank to fail */
    int exit_status;  /* first_status, unless a majority goes on without the failed ranks */
    double deadline;  /* when the ranks that are left get next_signal */
    int next_signal;
} job;

/* ---- Starting ---- */

static void set_number(const char *name, long value)
{
    setenv(name, hs_path_of("%ld", value).text, 1);
}

static _Noreturn void become_rank(const job *j, int rank, pid_t launcher, const sigset_t *mask)
{
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != launcher)
        _exit(1);
    set_number("HEARSAY_RANK", rank);
    /* Outside the terminal's foreground group, a read from it would stop the rank. */
    int nothing = rank > 0 || isatty(STDIN_FILENO) ? open("/dev/null", O_RDONLY | O_CLOEXEC) : -1;
    if (nothing >= 0)
        dup2(nothing, STDIN_FILENO);
    sigprocmask(SIG_SETMASK, mask, NULL);
    execvp(j->program[0], j->program);
    if (rank == 0)
        fprintf(stderr, "hearsay: cannot run %s: %s\n", j->program[0], strerror(errno));
    _exit(errno == ENOENT ? 127 : 126);
}

static bool start_ranks(job *j, const sigset_t *mask)
{
    pid_t launcher = getpid();
    set_number("HEARSAY_SIZE", j->size);
    set_number("HEARSAY_LAUNCHER", launcher);
    setenv("HEARSAY_RENDEZVOUS", j->directory, 1);
    unsetenv("HEARSAY_ADDRESS");
    for (; j->running < j->size; j->running++) {
        pid_t child = fork();
        if (child == 0)
            become_rank(j, j->running, launcher, mask);
        if (child < 0) {
            fprintf(stderr, "hearsay: cannot start rank %d: %s\n", j->running, strerror(errno));
            return false;
        }
        setpgid(child, child);
        j->ranks[j->running] = child;
    }
    return true;
}

/* ---- Watching ---- */

static void signal_ranks(const job *j, int number)
{
    for (int rank = 0; rank < j->size; rank++)
        if (j->ranks[rank] > 0 && kill(-j->ranks[rank], number) != 0)
            kill(j->ranks[rank], number);
}

/* The other ranks learn of an exit from this file at once, and need not wait for their
 * peer_timeout. */
static void post_exit_notice(const job *j, int rank, const char *sentence)
{
    char record[HS_EXIT_BYTES] = "";
    hs_format(record, sizeof record, "%d %s", rank, sentence);
    int file = open(hs_path_of("%s/" HS_EXIT_NOTICE, j->directory).text,
                    O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (file >= 0) {
        hs_write_fully(file, record, sizeof record);
        close(file);
    }
}

/* The ranks leave a notice in the directory if their experiment tolerates faults. */
static bool survivors_continue(const job *j)
{
    return 2 * j->failed < j->size &&
           access(hs_path_of("%s/" HS_FAULT_TOLERANT_NOTICE, j->directory).text, F_OK) == 0;
}

static void record_exit(job *j, int rank, int how)
{
    char sentence[HS_EXIT_BYTES];
    if (WIFSIGNALED(how))
        hs_format(sentence, sizeof sentence, "rank %d was killed by signal %d (%s)", rank,
                  WTERMSIG(how), strsignal(WTERMSIG(how)));
    else
        hs_format(sentence, sizeof sentence, "rank %d exited with status %d", rank,
                  WEXITSTATUS(how));
    post_exit_notice(j, rank, sentence);
    j->ranks[rank] = 0;
    j->running--;
    if (how == 0 || j->exit_status != 0)
        return;
    fprintf(stderr, "hearsay: %s\n", sentence);
    if (j->failed++ == 0)
        j->first_status = WIFSIGNALED(how) ? 128 + WTERMSIG(how) : WEXITSTATUS(how);
    if (!survivors_continue(j)) {
        j->exit_status = j->first_status;
        j->deadline = hs_now() + j->grace;
    }
}

static void reap(job *j)
{
    int how;
    for (pid_t child; (child = waitpid(-1, &how, WNOHANG)) > 0;)
        for (int rank = 0; rank < j->size; rank++)
            if (j->ranks[rank] == child)
                record_exit(j, rank, how);
}

static void watch(job *j, const sigset_t *handled)
{
    while (j->running > 0) {
        int number = sigtimedwait(handled, NULL, &(struct timespec){0, 100000000});
        if (number > 0 && number != SIGCHLD)
            signal_ranks(j, number);
        if (number == SIGTSTP)
            raise(SIGSTOP);
        reap(j);
        if (j->running > 0 && hs_now() > j->deadline) {
            fprintf(stderr, "hearsay: sending %s to the ranks that are left\n",
                    j->next_signal == SIGTERM ? "SIGTERM" : "SIGKILL");
            signal_ranks(j, j->next_signal);
            j->next_signal = SIGKILL;
            j->deadline = hs_now() + TERM_TO_KILL;
        }
    }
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

static void clean_up(const job *j)
{
    /* A process that a rank left behind may still be writing its output, as in `train > >(tee
     * log)`. */
    for (double deadline = hs_now() + 0.5; waitpid(-1, NULL, WNOHANG) >= 0 && hs_now() < deadline;)
        hs_sleep(0.01);
    while (kill_children() > 0)
        continue;
    DIR *directory = opendir(j->directory);
    for (const struct dirent *entry; directory && (entry = readdir(directory));)
        unlinkat(dirfd(directory), entry->d_name, 0);
    if (directory)
        closedir(directory);
    rmdir(j->directory);
}

static int run(job *j)
{
    sigset_t handled, before;
    sigemptyset(&handled);
    sigaddset(&handled, SIGCHLD);
    for (size_t i = 0; i < HS_COUNT(FORWARDED); i++)
        sigaddset(&handled, FORWARDED[i]);
    /* SIGPIPE is blocked, so that a closed standard error cannot end the launcher before it has
     * cleaned up. */
    sigset_t quiet = handled;
    sigaddset(&quiet, SIGPIPE);
    sigprocmask(SIG_BLOCK, &quiet, &before);
    signal(SIGCHLD, SIG_DFL);
    prctl(PR_SET_CHILD_SUBREAPER, 1);

    const char *temporary = getenv("TMPDIR") && *getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp";
    hs_path pattern = hs_path_of("%s/hearsay-XXXXXX", temporary);
    if (!mkdtemp(pattern.text) || !realpath(pattern.text, j->directory))
        return hs_fail(HEARSAY_ERROR_SYSTEM, "cannot make a folder in %s (%s): set TMPDIR",
                       temporary, strerror(errno));
    if (start_ranks(j, &before))
        watch(j, &handled);
    else
        j->exit_status = 1;
    clean_up(j);
    return j->exit_status;
}

enum { RANKS, GRACE };

/* The flags end at "--" or at the program's name. All later words are the program's own. */
static int run_main(hs_arguments *a)
{
    job j = {.grace = 10, .deadline = INFINITY, .next_signal = SIGTERM};
    while (hs_arguments_next(a) && a->flag != HS_OPERAND && strcmp(a->word, "--") != 0) {
        HS_TRY(hs_arguments_check(a));
        if (a->flag == GRACE && (!hs_parse_real(a->value, &j.grace) || j.grace < 0))
            return hs_fail(HS_BAD_COMMAND, "--grace needs a number of seconds");
    }
    j.size = a->ranks;
    j.program = &a->operands[optind - 1 - a->operand_count];
    if (j.size == 0)
        return hs_fail(HS_BAD_COMMAND, "run needs -n and a number of ranks");
    if (!j.program[0])
        return hs_fail(HS_BAD_COMMAND, "run needs a program");
    return run(&j);
}

const hs_command hs_run_command = {
    "run",
    run_main,
    "hearsay run -n N [--grace SECONDS] -- PROGRAM [ARGUMENT...]",
    "starts N ranks of PROGRAM on this machine. Once one has failed, the others\n"
    "         have --grace seconds (10) to end by themselves, unless the run is to continue.",
    .flags[RANKS] = {"-n", "N", "the number of ranks"},
    .flags[GRACE] = {"--grace", "SECONDS", "the time from a failure until SIGTERM (10)"}};
