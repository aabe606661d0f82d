#include "transport/bootstrap/identity.h"

#include "base/memory.h"
#include "base/random.h"
#include "base/siphash.h"
#include "base/sockets.h"
#include "transport/membership/rank_map.h"

#include <stdio.h>
#include <stdlib.h>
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

/* ---- Finding the ranks that share something, by sorting ---- */

enum { NETWORK = 1, SHM = 2, NAME = 4 };

typedef struct {
    hs_identity shared; /* with 0 for what does not matter */
    int rank;
} entry;

static int by_what_is_shared(const void *a, const void *b)
{
    const entry *x = a, *y = b;
    int order = memcmp(&x->shared, &y->shared, sizeof x->shared);
    return order ? order : x->rank - y->rank;
}

/* Two ranks match if they share all that one of the masks names. The list ends with 0. */
static hearsay_status find_previous(const hs_identity *all, int size, const int *masks,
                                    int *previous)
{
    entry *sorted;
    HS_TRY(HS_ALLOCATE(sorted, (size_t)size, "the table of hosts"));
    for (int rank = 0; rank < size; rank++)
        previous[rank] = -1;
    for (; *masks; masks++) {
        for (int rank = 0; rank < size; rank++)
            sorted[rank] =
                (entry){{*masks & NETWORK ? all[rank].network : 0, *masks & SHM ? all[rank].shm : 0,
                         *masks & NAME ? all[rank].name : 0},
                        rank};
        qsort(sorted, (size_t)size, sizeof *sorted, by_what_is_shared);
        for (const entry *e = sorted + 1; e < sorted + size; e++)
            if (memcmp(&e->shared, &e[-1].shared, sizeof e->shared) == 0 &&
                e[-1].rank > previous[e->rank])
                previous[e->rank] = e[-1].rank;
    }
    free(sorted);
    return HEARSAY_OK;
}

hearsay_status hs_identity_previous_on_network(const hs_identity *all, int size, int *previous)
{
    return find_previous(all, size, (int[]){NETWORK, 0}, previous);
}

hearsay_status hs_identity_previous_on_node(const hs_identity *all, int size, int *previous)
{
    return find_previous(all, size, (int[]){NETWORK | SHM, NETWORK | NAME, SHM | NAME, 0},
                         previous);
}
