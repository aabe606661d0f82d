/* Rank 0's card: one line, in a file that only its owner can read, that says how to join.
 *
 *     hearsay-card TOKEN PORT ADDRESS...
 */
#pragma once

#include "base/sockets.h"

#include <hearsay.h>

enum { HS_MAX_ADDRESSES = 16 };

typedef struct {
    char token[33];
    int port;
    hs_ip addresses[HS_MAX_ADDRESSES]; /* best first */
    int address_count;
} hs_address_file;

/* Replaces whatever lies at `path`, in one step. */
hearsay_status hs_address_file_write(const char *path, const hs_address_file *);

/* False if the file is missing, incomplete, or not this user's alone. */
bool hs_address_file_read(const char *path, hs_address_file *);
