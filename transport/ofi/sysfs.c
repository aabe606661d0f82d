#include "transport/ofi/sysfs.h"

#include "base/files.h"

#include <dirent.h>
#include <net/if_arp.h>
#include <sched.h>
#include <unistd.h>

#define NODES "/sys/devices/system/node"
#define RDMA_ADAPTERS "/sys/class/infiniband"

static bool exists(hs_path path)
{
    return access(path.text, F_OK) == 0;
}

static int read_number(hs_path path)
{
    int number = -1;
    hs_read_numbers(path, &number, 1);
    return number;
}

static bool node_exists(int node)
{
    return exists(hs_path_of(NODES "/node%d", node));
}

uint64_t hs_sysfs_own_nodes(void)
{
    cpu_set_t cores[8] = {0}; /* for 8192 cores */
    if (sched_getaffinity(0, sizeof cores, cores) != 0)
        return 0;
    uint64_t nodes = 0;
    for (int node = 0; node < HS_MAX_NUMA_NODES; node++) {
        if (!node_exists(node))
            continue;
        for (size_t core = 0; core < sizeof cores * CHAR_BIT && !(nodes >> node & 1); core++)
            if (CPU_ISSET_S(core, sizeof cores, cores) &&
                exists(hs_path_of(NODES "/node%d/cpu%zu", node, core)))
                nodes |= UINT64_C(1) << node;
    }
    return nodes;
}

/* cxi's adapters are not RDMA adapters to the kernel, and verbs and opx give no PCI address. */
int hs_sysfs_adapter_node(const char *device, const struct fi_bus_attr *bus)
{
    if (!bus || bus->bus_type != FI_BUS_PCI)
        return read_number(hs_path_of(RDMA_ADAPTERS "/%s/device/numa_node", device));
    const struct fi_pci_attr *pci = &bus->attr.pci;
    return read_number(hs_path_of("/sys/bus/pci/devices/%04x:%02x:%02x.%x/numa_node",
                                  pci->domain_id, pci->bus_id, pci->device_id, pci->function_id));
}

/* The file has a column for each node that exists, and the nodes' numbers can have gaps. */
void hs_sysfs_distances(int node, int distances[HS_MAX_NUMA_NODES])
{
    int row[HS_MAX_NUMA_NODES];
    int columns =
        hs_read_numbers(hs_path_of(NODES "/node%d/distance", node), row, HS_MAX_NUMA_NODES);
    for (int other = 0, column = 0; other < HS_MAX_NUMA_NODES; other++)
        distances[other] = column < columns && node_exists(other) ? row[column++] : 10;
}

bool hs_sysfs_interface_is_on(const char *interface, const char *device)
{
    return exists(hs_path_of("/sys/class/net/%s/device/infiniband/%s", interface, device)) ||
           exists(hs_path_of("/sys/class/net/%s/device/cxi/%s", interface, device));
}

bool hs_sysfs_interface_is_infiniband(const char *interface)
{
    return read_number(hs_path_of("/sys/class/net/%s/type", interface)) == ARPHRD_INFINIBAND;
}

int hs_sysfs_rdma_vendor(const char *device)
{
    return read_number(hs_path_of(RDMA_ADAPTERS "/%s/device/vendor", device));
}

int hs_sysfs_count_rdma_adapters(int vendor)
{
    int count = 0;
    DIR *folder = opendir(RDMA_ADAPTERS);
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        count += entry->d_name[0] != '.' &&
                 (vendor == HS_ANY_VENDOR || hs_sysfs_rdma_vendor(entry->d_name) == vendor);
    if (folder)
        closedir(folder);
    return count;
}
