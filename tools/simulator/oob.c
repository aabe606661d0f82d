/* The line of the virtual network. */
#include "base/siphash.h"
#include "tools/simulator/internal.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const double HANDSHAKE = 0.1, POLL = 0.02;

static void deliver(void *detail, bool late)
{
    hs_shipment *shipment = detail;
    if (late) {
        free(shipment);
        return;
    }
    hs_shipments_push(&shipment->host->datagrams, shipment);
    hs_world_rouse(shipment->host->wires->world, shipment->host->rank, 0);
}

static double now(hs_line *line)
{
    return hs_world_now(((hs_host *)line)->wires->world);
}

static bool reaches(hs_host *from, int rank)
{
    return hs_wires_open_at(from->wires, from->rank, rank) <= now(&from->line);
}

static void send(hs_line *line, int rank, const void *data, size_t bytes)
{
    hs_host *from = (hs_host *)line;
    hs_wires *w = from->wires;
    if (!reaches(from, rank) || hs_wires_draw(w) < w->wiring.datagram_loss)
        return;
    hs_shipment *shipment = hs_world_allocate(w->world, sizeof *shipment + bytes);
    if (!shipment)
        return;
    *shipment = (hs_shipment){.host = &w->hosts[rank], .bytes = bytes};
    memcpy(shipment->data, data, bytes);
    hs_world_plan(w->world, now(line) + w->wiring.latency + w->wiring.jitter * hs_wires_draw(w),
                  deliver, shipment);
}

static size_t receive(hs_line *line, void *data, size_t room)
{
    hs_shipment *shipment = hs_shipments_pop(&((hs_host *)line)->datagrams);
    size_t bytes = shipment && shipment->bytes <= room ? shipment->bytes : 0;
    if (bytes > 0)
        memcpy(data, shipment->data, bytes);
    free(shipment);
    return bytes;
}

static void wait(hs_line *line, double seconds)
{
    hs_host *host = (hs_host *)line;
    hs_world_doze(host->wires->world, host->datagrams.first ? 0 : seconds);
}

static void sleep_until(hs_host *host, double time)
{
    while (now(&host->line) < time)
        hs_world_doze(host->wires->world, time - now(&host->line));
}

/* As a real rendezvous, it is a star around the first, and it can end well for only some. */
static hearsay_status connect(hs_line *line, const hs_roster *roster, uint64_t attempt,
                              hs_connection *connection)
{
    hs_host *host = (hs_host *)line;
    hs_wires *w = host->wires;
    uint64_t name =
        hs_siphash((uint64_t[]){attempt, 0}, roster->ranks, (size_t)roster->count * sizeof(int));
    hs_mesh *c = hs_mesh_of(w, name, roster);
    if (!c)
        return hs_fail(HEARSAY_ERROR_SYSTEM, "out of memory for the simulation");
    double deadline = now(line) + hs_connect_timeout(w->wiring.oob_timeout);
    for (bool has_come = false; c->arrivals < c->count; sleep_until(host, now(line) + POLL)) {
        c->has_failed |= now(line) > deadline;
        if (c->has_failed)
            return hs_fail(HEARSAY_ERROR_PEER, "a rank did not arrive");
        c->arrivals += !has_come && reaches(host, roster->ranks[0]);
        has_come |= reaches(host, roster->ranks[0]);
    }
    deadline = now(line) + hs_connect_timeout(w->wiring.oob_timeout);
    sleep_until(host, now(line) + HANDSHAKE * hs_wires_draw(w));
    while (!reaches(host, roster->ranks[0])) {
        if (now(line) > deadline)
            return hs_fail(HEARSAY_ERROR_PEER, "rank %d was lost", roster->ranks[0]);
        sleep_until(host, now(line) + POLL);
    }
    *connection = hs_connection_to(c, roster->place);
    return HEARSAY_OK;
}

const hs_line hs_virtual_line = {send, receive, wait, now, connect};
