/* Helpers for tests that start real processes: scratch files, shell commands, and jobs of ranks.
 *
 * A rank is this same executable, started again to run one RANK_PROGRAM (rank.h). The ranks of a
 * job connect over loopback, and are killed when the test's process ends at the latest.
 */
#pragma once

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "tests/support/suite.h"

#include <signal.h>
#include <string.h>
#include <sys/types.h>

#define HEARSAY BUILD_DIR "/bin/hearsay"
#define MLP BUILD_DIR "/bin/hearsay-mlp"
#define LINE BUILD_DIR "/bin/line"
#define CONFIGS SOURCE_DIR "/examples/configs"

/* The returned strings stay valid until the test ends. */
const char *format(const char *format, ...) HS_PRINTF(1);
const char *read_file(const char *path);
void write_file(const char *path, const char *text);

/* Makes a new folder the working directory. Suites use it as their `.init`. */
void enter_scratch(void);

#define expect_text(text, part)                                                                    \
    cr_expect(strstr(text, part) != NULL, "'%s' is not in: %s", (const char *)(part), text)

/* The number that follows the last `label` in `text`. */
double number_after(const char *text, const char *label);

typedef struct {
    pid_t id;
    int status; /* the exit status, or 128 + the signal */
    const char *log, *output;
} process;

/* Starts a shell command, with standard output and standard error in one log file. */
process start(const char *format, ...) HS_PRINTF(1);
void await(process *);
#define shell(...) finished(start(__VA_ARGS__))
process finished(process);

#define expect_success(p) cr_expect_eq((p).status, 0, "status %d: %s", (p).status, (p).output)

/* Waits until a rank has called `announce(word)`. */
void await_word(const char *word);

enum { MAX_RANKS = 12 };

/* The providers that every machine with libfabric has. */
extern const char *const PROVIDERS[3];

typedef struct {
    const char *program;
    int size;
    const char *settings;    /* for HEARSAY_SET */
    const char *environment; /* more assignments, as a shell takes them */
    const char *argument;
    process ranks[MAX_RANKS];
    const char *address;
} job;

/* `environment` applies to this rank only, and overrides the job's. */
void start_rank(job *, int rank, const char *environment);
void start_job(job *);
void await_job(job *);

/* Starts the job, waits for it, and expects every rank to succeed. */
job run_job(job);

/* Returns a command that runs a RANK_PROGRAM, for use under another launcher. The executable is
 * this build's, or that of the build that HEARSAY_TEST_RANKS names. */
const char *rank_command(const char *program);

void skip_if_sanitized(const char *why);
