/* Rank 0's card: one line, in a file that only its owner can read, that says how to join.
 *
 *     hearsay-card TOKEN PORT ADDRESS...
 */
#pragma once

#include "base/sockets.h"

#include <hearsay.h>

enum { HS_CARD_ADDRESSES = 16 };

typedef struct {
    char token[33];
    int port;
    hs_ip addresses[HS_CARD_ADDRESSES]; /* best first */
    int address_count;
} hs_card;

/* Replaces whatever lies at `path`, in one step. */
hearsay_status hs_write_card(const char *path, const hs_card *);

/* False if the file is missing, incomplete, or not this user's alone. */
bool hs_read_card(const char *path, hs_card *);
