/* How many uses of each name have ended their matching on this rank. The counts outlast an epoch,
 * so that the survivors of a loss can tell which of them had matched a collective. */
#pragma once

#include "runtime/collectives/protocol.h"

/* Finds the count for a description's name and group in a search tree that starts as NULL, or adds
 * one of 0. Returns NULL if memory has run out. Free the tree with tdestroy and `free`. */
uint64_t *hs_use_count_find(void **counts, const hs_protocol_request *);
