#include "transport/bootstrap/identity.h"

#include "base/random.h"
#include "base/siphash.h"
#include "base/sockets.h"
#include "transport/membership/rank_map.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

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

hs_identity hs_identity_read(void)
{
    char name[HS_HOST_BYTES] = "";
    gethostname(name, sizeof name - 1);
    /* Virtual machines that were restored from one snapshot differ only in their addresses. */
    hs_ip address = {""};
    hs_socket_external_ips(&address, 1, NULL);
    uint64_t kernel = identify_kernel();
    return (hs_identity){hash_text(identify_file(kernel, "/proc/self/ns/net"), address.text),
                         identify_file(kernel, "/dev/shm"), hash_text(0, name)};
}

uint64_t hs_identity_host(const hs_identity *identity)
{
    return hs_random(identity->network, identity->shm);
}

bool hs_identity_same_node(const hs_identity *a, const hs_identity *b)
{
    return (a->network == b->network) + (a->shm == b->shm) + (a->name == b->name) >= 2;
}
