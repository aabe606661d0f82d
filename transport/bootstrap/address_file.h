/* The address file, by which rank 0 tells the other ranks how to reach the rendezvous
 * (rendezvous.h). It holds the job's token, so only its owner may read it. It has one line:
 *
 *     hearsay-card TOKEN PORT ADDRESS...
 */
#pragma once

#include "base/sockets.h"

#include <hearsay.h>

enum { HS_MAX_ADDRESSES = 32 };

typedef struct {
    char token[33];
    int port;
    hs_ip addresses[HS_MAX_ADDRESSES]; /* best first */
    int address_count;
} hs_address_file;

/* Atomically replaces whatever is at `path`. */
hearsay_status hs_address_file_write(const char *path, const hs_address_file *);

/* Returns false if the file is missing or incomplete, belongs to another user, or is open to
 * others. */
bool hs_address_file_read(const char *path, hs_address_file *);
