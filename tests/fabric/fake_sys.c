/* A library that a rank preloads to find itself on another host (host.h). It shows the folder
 * $HEARSAY_TEST_SYS in place of the parts of /sys that describe NUMA nodes and adapters, and gives
 * $HEARSAY_TEST_CORES, a bit for each core, as the rank's affinity. */
#include <dirent.h>
#include <dlfcn.h>
#include <fnmatch.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NEXT(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

static const char *redirect(const char *path, char moved[PATH_MAX])
{
    const char *sys = getenv("HEARSAY_TEST_SYS");
    if (!sys ||
        fnmatch(
            "/sys/@(devices/system/node/|bus/pci/|class/infiniband|class/net/*/@(device/|type))*",
            path, FNM_EXTMATCH) != 0)
        return path;
    snprintf(moved, PATH_MAX, "%s%s", sys, path + strlen("/sys"));
    return moved;
}

FILE *fopen(const char *path, const char *mode)
{
    return NEXT(fopen)(redirect(path, (char[PATH_MAX]){0}), mode);
}

int access(const char *path, int mode)
{
    return NEXT(access)(redirect(path, (char[PATH_MAX]){0}), mode);
}

DIR *opendir(const char *path)
{
    return NEXT(opendir)(redirect(path, (char[PATH_MAX]){0}));
}

int sched_getaffinity(pid_t process, size_t bytes, cpu_set_t *set)
{
    const char *cores = getenv("HEARSAY_TEST_CORES");
    if (!cores)
        return NEXT(sched_getaffinity)(process, bytes, set);
    unsigned long bits = strtoul(cores, NULL, 0);
    memset(set, 0, bytes);
    memcpy(set, &bits, sizeof bits);
    return 0;
}
