/* The out-of-band channel (transport/membership/oob.h) of the simulated network: datagrams that may
 * be lost or reordered, and a stand-in for the rendezvous by which survivors reconnect. */
#include "base/siphash.h"
#include "tools/simulator/internal.h"

#include <stdlib.h>
#include <string.h>

static const double MAX_HANDSHAKE_SECONDS = 0.1, POLL_SECONDS = 0.02;

static void deliver(void *context, bool cancelled)
{
    hs_sim_packet *packet = context;
    if (cancelled) {
        free(packet);
        return;
    }
    hs_sim_queue_push(&packet->host->datagrams, packet);
    hs_scheduler_wake(packet->host->network->scheduler, packet->host->rank, 0);
}

static double now(hs_oob *oob)
{
    return hs_scheduler_now(((hs_sim_host *)oob)->network->scheduler);
}

static bool reaches(hs_sim_host *from, int rank)
{
    return hs_sim_network_reachable_at(from->network, from->rank, rank) <= now(&from->oob);
}

static void send(hs_oob *oob, int rank, const void *data, size_t bytes)
{
    hs_sim_host *from = (hs_sim_host *)oob;
    hs_sim_network *n = from->network;
    if (!reaches(from, rank) || hs_sim_network_random(n) < n->settings.datagram_loss)
        return;
    hs_sim_packet *packet = hs_scheduler_allocate(n->scheduler, sizeof *packet + bytes);
    if (!packet)
        return;
    *packet = (hs_sim_packet){.host = &n->hosts[rank], .bytes = bytes};
    memcpy(packet->data, data, bytes);
    double jitter = n->settings.jitter * hs_sim_network_random(n);
    hs_scheduler_call_at(n->scheduler, now(oob) + n->settings.latency + jitter, deliver, packet);
}

static size_t receive(hs_oob *oob, void *data, size_t capacity)
{
    hs_sim_packet *packet = hs_sim_queue_pop(&((hs_sim_host *)oob)->datagrams);
    size_t bytes = packet && packet->bytes <= capacity ? packet->bytes : 0;
    if (bytes > 0)
        memcpy(data, packet->data, bytes);
    free(packet);
    return bytes;
}

static void wait(hs_oob *oob, double seconds)
{
    hs_sim_host *host = (hs_sim_host *)oob;
    hs_scheduler_sleep(host->network->scheduler, host->datagrams.first ? 0 : seconds);
}

static void sleep_until(hs_sim_host *host, double time)
{
    while (now(&host->oob) < time)
        hs_scheduler_sleep(host->network->scheduler, time - now(&host->oob));
}

/* Like the real rendezvous, this is a star around the lowest rank. It can time out, and it can
 * succeed on some ranks and fail on others. */
static hearsay_status connect(hs_oob *oob, const hs_rank_map *rank_map, uint64_t attempt,
                              hs_connection *connection)
{
    hs_sim_host *host = (hs_sim_host *)oob;
    hs_sim_network *n = host->network;
    uint64_t id = hs_siphash((uint64_t[]){attempt, 0}, rank_map->ranks,
                             (size_t)rank_map->count * sizeof(int));
    hs_sim_mesh *mesh = hs_sim_mesh_find(n, id, rank_map);
    if (!mesh)
        return hs_fail(HEARSAY_ERROR_SYSTEM, "out of memory for the simulation");
    double deadline = now(oob) + hs_oob_connect_timeout(n->settings.oob_timeout);
    for (bool has_arrived = false; mesh->arrivals < mesh->count;
         sleep_until(host, now(oob) + POLL_SECONDS)) {
        mesh->has_failed |= now(oob) > deadline;
        if (mesh->has_failed)
            return hs_fail(HEARSAY_ERROR_PEER, "a rank did not arrive");
        mesh->arrivals += !has_arrived && reaches(host, rank_map->ranks[0]);
        has_arrived |= reaches(host, rank_map->ranks[0]);
    }
    deadline = now(oob) + hs_oob_connect_timeout(n->settings.oob_timeout);
    sleep_until(host, now(oob) + MAX_HANDSHAKE_SECONDS * hs_sim_network_random(n));
    while (!reaches(host, rank_map->ranks[0])) {
        if (now(oob) > deadline)
            return hs_fail(HEARSAY_ERROR_PEER, "rank %d was lost", rank_map->ranks[0]);
        sleep_until(host, now(oob) + POLL_SECONDS);
    }
    *connection = hs_sim_mesh_connection(mesh, rank_map->dense_rank);
    return HEARSAY_OK;
}

const hs_oob hs_sim_oob = {send, receive, wait, now, connect};
