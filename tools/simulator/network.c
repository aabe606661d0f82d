#include "base/memory.h"
#include "base/random.h"
#include "tools/simulator/internal.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct hs_port {
    hs_transport transport;
    hs_mesh *mesh;
    hs_host *host;
    bool is_stopped;
    hs_message **posted; /* receives, in a list for each bucket of tags */
    size_t buckets;
    hs_message *done;
    hs_packet_queue unexpected;
} port;

void hs_packet_queue_push(hs_packet_queue *q, hs_packet *shipment)
{
    *(q->first ? &q->last->next : &q->first) = shipment;
    q->last = shipment;
    shipment->next = NULL;
}

hs_packet *hs_packet_queue_pop(hs_packet_queue *q)
{
    hs_packet *shipment = q->first;
    q->first = shipment ? shipment->next : NULL;
    return shipment;
}

static void discard(hs_packet_queue *q)
{
    while (q->first)
        free(hs_packet_queue_pop(q));
}

double hs_sim_network_random(hs_sim_network *w)
{
    return (double)(hs_random(w->network_settings.seed, w->draws++) >> 11) * 0x1p-53;
}

double hs_sim_network_reachable_at(const hs_sim_network *w, int from, int to)
{
    double now = hs_scheduler_now(w->scheduler);
    return w->network_settings.open_at
               ? w->network_settings.open_at(w->network_settings.self, from, to, now)
               : now;
}

/* ---- Receiving ---- */

/* The next in a list of ours. The request's own `next` is still in use when it is posted. */
static hs_message **link_of(hs_message *request)
{
    return (hs_message **)&request->context[0];
}

static hs_message **bucket_of(port *p, uint64_t tag)
{
    return &p->posted[hs_random(tag, 0) % p->buckets];
}

static void complete(port *p, hs_message *request)
{
    *link_of(request) = p->done;
    p->done = request;
    hs_scheduler_wake(p->host->network->scheduler, p->host->rank,
                      p->host->network->network_settings.reaction);
}

static void fill(port *p, hs_message *request, hs_packet *shipment)
{
    if (shipment->bytes > request->length)
        request->error = "the message is longer than the receive";
    else
        memcpy(request->buffer, shipment->data, request->length = shipment->bytes);
    free(shipment);
    complete(p, request);
}

static void deliver(void *detail, bool late)
{
    hs_packet *shipment = detail;
    port *p = shipment->to;
    if (!late && shipment->send && !shipment->from->is_stopped)
        complete(shipment->from, shipment->send);
    if (late || p->is_stopped) {
        free(shipment);
        return;
    }
    hs_message **link = bucket_of(p, shipment->tag);
    while (*link && (*link)->tag != shipment->tag)
        link = link_of(*link);
    hs_message *request = *link;
    if (!request) {
        hs_packet_queue_push(&p->unexpected, shipment);
        return;
    }
    *link = *link_of(request);
    fill(p, request, shipment);
}

/* Only notes are ever unexpected, and they all have one tag. */
static void post_receive(port *p, hs_message *request)
{
    if (p->unexpected.first && p->unexpected.first->tag == request->tag) {
        fill(p, request, hs_packet_queue_pop(&p->unexpected));
        return;
    }
    hs_message **bucket = bucket_of(p, request->tag);
    *link_of(request) = *bucket;
    *bucket = request;
}

/* ---- Sending ---- */

static void count_contact(hs_sim_network *w, hs_host *from, int to)
{
    size_t pair = (size_t)from->rank * (size_t)w->network_settings.ranks + (size_t)to;
    from->usage.peers += !(w->contacts[pair / 64] >> pair % 64 & 1);
    w->contacts[pair / 64] |= UINT64_C(1) << pair % 64;
    from->usage.messages++;
}

/* What is sent over a cut link waits for it to heal, as under TCP. */
static void post_send(port *p, hs_message *request)
{
    hs_host *from = p->host;
    hs_sim_network *w = from->network;
    port *to = &p->mesh->ports[request->peer];
    bool is_note = request->region != NULL;
    double bytes =
        (double)request->length * (is_note ? 1 : fmax(1, w->network_settings.byte_scale));
    double leaves = hs_sim_network_reachable_at(w, from->rank, to->host->rank);
    count_contact(w, from, to->host->rank);
    from->usage.bytes += bytes;
    if (w->network_settings.reports_breaks && (to->is_stopped || isinf(leaves)) &&
        hs_sim_network_random(w) < 0.5) {
        request->error = "the connection was reset";
        complete(p, request);
        return;
    }
    if (is_note)
        complete(p, request);
    hs_packet *shipment =
        isinf(leaves) ? NULL
                      : hs_scheduler_allocate(w->scheduler, sizeof *shipment + request->length);
    if (!shipment)
        return;
    *shipment =
        (hs_packet){p, to, is_note ? NULL : request, .tag = request->tag, .bytes = request->length};
    memcpy(shipment->data, request->buffer, request->length);
    double now = hs_scheduler_now(w->scheduler), seconds = bytes / w->network_settings.bandwidth;
    from->sends_until = fmax(from->sends_until, now) + seconds;
    to->host->receives_until = fmax(to->host->receives_until, now) + seconds;
    double through =
        is_note ? leaves + seconds
                : fmax(leaves + seconds, fmax(from->sends_until, to->host->receives_until));
    hs_scheduler_call_at(w->scheduler,
                         through + w->network_settings.latency +
                             w->network_settings.jitter * pow(hs_sim_network_random(w), 4),
                         deliver, shipment);
}

/* ---- The transport's table ---- */

static hs_post_result post(hs_transport *transport, hs_message *request)
{
    (request->sending ? post_send : post_receive)((port *)transport, request);
    return HS_POSTED;
}

static int poll(hs_transport *transport, hs_message **done, int room)
{
    port *p = (port *)transport;
    int count = 0;
    for (; count < room && p->done; p->done = *link_of(p->done))
        done[count++] = p->done;
    return count;
}

static void wait(hs_transport *transport, double seconds, double quiet)
{
    port *p = (port *)transport;
    hs_sim_network *w = p->host->network;
    hs_scheduler_sleep(w->scheduler,
                       p->done ? 0 : fmax(seconds, quiet > 0 ? w->network_settings.least_wait : 0));
}

static double now(hs_transport *transport)
{
    return hs_scheduler_now(((port *)transport)->host->network->scheduler);
}

static hearsay_status register_memory(hs_transport *transport, hs_memory_region *region)
{
    ((port *)transport)->host->usage.buffer_bytes += region->bytes;
    region->registration = transport;
    return HEARSAY_OK;
}

static void deregister_memory(hs_transport *transport, hs_memory_region *region)
{
    ((port *)transport)->host->usage.buffer_bytes -= region->bytes;
}

static void stop(hs_transport *transport)
{
    ((port *)transport)->is_stopped = true;
}

/* ---- Opening and closing ---- */

hs_mesh *hs_mesh_of(hs_sim_network *w, uint64_t name, const hs_rank_map *rank_map)
{
    for (hs_mesh *c = w->meshes; c; c = c->next)
        if (c->name == name)
            return c;
    size_t count = (size_t)rank_map->count, buckets = hs_max(w->network_settings.buckets, 1);
    hs_mesh *c = hs_scheduler_allocate(
        w->scheduler, sizeof *c + count * (sizeof(port) + buckets * sizeof(void *)));
    if (!c)
        return NULL;
    *c = (hs_mesh){w, name, rank_map->count, (port *)(c + 1), w->meshes};
    for (int dense_rank = 0; dense_rank < c->count; dense_rank++)
        c->ports[dense_rank] =
            (port){{dense_rank, c->count, w->network_settings.max_message, SIZE_MAX, .post = post,
                    .poll = poll, .wait = wait, .now = now, .register_memory = register_memory,
                    .deregister_memory = deregister_memory, .stop = stop, .close = stop,
                    .byte_scale = w->network_settings.cut_as},
                   c,
                   &w->hosts[hs_rank_map_rank(rank_map, dense_rank)],
                   .posted = (hs_message **)(c->ports + count) + (size_t)dense_rank * buckets,
                   .buckets = buckets};
    return w->meshes = c;
}

hs_connection hs_connection_to(hs_mesh *c, int dense_rank)
{
    return (hs_connection){&c->ports[dense_rank].transport,
                           {hs_random(c->name, 0), hs_random(c->name, 1)}};
}

hs_network hs_sim_network_for_rank(hs_sim_network *w, int rank)
{
    hs_connection c = hs_connection_to(w->first, rank);
    return (hs_network){c.transport,
                        {c.secret[0], c.secret[1]},
                        w->network_settings.oob_timeout > 0 ? &w->hosts[rank].oob : NULL,
                        w->names,
                        .core_sharers = 1,
                        .provider = "simulated"};
}

hs_usage hs_sim_network_usage(const hs_sim_network *w, int rank)
{
    return w->hosts[rank].usage;
}

hearsay_status hs_sim_network_open(hs_sim_network **opened, hs_scheduler *scheduler,
                                   const hs_sim_network_settings *network_settings)
{
    size_t ranks = (size_t)network_settings->ranks;
    hs_sim_network *w = *opened = hs_allocate(1, sizeof *w, "the simulated network");
    if (!w)
        return HEARSAY_ERROR_SYSTEM;
    *w = (hs_sim_network){scheduler, *network_settings,
                          .hosts = hs_allocate(ranks, sizeof(hs_host), "the simulated network"),
                          .names = hs_allocate(ranks, sizeof(char *), "the simulated network"),
                          .contacts =
                              hs_allocate(ranks * ranks / 64 + 1, 8, "the simulated network")};
    if (!w->hosts || !w->names || !w->contacts)
        return HEARSAY_ERROR_SYSTEM;
    for (int rank = 0; rank < network_settings->ranks; rank++) {
        w->hosts[rank] = (hs_host){hs_sim_oob, w, rank};
        w->names[rank] = "a simulated host";
    }
    w->first = hs_mesh_of(w, 0, &(hs_rank_map){.count = network_settings->ranks});
    return w->first ? HEARSAY_OK
                    : hs_fail(HEARSAY_ERROR_SYSTEM, "out of memory for the simulation");
}

void hs_sim_network_close(hs_sim_network *w)
{
    if (!w)
        return;
    for (hs_mesh *c = w->meshes, *next; c; c = next) {
        for (int dense_rank = 0; dense_rank < c->count; dense_rank++)
            discard(&c->ports[dense_rank].unexpected);
        next = c->next;
        free(c);
    }
    for (int rank = 0; w->hosts && rank < w->network_settings.ranks; rank++)
        discard(&w->hosts[rank].datagrams);
    free(w->contacts);
    free(w->names);
    free(w->hosts);
    free(w);
}
