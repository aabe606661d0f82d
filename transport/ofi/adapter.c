#include "transport/ofi/adapter.h"

#include "base/memory.h"
#include "base/sockets.h"

#include <ifaddrs.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* ---- Names ---- */

const char *hs_adapter_domain(const struct fi_info *info)
{
    return info->domain_attr->name ? info->domain_attr->name : "";
}

const char *hs_adapter_device(const struct fi_info *info)
{
    const struct fi_device_attr *device = info->nic ? info->nic->device_attr : NULL;
    return device && device->name ? device->name : hs_adapter_domain(info);
}

static bool interface_has_ip(const char *interface, const char *ip)
{
    struct ifaddrs *all;
    if (getifaddrs(&all) != 0)
        return false;
    bool found = false;
    for (const struct ifaddrs *a = all; a && !found; a = a->ifa_next)
        found = a->ifa_addr && strcmp(a->ifa_name, interface) == 0 &&
                (a->ifa_addr->sa_family == AF_INET || a->ifa_addr->sa_family == AF_INET6) &&
                strcmp(hs_socket_ip(a->ifa_addr).text, ip) == 0;
    freeifaddrs(all);
    return found;
}

/* verbs lists an entry for each IP address on an adapter. That address finds the adapter behind a
 * VLAN, a bond or an InfiniBand partition, which have no PCI device of their own. */
bool hs_adapter_has_name(const struct fi_info *info, const char *name)
{
    const char *device = hs_adapter_device(info);
    bool has_ip = info->src_addr &&
                  (info->addr_format == FI_SOCKADDR_IN || info->addr_format == FI_SOCKADDR_IN6);
    return strcmp(name, hs_adapter_domain(info)) == 0 || strcmp(name, device) == 0 ||
           hs_sysfs_interface_is_on(name, device) ||
           (has_ip && interface_has_ip(name, hs_socket_ip(info->src_addr).text));
}

bool hs_adapter_is_interface_with(const struct fi_info *info, const char *ip)
{
    return interface_has_ip(hs_adapter_domain(info), ip);
}

/* ---- The fastest adapters ---- */

static bool is_up(const struct fi_info *info)
{
    return !info->nic || !info->nic->link_attr || info->nic->link_attr->state != FI_LINK_DOWN;
}

static size_t speed(const struct fi_info *info)
{
    return info->nic && info->nic->link_attr ? info->nic->link_attr->speed : 0;
}

/* An interface's IPv6 address may be link-local, so any other kind of address is better. */
static bool has_better_address(const struct fi_info *a, const struct fi_info *b)
{
    return a->addr_format != FI_SOCKADDR_IN6 && b->addr_format == FI_SOCKADDR_IN6;
}

/* The name of a fabric tells the subnet, where the provider knows of subnets. */
static const char *fabric_name(const struct fi_info *info)
{
    return info->fabric_attr->name ? info->fabric_attr->name : "";
}

/* Whether two ranks could talk if one took each entry, and neither would be the slower. */
static bool are_alike(const struct fi_info *a, const struct fi_info *b)
{
    return is_up(a) == is_up(b) && speed(a) == speed(b) && a->addr_format == b->addr_format &&
           strcmp(a->fabric_attr->prov_name, b->fabric_attr->prov_name) == 0 &&
           strcmp(fabric_name(a), fabric_name(b)) == 0;
}

typedef struct {
    struct fi_info *info;
    int distances[HS_MAX_NUMA_NODES];
    int ranks; /* that have taken it */
} adapter;

/* Lists the entries that are like `model`, and only the first of each adapter. */
static size_t list_alike(struct fi_info *const *entries, size_t count, const struct fi_info *model,
                         adapter *alike)
{
    size_t listed = 0;
    for (size_t i = 0; i < count; i++) {
        bool is_wanted = are_alike(entries[i], model);
        for (size_t j = 0; j < listed && is_wanted; j++)
            is_wanted =
                strcmp(hs_adapter_device(alike[j].info), hs_adapter_device(entries[i])) != 0;
        if (is_wanted)
            alike[listed++].info = entries[i];
    }
    return listed;
}

/* Of equally fast subnets, the one with more adapters is probably for computing and not for
 * storage. The name breaks a tie, since hosts may list their adapters in different orders. */
static bool is_better(const struct fi_info *a, size_t a_alike, const struct fi_info *b,
                      size_t b_alike)
{
    if (is_up(a) != is_up(b))
        return is_up(a);
    if (speed(a) != speed(b))
        return speed(a) > speed(b);
    if (a->addr_format != b->addr_format)
        return has_better_address(a, b);
    if (strcmp(a->fabric_attr->prov_name, b->fabric_attr->prov_name) != 0)
        return false;
    return a_alike != b_alike ? a_alike > b_alike : strcmp(fabric_name(a), fabric_name(b)) < 0;
}

static size_t list_fastest(struct fi_info *const *entries, size_t count, adapter *fastest)
{
    const struct fi_info *best = entries[0];
    size_t best_alike = 0;
    for (size_t i = 0; i < count; i++) {
        size_t alike = list_alike(entries, count, entries[i], fastest);
        if (i == 0 || is_better(entries[i], alike, best, best_alike)) {
            best = entries[i];
            best_alike = alike;
        }
    }
    return list_alike(entries, count, best, fastest);
}

/* ---- The nearest adapter ---- */

static int distance(const adapter *a, uint64_t nodes)
{
    int least = INT_MAX;
    for (int node = 0; node < HS_MAX_NUMA_NODES; node++)
        if (nodes >> node & 1 && a->distances[node] < least)
            least = a->distances[node];
    return least;
}

static struct fi_info *take_in_turn(adapter *adapters, size_t count, hs_adapter_request request)
{
    for (adapter *a = adapters; a < adapters + count; a++) {
        const struct fi_bus_attr *bus = a->info->nic ? a->info->nic->bus_attr : NULL;
        hs_sysfs_distances(hs_sysfs_adapter_node(hs_adapter_device(a->info), bus), a->distances);
    }
    adapter *taken = adapters;
    for (int rank = 0; rank <= request.local_rank; rank++) {
        uint64_t nodes = request.numa_nodes ? request.numa_nodes[rank] : 0;
        taken = adapters;
        for (adapter *a = adapters + 1; a < adapters + count; a++) {
            int own = distance(a, nodes), least = distance(taken, nodes);
            if (own < least || (own == least && a->ranks < taken->ranks))
                taken = a;
        }
        taken->ranks++;
    }
    return taken->info;
}

/* ---- The choice ---- */

/* Returns the index of the first entry with the best kind of address, or `count` if there is none.
 * Unless `domain` is NULL, only the entries of that domain count, and only if they are up. */
static size_t find_first(struct fi_info *const *entries, size_t count, const char *domain)
{
    size_t first = count;
    for (size_t i = 0; i < count; i++) {
        bool counts =
            !domain || (is_up(entries[i]) && strcmp(hs_adapter_domain(entries[i]), domain) == 0);
        if (counts && (first == count || has_better_address(entries[i], entries[first])))
            first = i;
    }
    return first;
}

hearsay_status hs_adapter_choose(struct fi_info *const *entries, size_t count,
                                 hs_adapter_request request, struct fi_info **chosen)
{
    size_t first = count;
    if (request.rule == HS_FIRST_ADAPTER)
        first = find_first(entries, count, NULL);
    else if (request.rule == HS_NEAREST_ADAPTER && request.previous)
        first = find_first(entries, count, request.previous);
    if (first < count) {
        *chosen = entries[first];
        return HEARSAY_OK;
    }
    adapter *fastest;
    HS_TRY(HS_ALLOCATE(fastest, count, "the table of adapters"));
    size_t listed = list_fastest(entries, count, fastest);
    *chosen = request.rule == HS_NEAREST_ADAPTER && listed > 1
                  ? take_in_turn(fastest, listed, request)
                  : fastest->info;
    free(fastest);
    return HEARSAY_OK;
}
