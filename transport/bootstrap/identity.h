/* What a rank shares with the other ranks: a kernel, a network stack, /dev/shm, a space of pids.
 *
 * Containers share any subset of these, and repeat host names and pids freely. So each resource is
 * identified by what the kernel says of it, as a hash that is equal on the ranks that share it.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* It has no padding, since it travels. */
typedef struct {
    uint64_t network, shm, pids;
    uint64_t name;             /* the host name, which only breaks a tie in hs_identity_same_node */
    uint64_t provider_has_cma; /* it is too late to turn off the shm provider's own CMA */
} hs_identity;

hs_identity hs_identity_read(void);

/* Equal on the ranks of one host, which are those that share both a network stack and /dev/shm. */
uint64_t hs_identity_host(const hs_identity *);

/* The host of `rank` among the ranks of a job. Call it before libfabric loads.
 *
 * The shm provider reads and writes the memory of its peers by their pids, which in another pid
 * namespace name some other process. If the ranks of a host are in several namespaces, this turns
 * that off. If it is too late for that, each namespace counts as a host of its own. */
uint64_t hs_identity_settle_host(const hs_identity *all, int size, int rank);

/* Whether two ranks are on one node, for topology.replica_size. Ranks that share both a network
 * stack and /dev/shm are, and ranks that share neither are not. Containers that share one of the
 * two are on one node if they also have one name. */
bool hs_identity_same_node(const hs_identity *, const hs_identity *);
