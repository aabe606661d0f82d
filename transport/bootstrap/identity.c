#include "transport/bootstrap/identity.h"

#include "base/random.h"
#include "base/siphash.h"
#include "base/sockets.h"
#include "transport/membership/rank_map.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The shm provider reads this variable once, as libfabric starts. */
#define DISABLE_CMA "FI_SHM_DISABLE_CMA"

static uint64_t hash_text(uint64_t seed, const char *text)
{
    return hs_siphash((uint64_t[]){seed, 0}, text, strlen(text));
}

static uint64_t identify_kernel(void)
{
    char boot[40] = "";
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    if (file && !fgets(boot, sizeof boot, file))
        boot[0] = '\0';
    if (file)
        fclose(file);
    return hash_text(0, boot);
}

static uint64_t identify_file(uint64_t kernel, const char *path)
{
    struct stat file = {0};
    stat(path, &file);
    return hs_random(hs_random(kernel, file.st_dev), file.st_ino);
}

static bool provider_has_cma(void)
{
    const char *disabled = getenv(DISABLE_CMA);
    if (disabled)
        return strcmp(disabled, "1") != 0;
    void *loaded = dlopen("libfabric.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (loaded)
        dlclose(loaded);
    return loaded != NULL;
}

hs_identity hs_identity_read(void)
{
    char name[HS_HOST_BYTES] = "";
    gethostname(name, sizeof name - 1);
    /* Virtual machines that were restored from one snapshot differ only in their addresses. */
    hs_ip address = {""};
    hs_socket_external_ips(&address, 1, NULL);
    uint64_t kernel = identify_kernel();
    return (hs_identity){hash_text(identify_file(kernel, "/proc/self/ns/net"), address.text),
                         identify_file(kernel, "/dev/shm"),
                         identify_file(kernel, "/proc/self/ns/pid"), hash_text(0, name),
                         provider_has_cma()};
}

uint64_t hs_identity_host(const hs_identity *identity)
{
    return hs_random(identity->network, identity->shm);
}

uint64_t hs_identity_settle_host(const hs_identity *all, int size, int rank)
{
    uint64_t host = hs_identity_host(&all[rank]);
    bool pids_differ = false, too_late = false;
    for (const hs_identity *other = all; other < all + size; other++) {
        if (hs_identity_host(other) == host) {
            pids_differ |= other->pids != all[rank].pids;
            too_late |= other->provider_has_cma != 0;
        }
    }
    if (pids_differ && (too_late || setenv(DISABLE_CMA, "1", 1) != 0))
        return hs_random(host, all[rank].pids);
    return host;
}

bool hs_identity_same_node(const hs_identity *a, const hs_identity *b)
{
    return (a->network == b->network) + (a->shm == b->shm) + (a->name == b->name) >= 2;
}
