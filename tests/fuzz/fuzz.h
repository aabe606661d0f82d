/* Fuzz targets: each of Hearsay's readers of outside data, wrapped as a function of arbitrary
 * bytes. libFuzzer (entry.c) and the suite in replay.c call them.
 *
 * A target aborts when a FUZZ_ASSERT fails. Targets write files in the working directory, and
 * communicate only with mocks and over socket pairs.
 */
#pragma once

#include "base/memory.h"
#include "transport/bootstrap/rendezvous.h"

#include <stdlib.h>
#include <string.h>

typedef void fuzz_function(const uint8_t *, size_t);

fuzz_function fuzz_address_file, fuzz_checkpoint, fuzz_model_file, fuzz_edges, fuzz_experiment,
    fuzz_rendezvous, fuzz_named_collectives, fuzz_barrier, fuzz_message, fuzz_metrics, fuzz_connect,
    fuzz_control_messages, fuzz_membership, fuzz_handshake, fuzz_survey, fuzz_recovery, fuzz_ring,
    fuzz_ending, fuzz_notices, fuzz_run_file, fuzz_join_requests, fuzz_join_replies, fuzz_join_link,
    fuzz_admission, fuzz_state_transfer, fuzz_meeting, fuzz_target, fuzz_report;

/* Returns the target of that name, or NULL. Its seeds and findings are in inputs/NAME. */
fuzz_function *fuzz_find(const char *name);

/* Counts the inputs that a reader accepted, which shows that a seed input is still valid. */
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

/* These consume bytes of the input, and give zeros past its end. */
void fuzz_take(fuzz_input *, void *to, size_t bytes);
uint8_t fuzz_byte(fuzz_input *);

/* Consumes and returns the input up to the next `separator`, which is dropped, or else all of it.
 */
fuzz_input fuzz_until(fuzz_input *, const char *separator);
#define FUZZ_NEXT "\n--\n"

/* Returns a NUL-terminated copy, which the caller frees. */
char *fuzz_string(fuzz_input);

/* Writes a file that only its owner can read. */
void fuzz_write_file(const char *path, fuzz_input);

/* A rendezvous over socket pairs, whose other ranks have sent the input and then stopped sending.
 */
enum { FUZZ_RANKS = 3 };
typedef struct {
    hs_launch launch;
    hs_rendezvous rendezvous; /* for hs_rendezvous_close */
    int far_ends[FUZZ_RANKS];
} fuzz_peers;

void fuzz_open_peers(fuzz_peers *, bool is_server, fuzz_input);
void fuzz_close_far_ends(fuzz_peers *);
