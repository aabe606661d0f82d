#include "tests/fabric/host.h"

#include "base/files.h"

#include <stdio.h>

const char *const EACH_SWITCH[8] = {"mr_local",
                                    "mr_local,mr_endpoint",
                                    "mr_local,mr_basic",
                                    "context",
                                    "small_messages",
                                    "few_receives",
                                    "busy",
                                    "reorder"};

const char *const IMITATED[4] = {"verbs", "cxi", "efa", "opx"};

static int hosts;

void put_in_sys(const char *folder, const char *name, const char *text)
{
    const char *path = format("sys.%d/%s", hosts, folder);
    cr_assert(hs_make_folder(path));
    write_file(format("%s/%s", path, name), text);
}

static void put_nodes(void)
{
    static const struct {
        int number;
        const char *distances;
    } nodes[] = {
        {0, "10 12 32 32\n"}, {1, "12 10 32 32\n"}, {2, "32 32 10 12\n"}, {8, "32 32 12 10\n"}};
    for (size_t core = 0; core < 2 * HS_COUNT(nodes); core++) {
        const char *folder = format("devices/system/node/node%d", nodes[core / 2].number);
        put_in_sys(folder, "distance", nodes[core / 2].distances);
        put_in_sys(folder, format("cpu%zu", core), "");
    }
}

/* Returns the adapter's name. */
static const char *put_adapter(const char *provider, size_t index, int node)
{
    static const struct {
        const char *provider, *name;
        const char *vendor; /* NULL if this is no RDMA adapter to the kernel */
    } kinds[] = {{"verbs", "mlx5_%zu", "0x15b3\n"},
                 {"cxi", "cxi%zu"},
                 {"efa", "rdmap%zus0", "0x1d0f\n"},
                 {"opx", "hfi1_%zu", "0x8086\n"},
                 {"psm3", "irdma%zu", "0x8086\n"}};
    size_t kind = 0;
    while (strcmp(kinds[kind].provider, provider) != 0)
        kind++;
    const char *name = format(kinds[kind].name, index), *number = format("%d\n", node);
    put_in_sys(format("bus/pci/devices/0000:%02zx:00.0", index), "numa_node", number);
    if (kinds[kind].vendor) {
        put_in_sys(format("class/infiniband/%s/device", name), "numa_node", number);
        put_in_sys(format("class/infiniband/%s/device", name), "vendor", kinds[kind].vendor);
        put_in_sys(format("class/net/ib%zu/device/infiniband", index), name, "");
    } else {
        put_in_sys(format("class/net/hsn%zu/device/cxi", index), name, "");
    }
    return name;
}

const char *fake_host(const char *provider, const fake_adapter *adapters, size_t count)
{
    hosts++;
    put_nodes();
    const char *lines = "";
    for (const fake_adapter *a = adapters; a < adapters + count; a++)
        lines = format("%s%s %d %d %d %d\n", lines,
                       put_adapter(provider, (size_t)(a - adapters), a->node),
                       a->gigabits ? a->gigabits : 200, !a->is_down, a->subnet, a->network);
    put_in_sys(".", "adapters", lines);
    return format("LD_PRELOAD=$LD_PRELOAD:" BUILD_DIR "/tests/libfake_sys.so "
                  "HEARSAY_TEST_SYS=$PWD/sys.%d " STAND_IN "%s",
                  hosts, provider);
}

const char *plain_fake_host(const char *provider)
{
    return fake_host(provider, (fake_adapter[2]){0}, 2);
}

const char *domains_opened_by(int rank)
{
    return read_file(format("sys.%d/opened.%d", hosts, rank));
}
