/* The choice of one network adapter among those that a provider lists.
 *
 * The ranks of a host share its fastest adapters that are up. In the order of their local ranks,
 * each takes the adapter that is nearest to its NUMA nodes, and of equally near ones the one that
 * the fewest ranks have taken. Every rank works this out for the ranks before it, so no message is
 * needed beyond the one that tells their nodes.
 */
#pragma once

#include "transport/ofi/sysfs.h"

#include <hearsay.h>

/* A host's adapters may lead to networks that are not joined, which only a probe can show. So these
 * are tried in order, by all ranks alike. */
typedef enum {
    HS_NEAREST_ADAPTER, /* as described above */
    HS_FASTEST_ADAPTER, /* the same one for all the ranks of a host */
    HS_FIRST_ADAPTER,   /* in libfabric's list */
    HS_ADAPTER_RULES
} hs_adapter_rule;

typedef struct {
    hs_adapter_rule rule;
    int local_rank; /* how many lower ranks are on this host */
    /* hs_sysfs_own_nodes of local ranks 0 to `local_rank`, or NULL if they are unknown. */
    const uint64_t *numa_nodes;
    /* NULL, or the domain that this rank used before a rank was lost. The loss renumbers the local
     * ranks, but under HS_NEAREST_ADAPTER each keeps its adapter if that is still up. */
    const char *previous;
} hs_adapter_request;

/* Chooses one of `count` entries, of which there must be at least one. */
hearsay_status hs_adapter_choose(struct fi_info *const *entries, size_t count, hs_adapter_request,
                                 struct fi_info **chosen);

/* The name of the entry's domain, which is never NULL. */
const char *hs_adapter_domain(const struct fi_info *);

/* The kernel's name for the entry's adapter. efa's domain rdmap0s6-rdm is on rdmap0s6. */
const char *hs_adapter_device(const struct fi_info *);

/* Whether `name` is that of the entry's domain, of its adapter, or of a network interface on that
 * adapter. */
bool hs_adapter_has_name(const struct fi_info *, const char *name);

/* Whether the entry's domain is the network interface that has the IP address `ip`. */
bool hs_adapter_is_interface_with(const struct fi_info *, const char *ip);
