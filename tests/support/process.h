/* A test's side of real processes: scratch files, commands, and jobs of ranks.
 *
 * Ranks are this same executable, started again to run one RANK_PROGRAM. They meet on loopback,
 * and die with the test at the latest.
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

/* The strings that these return live until the test ends. */
const char *format(const char *format, ...) HS_PRINTF(1);
const char *read_file(const char *path);
void write_file(const char *path, const char *text);

/* Makes a new folder the working directory. Give it to a suite as `.init`. */
void enter_scratch(void);

#define expect_text(text, part)                                                                    \
    cr_expect(strstr(text, part) != NULL, "'%s' is not in: %s", part, text)

/* The number that follows the last `label` in `text`. */
double number_after(const char *text, const char *label);

typedef struct {
    pid_t id;
    int status; /* as a shell gives it */
    const char *log, *output;
} process;

/* Runs a shell command, with both of its outputs in one. */
process start(const char *format, ...) HS_PRINTF(1);
void await(process *);
#define shell(...) finished(start(__VA_ARGS__))
process finished(process);

#define expect_success(p) cr_expect_eq((p).status, 0, "status %d: %s", (p).status, (p).output)

/* Waits until a rank has called `announce(word)`. */
void await_word(const char *word);

enum { MOST_RANKS = 12 };

/* The providers that every machine with libfabric has. */
extern const char *const PROVIDERS[3];

typedef struct {
    const char *program;
    int size;
    const char *settings;    /* for HEARSAY_SET */
    const char *environment; /* more assignments, as a shell takes them */
    const char *argument;
    process ranks[MOST_RANKS];
    const char *address;
} job;

/* `environment` is this rank's own, and wins. */
void start_rank(job *, int rank, const char *environment);
void start_job(job *);
void await_job(job *);

/* Starts it, waits, and expects that every rank succeeded. */
job run_job(job);

/* A command that runs a RANK_PROGRAM, for another launcher. It is of this build, or of the one that
 * HEARSAY_TEST_RANKS names. */
const char *rank_command(const char *program);

void skip_if_sanitized(const char *why);
