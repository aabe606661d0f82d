/* Helpers for the code that runs inside a rank's process.
 *
 * RANK_PROGRAM defines and registers such a program, and a test starts it by name (process.h). A
 * rank runs outside Criterion, so it fails by printing a message and exiting.
 */
#pragma once

#include "base/error.h"
#include "base/random.h"
#include "tests/support/algorithm_table.h"

#include <hearsay.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

typedef void rank_program(const char *argument);
void register_rank_program(const char *name, rank_program *);
rank_program *find_rank_program(const char *name);

#define RANK_PROGRAM(name)                                                                         \
    static rank_program name;                                                                      \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        register_rank_program(#name, name);                                                        \
    }                                                                                              \
    static void name(const char *argument)

/* A rank exits with this when the library returned an error, and with 1 for a wrong result. */
enum { LIBRARY_ERROR = 3 };

_Noreturn void rank_fails(const char *format, ...) HS_PRINTF(1);

#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)0 : rank_fails("%s:%d: %s", __FILE__, __LINE__, #condition))

/* Requires a usage error whose message contains `text`. */
#define REFUSED(call, text)                                                                        \
    REQUIRE((call) == HEARSAY_ERROR_USAGE && strstr(hearsay_last_error(), text))

/* On an error it prints "status=S at=SECONDS: MESSAGE", closes the latest session and exits. */
void ok(hearsay_status);

/* Splits `text` at its spaces, in place, and returns the number of words. */
enum { MAX_WORDS = 32 };
int split_words(char *text, char *words[MAX_WORDS]);

/* Opens a session with overrides separated by spaces, which take precedence over HEARSAY_SET. */
hearsay_session *open_session(const char *format, ...) HS_PRINTF(1);
void close_session(hearsay_session *);

int own_rank(void);

/* Processes synchronise through files in the test's folder: `announce` creates the file `word`, and
 * `wait_for` waits until it exists. */
void announce(const char *word);
void wait_for(const char *word);

/* The simplest test model: one float32 tensor with a gradient. Each step moves it towards a target
 * that differs by rank. */
typedef struct {
    hearsay_session *h;
    float *x, *grad;
    size_t count;
} toy;

toy start_toy(hearsay_session *, size_t count);
hearsay_status step_toy(toy *);
void run_toy(toy *, int steps);
uint64_t hash_toy(const toy *);

/* A hash for comparing bits. It reads whole words, which makes it fast under the sanitizers. */
uint64_t hash_bytes(uint64_t seed, const void *data, size_t bytes);
void close_toy(toy *);

size_t resident_bytes(void);
