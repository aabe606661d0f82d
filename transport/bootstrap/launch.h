/* What the launcher tells a rank: who it is, and how to find rank 0. */
#pragma once

#include "transport/membership/rank_map.h"

#include <limits.h>
#include <stdbool.h>

enum { HS_MAX_ADDRESS_FILES = 2, HS_EXIT_BYTES = 128 };

typedef struct {
    int rank, size;

    /* Either rank 0 listens at a known address, and all hold the token, */
    char host[HS_HOST_BYTES];
    int port;
    const char *token;
    const int *listen_socket; /* NULL, or a socket that listens there already and is to stay open */

    /* or it leaves both on a card: a file at each of these paths that it can write. */
    char address_files[HS_MAX_ADDRESS_FILES][PATH_MAX];
    int address_file_count;
    bool one_host; /* so nobody need listen beyond loopback */

    char exit_notice[PATH_MAX]; /* where `hearsay run` tells of ranks that end, or "" */
} hs_launch;

/* From HEARSAY_* variables, else from torchrun's, mpirun's or Slurm's, else as a job of one. */
hearsay_status hs_launch_read(hs_launch *);

/* Files within the HEARSAY_RENDEZVOUS of `hearsay run`. The exit notice has a record of
 * HS_EXIT_BYTES for each rank that has ended: its number, then a sentence about it. The other file
 * is there if the job means to outlive a rank. */
#define HS_EXIT_NOTICE "exited"
#define HS_FAULT_TOLERANT_NOTICE HS_EXIT_NOTICE ".harmless"

/* The rank that was the `index`-th to end, from 0, with that sentence; or -1. */
int hs_launch_read_exit_notice(const hs_launch *, int index, char sentence[HS_EXIT_BYTES]);

void hs_launch_announce_fault_tolerance(const hs_launch *);
