/* The rendezvous's messages, shared by rank 0's side and the others'.
 *
 *     rank 0 → a challenge;  guest → hs_hello;  rank 0 → a proof, or 0 to turn the guest away
 *     when all are there: rank 0 → a frame with hs_welcome, or with an error
 */
#pragma once

#include "transport/bootstrap/rendezvous.h"

/* Changes with any message between ranks, here or on the fabric. */
enum { HS_PROTOCOL = 2 };

typedef struct {
    uint64_t proof;     /* of the rest */
    uint64_t answers;   /* rank 0's challenge */
    uint64_t challenge; /* the guest's own */
    uint64_t host;
    double patience; /* seconds until the guest's deadline */
    int32_t protocol, rank, size, unused;
} hs_hello;

typedef struct {
    uint64_t salt; /* makes the run's secret differ from that of any other with this token */
    uint64_t host;
    hs_ip address;
} hs_welcome;

/* A token hashed to a key. Each use of it has a purpose, so that no proof serves for another. */
typedef struct {
    uint64_t words[2];
} hs_handshake_key;

enum { HS_FOR_PROOF, HS_FOR_SECRET, HS_FOR_JOB = HS_FOR_SECRET + 2 };

hs_handshake_key hs_handshake_key_of(const char *token);
uint64_t hs_handshake_sign(hs_handshake_key, int purpose, uint64_t value);
uint64_t hs_handshake_sign_hello(hs_handshake_key, const hs_hello *);

/* Fills in the run's secret and job. */
void hs_handshake_derive_secrets(hs_rendezvous *, hs_handshake_key, uint64_t salt);

/* A status with bytes, which are its message if it is an error. */
typedef struct {
    hearsay_status status;
    size_t bytes;
    char *data; /* with a NUL after them; for `free` */
} hs_frame;

bool hs_frame_send(int socket, hearsay_status, const void *data, size_t bytes, double deadline);
bool hs_frame_receive(int socket, hs_frame *, double deadline);

/* Rank 0 sends this thread's error to every guest, and returns `status`. */
hearsay_status hs_rendezvous_fail_clients(hs_rendezvous *, hearsay_status status);

/* An error if the launcher has seen a rank end. */
hearsay_status hs_rendezvous_check_exits(const hs_rendezvous *);

hearsay_status hs_rendezvous_serve(hs_rendezvous *);
hearsay_status hs_rendezvous_connect(hs_rendezvous *);
