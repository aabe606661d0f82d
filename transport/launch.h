/* What the launcher tells a rank: who it is, and how to find rank 0. */
#pragma once

#include <hearsay.h>
#include <limits.h>
#include <stdbool.h>

enum { HS_MAX_CARDS = 2, HS_HOST_BYTES = 256, HS_EXIT_BYTES = 128 };

typedef struct {
    int rank, size;

    /* Either rank 0 listens at a known address, and all hold the token, */
    char host[HS_HOST_BYTES];
    int port;
    const char *token;

    /* or it leaves both on a card: a file at each of these paths that it can write. */
    char cards[HS_MAX_CARDS][PATH_MAX];
    int card_count;
    bool one_host; /* so nobody need listen beyond loopback */

    char exit_notice[PATH_MAX]; /* where `hearsay run` tells of the first rank to end, or "" */
} hs_launch;

/* From HEARSAY_* variables, else from Slurm's, else as a job of one. */
hearsay_status hs_read_launch(hs_launch *);

/* The file name of the exit notice, within HEARSAY_RENDEZVOUS. It holds a rank, then a sentence
 * about it. */
#define HS_EXIT_NOTICE "exited"

/* The rank that the launcher has seen end, with that sentence; or -1. */
int hs_read_exit_notice(const hs_launch *, char sentence[HS_EXIT_BYTES]);
