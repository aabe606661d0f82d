/* Our readers as functions of any bytes, for libFuzzer and for tests/fuzz/replay.c.
 *
 * Each aborts on a broken promise. They write files in the working directory, and talk only to
 * stand-ins and over socket pairs.
 */
#pragma once

#include "base/memory.h"
#include "transport/bootstrap/rendezvous.h"

#include <stdlib.h>
#include <string.h>

typedef void fuzz_function(const uint8_t *, size_t);

fuzz_function fuzz_address_file, fuzz_checkpoint, fuzz_edges, fuzz_experiment, fuzz_rendezvous,
    fuzz_coordinator, fuzz_barrier, fuzz_message, fuzz_metrics, fuzz_connect, fuzz_control_messages,
    fuzz_membership;

/* Its seeds and findings are in inputs/NAME. NULL if there is no such reader. */
fuzz_function *fuzz_find(const char *name);

/* Counts the inputs that a reader took to the end, which shows that a seed is still a good one. */
extern size_t fuzz_accepted;

_Noreturn void fuzz_fail(const char *file, int line, const char *condition);
#define FUZZ_ASSERT(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))

/* Whether a call succeeded. If not, it must have given a public status and a message. Either way
 * the message is cleared. */
bool fuzz_succeeded(hearsay_status);

/* What is left of an input. */
typedef struct {
    const uint8_t *at;
    size_t left;
} fuzz_input;

/* Past the end these give zeros. */
void fuzz_take(fuzz_input *, void *to, size_t bytes);
uint8_t fuzz_byte(fuzz_input *);

/* Up to the next `separator`, which is dropped, or else all the rest. */
fuzz_input fuzz_until(fuzz_input *, const char *separator);
#define FUZZ_NEXT "\n--\n"

/* With a NUL after it, for `free`. */
char *fuzz_string(fuzz_input);

/* Only its owner can read it. */
void fuzz_write_file(const char *path, fuzz_input);

/* A rendezvous whose other ranks have said what is in an input, and then hung up. */
enum { FUZZ_RANKS = 3 };
typedef struct {
    hs_launch launch;
    hs_rendezvous rendezvous; /* for hs_rendezvous_close */
    int far_ends[FUZZ_RANKS];
} fuzz_peers;

void fuzz_open_peers(fuzz_peers *, bool is_server, fuzz_input);
void fuzz_close_far_ends(fuzz_peers *);
