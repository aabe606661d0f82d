/* What the kernel says in /sys about NUMA nodes and network adapters. A fact that it does not give,
 * as in a container or a virtual machine, is no error. A `device` is the kernel's name for an
 * adapter, such as mlx5_0 or cxi0. */
#pragma once

#include <rdma/fabric.h>
#include <stdbool.h>

enum { HS_MAX_NUMA_NODES = 64 };

/* The NUMA nodes on whose cores the calling thread may run, as a bit for each. 0 if unknown. */
uint64_t hs_sysfs_own_nodes(void);

/* The NUMA node of an adapter, or -1. `bus` may be NULL. */
int hs_sysfs_adapter_node(const char *device, const struct fi_bus_attr *bus);

/* The distances from `node` to every node, which are 10 within a node. A distance that is unknown
 * is 10 too, so that it rules nothing out. */
void hs_sysfs_distances(int node, int distances[HS_MAX_NUMA_NODES]);

/* Whether a network interface, such as ib0 or hsn0, is on the adapter's PCI device. */
bool hs_sysfs_interface_is_on(const char *interface, const char *device);

bool hs_sysfs_interface_is_infiniband(const char *interface);

/* The PCI vendor of an RDMA adapter, or -1 if `device` is none. */
int hs_sysfs_rdma_vendor(const char *device);

enum { HS_ANY_VENDOR = 0 };
int hs_sysfs_count_rdma_adapters(int vendor);
