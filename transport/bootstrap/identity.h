/* What a rank shares with the other ranks: a kernel, a network stack, /dev/shm.
 *
 * Containers share any subset of these, and repeat host names and pids freely. So each resource is
 * identified by what the kernel says of it, as a hash that is equal on the ranks that share it.
 */
#pragma once

#include <hearsay.h>
#include <stdbool.h>
#include <stdint.h>

/* It has no padding, since it travels. */
typedef struct {
    uint64_t network, shm;
    uint64_t name; /* the host name, which only breaks a tie between nodes */
} hs_identity;

hs_identity hs_identity_read(void);

/* Equal on the ranks of one host, which are those that share both a network stack and /dev/shm. */
uint64_t hs_identity_host(const hs_identity *);

/* These fill in, for each rank, the nearest lower rank that has the same network stack or is on the
 * same node, or −1 if there is none.
 *
 * Nodes are for topology.replica_size. Ranks that share both a network stack and /dev/shm are on
 * one node, and ranks that share neither are not. Containers that share one of the two are on one
 * node if they also have one name. */
hearsay_status hs_identity_previous_on_network(const hs_identity *, int size, int *previous);
hearsay_status hs_identity_previous_on_node(const hs_identity *, int size, int *previous);
