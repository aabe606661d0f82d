/* Implements the helpers of fuzz.h, and holds the table of fuzz targets. */
#include "tests/fuzz/fuzz.h"

#include "base/files.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

size_t fuzz_accepted;

fuzz_function *fuzz_find(const char *name)
{
    static const struct {
        const char *name;
        fuzz_function *function;
    } readers[] = {{"address_file", fuzz_address_file},
                   {"checkpoint", fuzz_checkpoint},
                   {"model_file", fuzz_model_file},
                   {"edges", fuzz_edges},
                   {"experiment", fuzz_experiment},
                   {"rendezvous", fuzz_rendezvous},
                   {"named_collectives", fuzz_named_collectives},
                   {"barrier", fuzz_barrier},
                   {"message", fuzz_message},
                   {"metrics", fuzz_metrics},
                   {"target", fuzz_target},
                   {"report", fuzz_report},
                   {"connect", fuzz_connect},
                   {"control_messages", fuzz_control_messages},
                   {"membership", fuzz_membership},
                   {"ending", fuzz_ending},
                   {"handshake", fuzz_handshake},
                   {"survey", fuzz_survey},
                   {"notices", fuzz_notices},
                   {"admission", fuzz_admission},
                   {"state_transfer", fuzz_state_transfer},
                   {"meeting", fuzz_meeting},
                   {"recovery", fuzz_recovery},
                   {"run_file", fuzz_run_file},
                   {"join_requests", fuzz_join_requests},
                   {"join_replies", fuzz_join_replies},
                   {"join_link", fuzz_join_link},
                   {"ring", fuzz_ring}};
    for (size_t i = 0; i < HS_COUNT(readers); i++)
        if (strcmp(readers[i].name, name) == 0)
            return readers[i].function;
    return NULL;
}

void fuzz_fail(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: failed assertion: %s\nlatest error: %s\n", file, line, condition,
            hearsay_last_error());
    abort();
}

bool fuzz_succeeded(hearsay_status status)
{
    FUZZ_ASSERT(HEARSAY_ERROR_POISON <= status && status <= HEARSAY_OK);
    FUZZ_ASSERT(status == HEARSAY_OK || hearsay_last_error()[0] != '\0');
    hs_set_error("%s", "");
    return status == HEARSAY_OK;
}

void fuzz_take(fuzz_input *in, void *to, size_t bytes)
{
    size_t taken = hs_min(bytes, in->left);
    memset(to, 0, bytes);
    memcpy(to, in->at, taken);
    in->at += taken;
    in->left -= taken;
}

uint8_t fuzz_byte(fuzz_input *in)
{
    uint8_t byte;
    fuzz_take(in, &byte, 1);
    return byte;
}

fuzz_input fuzz_until(fuzz_input *in, const char *separator)
{
    const uint8_t *end = memmem(in->at, in->left, separator, strlen(separator));
    fuzz_input piece = {in->at, end ? (size_t)(end - in->at) : in->left};
    size_t taken = piece.left + (end ? strlen(separator) : 0);
    in->at += taken;
    in->left -= taken;
    return piece;
}

char *fuzz_string(fuzz_input in)
{
    char *string = malloc(in.left + 1);
    FUZZ_ASSERT(string);
    fuzz_take(&in, string, in.left + 1);
    return string;
}

/* Makes a new file, since ext4 flushes a truncated file to the disk when it is closed. */
void fuzz_write_file(const char *path, fuzz_input in)
{
    unlink(path);
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    FUZZ_ASSERT(file >= 0 && hs_write_fully(file, in.at, in.left) && close(file) == 0);
}

void fuzz_open_peers(fuzz_peers *s, bool is_server, fuzz_input in)
{
    enum { LONGEST = 1 << 13 }; /* so that no socket's buffer fills */
    s->launch = (hs_launch){is_server ? 0 : 1, FUZZ_RANKS};
    int *sockets = calloc(FUZZ_RANKS, sizeof *sockets);
    FUZZ_ASSERT(sockets);
    s->rendezvous = (hs_rendezvous){&s->launch, .timeout = 1, sockets, .address = {"127.0.0.1"}};
    s->rendezvous.identities = calloc(FUZZ_RANKS, sizeof(hs_identity));
    FUZZ_ASSERT(s->rendezvous.identities);
    for (int rank = 0; rank < FUZZ_RANKS; rank++) {
        int pair[2] = {-1, -1};
        if (is_server == (rank > 0)) {
            fuzz_input said = fuzz_until(&in, FUZZ_NEXT);
            FUZZ_ASSERT(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == 0);
            FUZZ_ASSERT(hs_write_fully(pair[1], said.at, hs_min(said.left, LONGEST)));
            FUZZ_ASSERT(shutdown(pair[1], SHUT_WR) == 0);
        }
        sockets[rank] = pair[0];
        s->far_ends[rank] = pair[1];
    }
}

void fuzz_close_far_ends(fuzz_peers *s)
{
    for (int rank = 0; rank < FUZZ_RANKS; rank++)
        hs_socket_close(&s->far_ends[rank]);
}
