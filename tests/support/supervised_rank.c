/* The rank program for tests of `hearsay run` and `hearsay batch`. It trains until the file
 * `enough` exists, writes its pid to pid.RANK once it has begun, and announces `survived` after a
 * loss.
 *
 *     FAILS_LATE=R   rank R exits with 7 after the finish
 *     WORKERS=1      every step needs an answer from two child processes, as from a data loader's
 *     EVALUATES=1    after step 5 the rank makes no more calls, as in a long evaluation
 */
#include "tests/support/process.h"
#include "tests/support/rank.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

static int setting(const char *name, int fallback)
{
    const char *value = getenv(name);
    return value ? (int)strtol(value, NULL, 10) : fallback;
}

/* Returns a socket to a process that echoes it. */
static int start_worker(void)
{
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
    if (fork() == 0) {
        dup2(ends[1], STDIN_FILENO);
        dup2(ends[1], STDOUT_FILENO);
        execlp("cat", "cat", (char *)NULL);
        _exit(127);
    }
    close(ends[1]);
    return ends[0];
}

static void ask_worker(int worker)
{
    char byte = 0;
    REQUIRE(send(worker, &byte, 1, MSG_NOSIGNAL) == 1 && read(worker, &byte, 1) == 1);
}

static void write_pid(int rank)
{
    const char *draft = format("draft.%d", getpid());
    FILE *file = fopen(draft, "we");
    REQUIRE(file && fprintf(file, "%d\n", getpid()) > 0 && fclose(file) == 0);
    REQUIRE(rename(draft, format("pid.%d", rank)) == 0);
}

RANK_PROGRAM(supervised)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    bool has_workers = setting("WORKERS", 0);
    int early = has_workers ? start_worker() : -1;
    toy t = start_toy(open_session("algorithm.name=local_sgd"), 100);
    int late = has_workers ? start_worker() : -1, rank = hearsay_rank(t.h);
    printf("rank %d begins at step %d\n", rank, (int)hearsay_steps_done(t.h));
    write_pid(rank);
    hearsay_status status = HEARSAY_OK;
    for (double enough = 0; status == HEARSAY_OK && enough < 1; hs_sleep(0.02)) {
        if (has_workers) {
            ask_worker(early);
            ask_worker(late);
        }
        if (hearsay_steps_done(t.h) >= 5 && setting("EVALUATES", 0))
            wait_for("never");
        if (hearsay_alive(t.h, NULL) < hearsay_size(t.h))
            announce("survived");
        enough = access("enough", F_OK) == 0;
        ok(hearsay_average(t.h, &enough, 1));
        status = step_toy(&t);
    }
    if (status == HEARSAY_OK)
        status = hearsay_finish(t.h);
    if (status != HEARSAY_STOP)
        ok(status);
    if (has_workers) {
        ask_worker(early);
        ask_worker(late);
    }
    printf("rank %d has %s\n", rank, status == HEARSAY_STOP ? "stopped" : "finished");
    close_toy(&t);
    if (rank == setting("FAILS_LATE", -1))
        exit(7);
}
