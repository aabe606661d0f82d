#include "transport/collectives/registrations.h"

#include "base/memory.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

/* A shorter vector is copied sooner than it is registered. */
enum { MIN_BYTES = 256 << 10 };

typedef struct hs_registration {
    struct hs_registration *next;
    hs_memory_region region;
    bool is_cached;
} registration;

const hs_memory_region *hs_registrations_find(const hs_registrations *rs, const void *data,
                                              size_t bytes)
{
    for (const registration *r = rs->first; r; r = r->next)
        if (bytes <= r->region.bytes &&
            (uintptr_t)data - (uintptr_t)r->region.base <= r->region.bytes - bytes)
            return &r->region;
    return NULL;
}

/* ---- Registering ---- */

/* A provider that is told to be safe for fork hides registered pages from the child, which the
 * program's own pages must not be. From Linux 5.12 the kernel copies pinned pages at a fork, so the
 * hiding can be undone. */
static bool fork_copies_pinned_pages(void)
{
    struct utsname system;
    char *rest = NULL;
    long major = uname(&system) == 0 ? strtol(system.release, &rest, 10) : 0;
    return major > 5 || (major == 5 && strtol(rest + 1, NULL, 10) >= 12);
}

static bool show_to_children(const hs_memory_region *region)
{
    size_t before = (uintptr_t)region->base % (size_t)sysconf(_SC_PAGESIZE);
    return madvise(region->base - before, before + region->bytes, MADV_DOFORK) == 0;
}

/* Half of what may be locked is left for staging buffers, without which a collective fails. */
static bool may_lock(const hs_transport *transport, size_t bytes)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
           transport->registered_in_place + bytes <= limit.rlim_cur / 2;
}

static void drop(hs_transport *transport, registration *r)
{
    if (r->region.registration)
        transport->deregister_memory(transport, &r->region);
    transport->registered_in_place -= r->region.bytes;
    free(r);
}

static bool cover(hs_registrations *rs, void *data, size_t bytes, bool cached)
{
    hs_transport *transport = rs->transport;
    if (bytes == 0 || hs_registrations_find(rs, data, bytes))
        return true;
    registration *r = may_lock(transport, bytes) ? malloc(sizeof *r) : NULL;
    if (!r)
        return false;
    *r = (registration){rs->first, {data, bytes}, cached};
    transport->registered_in_place += bytes;
    if (transport->register_memory(transport, &r->region) < 0 || !show_to_children(&r->region)) {
        drop(transport, r);
        return false;
    }
    rs->first = r;
    return true;
}

/* The buffers of an all-to-all-v are parts of one array, as a rule. */
static bool cover_parts(hs_registrations *rs, const hs_collective *op, const hs_buffer *parts,
                        bool cached)
{
    char *first = NULL, *end = NULL;
    for (int rank = 0; rank < op->group.size; rank++) {
        char *data = parts[rank].count > 0 ? parts[rank].data : NULL;
        if (!data)
            continue;
        first = first && (uintptr_t)first < (uintptr_t)data ? first : data;
        data += parts[rank].count * op->width;
        end = (uintptr_t)end > (uintptr_t)data ? end : data;
    }
    return cover(rs, first, (uintptr_t)end - (uintptr_t)first, cached);
}

bool hs_registrations_cover(hs_registrations *rs, const hs_collective *op, bool cached)
{
    size_t bytes = op->count * op->width;
    if (bytes < MIN_BYTES || op->flattener.locate || (op->device && op->device->copy_engine) ||
        !fork_copies_pinned_pages())
        return false;
    if (op->type == HS_ALLTOALLV)
        return cover_parts(rs, op, op->outgoing, cached) &&
               cover_parts(rs, op, op->incoming, cached);
    bool is_covered = cover(rs, op->data, bytes, cached);
    for (int j = 0; is_covered && op->into && j < op->degree; j++)
        is_covered = cover(rs, op->into[j], bytes, cached);
    return is_covered;
}

/* ---- Releasing ---- */

static void drop_all(hs_registrations *rs, bool keeps_cache)
{
    for (registration **link = &rs->first, *r; (r = *link);) {
        if (keeps_cache && r->is_cached) {
            link = &r->next;
            continue;
        }
        *link = r->next;
        drop(rs->transport, r);
    }
}

void hs_registrations_release(hs_registrations *rs)
{
    drop_all(rs, true);
}

void hs_registrations_close(hs_registrations *rs)
{
    drop_all(rs, false);
}
