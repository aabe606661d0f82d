#include "transport/multiplex.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    hs_transport transport;
    hs_transport *near, *far;
    bool is_local[];
} junction;

static junction *junction_of(hs_transport *transport)
{
    return (junction *)transport;
}

/* Receives from anyone come in an array, so this gives each side half of them, for good. */
static hs_post_result post(hs_transport *transport, hs_message *request)
{
    junction *j = junction_of(transport);
    bool near = request->peer >= 0 ? j->is_local[request->peer]
                                   : (uintptr_t)request / sizeof *request % 2 == 0;
    hs_transport *side = near ? j->near : j->far;
    return side->post(side, request);
}

static int poll(hs_transport *transport, hs_message **done, int room)
{
    junction *j = junction_of(transport);
    int count = j->far->poll(j->far, done, (room + 1) / 2);
    return count + (count < room ? j->near->poll(j->near, done + count, room - count) : 0);
}

/* Shared memory cannot wake a sleeper, so its way of backing off serves for both. */
static void wait(hs_transport *transport, double seconds, double quiet)
{
    junction_of(transport)->near->wait(junction_of(transport)->near, seconds, quiet);
}

static double now(hs_transport *transport)
{
    return junction_of(transport)->far->now(junction_of(transport)->far);
}

static int stuck_lock_holder(hs_transport *transport, double seconds)
{
    return junction_of(transport)->near->stuck_lock_holder(junction_of(transport)->near, seconds);
}

static hearsay_status register_memory(hs_transport *transport, hs_memory_region *region)
{
    return junction_of(transport)->far->register_memory(junction_of(transport)->far, region);
}

static void deregister_memory(hs_transport *transport, hs_memory_region *region)
{
    junction_of(transport)->far->deregister_memory(junction_of(transport)->far, region);
}

static void stop(hs_transport *transport)
{
    junction *j = junction_of(transport);
    j->near->stop(j->near);
    j->far->stop(j->far);
}

static void close_both(hs_transport *transport)
{
    junction *j = junction_of(transport);
    j->near->close(j->near);
    j->far->close(j->far);
    free(j);
}

hearsay_status hs_multiplex_open(hs_transport **far, hs_transport *near, const bool *is_local)
{
    junction *j = hs_allocate(1, sizeof *j + (size_t)near->size, "the endpoint");
    if (!j)
        return HEARSAY_ERROR_SYSTEM;
    const hs_transport *f = *far;
    *j = (junction){{f->rank, f->size, f->max_message, f->max_receives, f->grouped,
                     f->needs_regions, post, poll, wait, now, stuck_lock_holder, register_memory,
                     deregister_memory, stop, close_both},
                    near,
                    *far};
    j->transport.simultaneous_connect_fails = f->simultaneous_connect_fails;
    memcpy(j->is_local, is_local, (size_t)near->size);
    *far = &j->transport;
    return HEARSAY_OK;
}
