/* The line of the virtual network. */
#include "base/siphash.h"
#include "tools/simulator/internal.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const double HANDSHAKE = 0.1, POLL = 0.02;

static void deliver(void *detail, bool late)
{
    hs_packet *shipment = detail;
    if (late) {
        free(shipment);
        return;
    }
    hs_packet_queue_push(&shipment->host->datagrams, shipment);
    hs_scheduler_wake(shipment->host->network->scheduler, shipment->host->rank, 0);
}

static double now(hs_oob *oob)
{
    return hs_scheduler_now(((hs_host *)oob)->network->scheduler);
}

static bool reaches(hs_host *from, int rank)
{
    return hs_sim_network_reachable_at(from->network, from->rank, rank) <= now(&from->oob);
}

static void send(hs_oob *oob, int rank, const void *data, size_t bytes)
{
    hs_host *from = (hs_host *)oob;
    hs_sim_network *w = from->network;
    if (!reaches(from, rank) || hs_sim_network_random(w) < w->network_settings.datagram_loss)
        return;
    hs_packet *shipment = hs_scheduler_allocate(w->scheduler, sizeof *shipment + bytes);
    if (!shipment)
        return;
    *shipment = (hs_packet){.host = &w->hosts[rank], .bytes = bytes};
    memcpy(shipment->data, data, bytes);
    hs_scheduler_call_at(w->scheduler,
                         now(oob) + w->network_settings.latency +
                             w->network_settings.jitter * hs_sim_network_random(w),
                         deliver, shipment);
}

static size_t receive(hs_oob *oob, void *data, size_t room)
{
    hs_packet *shipment = hs_packet_queue_pop(&((hs_host *)oob)->datagrams);
    size_t bytes = shipment && shipment->bytes <= room ? shipment->bytes : 0;
    if (bytes > 0)
        memcpy(data, shipment->data, bytes);
    free(shipment);
    return bytes;
}

static void wait(hs_oob *oob, double seconds)
{
    hs_host *host = (hs_host *)oob;
    hs_scheduler_sleep(host->network->scheduler, host->datagrams.first ? 0 : seconds);
}

static void sleep_until(hs_host *host, double time)
{
    while (now(&host->oob) < time)
        hs_scheduler_sleep(host->network->scheduler, time - now(&host->oob));
}

/* As a real rendezvous, it is a star around the first, and it can end well for only some. */
static hearsay_status connect(hs_oob *oob, const hs_rank_map *rank_map, uint64_t attempt,
                              hs_connection *connection)
{
    hs_host *host = (hs_host *)oob;
    hs_sim_network *w = host->network;
    uint64_t name = hs_siphash((uint64_t[]){attempt, 0}, rank_map->ranks,
                               (size_t)rank_map->count * sizeof(int));
    hs_mesh *c = hs_mesh_of(w, name, rank_map);
    if (!c)
        return hs_fail(HEARSAY_ERROR_SYSTEM, "out of memory for the simulation");
    double deadline = now(oob) + hs_oob_connect_timeout(w->network_settings.oob_timeout);
    for (bool has_come = false; c->arrivals < c->count; sleep_until(host, now(oob) + POLL)) {
        c->has_failed |= now(oob) > deadline;
        if (c->has_failed)
            return hs_fail(HEARSAY_ERROR_PEER, "a rank did not arrive");
        c->arrivals += !has_come && reaches(host, rank_map->ranks[0]);
        has_come |= reaches(host, rank_map->ranks[0]);
    }
    deadline = now(oob) + hs_oob_connect_timeout(w->network_settings.oob_timeout);
    sleep_until(host, now(oob) + HANDSHAKE * hs_sim_network_random(w));
    while (!reaches(host, rank_map->ranks[0])) {
        if (now(oob) > deadline)
            return hs_fail(HEARSAY_ERROR_PEER, "rank %d was lost", rank_map->ranks[0]);
        sleep_until(host, now(oob) + POLL);
    }
    *connection = hs_connection_to(c, rank_map->dense_rank);
    return HEARSAY_OK;
}

const hs_oob hs_sim_oob = {send, receive, wait, now, connect};
