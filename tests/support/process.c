#include "tests/support/process.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* Only a hang comes near this. */
static const double TIMEOUT_SECONDS = 180;

const char *const PROVIDERS[3] = {"shm", "net", "tcp;ofi_rxm"};

/* Keeps a string reachable, so that the leak checker does not report it. */
static const char *keep(char *text)
{
    static char **kept;
    static size_t count;
    char **larger = realloc(kept, (count + 1) * sizeof *kept);
    if (!text || !larger)
        abort();
    kept = larger;
    return kept[count++] = text;
}

static const char *vformat(const char *format, va_list arguments)
{
    char *text;
    return keep(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

const char *format(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *text = vformat(format, arguments);
    va_end(arguments);
    return text;
}

const char *read_file(const char *path)
{
    FILE *file = fopen(path, "re");
    cr_assert_not_null(file, "cannot read %s", path);
    char *text = NULL;
    size_t room = 0;
    bool empty = getdelim(&text, &room, '\0', file) < 0;
    fclose(file);
    keep(text);
    return empty ? "" : text;
}

void write_file(const char *path, const char *text)
{
    FILE *file = fopen(path, "we");
    cr_assert(file && fputs(text, file) >= 0 && fclose(file) == 0, "cannot write %s", path);
}

void enter_scratch(void)
{
    char *path = (char *)format("%s/XXXXXX", getenv("HEARSAY_TEST_ROOT"));
    cr_assert(mkdtemp(path) && chdir(path) == 0);
}

double number_after(const char *text, const char *label)
{
    const char *last = NULL;
    for (const char *at = strstr(text, label); at; at = strstr(at + 1, label))
        last = at;
    cr_assert_not_null(last, "'%s' is not in: %s", label, text);
    return last ? strtod(last + strlen(label), NULL) : 0;
}

process start(const char *command_format, ...)
{
    static int started;
    va_list arguments;
    va_start(arguments, command_format);
    const char *command = vformat(command_format, arguments);
    va_end(arguments);
    process p = {.log = format("output.%d", started++)};
    int log = open(p.log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    p.id = fork();
    if (p.id == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        unsetenv("BXFI_MAP"); /* or a rank would take itself for one of Criterion's workers */
        for (int number = 1; number < 32; number++)
            signal(number, SIG_DFL);
        dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
        dup2(log, STDOUT_FILENO);
        dup2(log, STDERR_FILENO);
        execl("/bin/bash", "bash", "-c", command, (char *)NULL);
        _exit(127);
    }
    close(log);
    cr_assert_gt(p.id, 0);
    return p;
}

void await(process *p)
{
    if (p->output)
        return;
    int how = 0;
    for (double deadline = hs_now() + TIMEOUT_SECONDS; waitpid(p->id, &how, WNOHANG) == 0;) {
        if (hs_now() > deadline) {
            kill(p->id, SIGKILL);
            cr_assert_fail("a process hung: %s", read_file(p->log));
        }
        hs_sleep(0.005);
    }
    p->status = WIFSIGNALED(how) ? 128 + WTERMSIG(how) : WEXITSTATUS(how);
    p->output = read_file(p->log);
    /* A rank that is expected to fail must not hide a sanitizer's report. */
    cr_expect(!strstr(p->output, "Sanitizer") && !strstr(p->output, "runtime error:"), "%s",
              p->output);
}

process finished(process p)
{
    await(&p);
    return p;
}

void await_word(const char *word)
{
    for (double deadline = hs_now() + TIMEOUT_SECONDS; access(word, F_OK) != 0; hs_sleep(0.002))
        if (hs_now() > deadline)
            cr_assert_fail("nobody announced '%s': %s", word, shell("tail output.*").output);
}

const char *rank_command(const char *program)
{
    const char *build = getenv("HEARSAY_TEST_RANKS");
    return format("%s/bin/hearsay-tests --rank %s", build ? build : BUILD_DIR, program);
}

void start_rank(job *j, int rank, const char *environment)
{
    /* Loopback has addresses to spare, so each test has its own and no port is contended. */
    static int jobs;
    int test = getpid();
    if (!j->address)
        j->address = format("127.%d.%d.%d:%d", 1 + (test >> 16), test >> 8 & 255, test & 255,
                            21000 + jobs++);
    j->ranks[rank] = start("export HEARSAY_RANK=%d HEARSAY_SIZE=%d HEARSAY_ADDRESS=%s "
                           "HEARSAY_TOKEN=secret HEARSAY_SET=\"%s\" %s %s; exec %s '%s'",
                           rank, j->size, j->address, j->settings ? j->settings : "",
                           j->environment ? j->environment : "", environment,
                           rank_command(j->program), j->argument ? j->argument : "");
}

void start_job(job *j)
{
    for (int rank = 0; rank < j->size; rank++)
        start_rank(j, rank, "");
}

void await_job(job *j)
{
    for (int rank = 0; rank < j->size; rank++)
        if (j->ranks[rank].id > 0)
            await(&j->ranks[rank]);
}

job run_job(job j)
{
    start_job(&j);
    await_job(&j);
    for (int rank = 0; rank < j.size; rank++)
        cr_expect_eq(j.ranks[rank].status, 0, "rank %d of %d (%s; %s; %s) has status %d: %s", rank,
                     j.size, j.settings, j.environment, j.argument, j.ranks[rank].status,
                     j.ranks[rank].output);
    return j;
}

void skip_if_sanitized(const char *why)
{
    if (SANITIZERS[0] != '\0')
        cr_skip_test("under a sanitizer, %s", why);
}
