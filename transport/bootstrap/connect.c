#include "transport/bootstrap/connect.h"

#include "base/memory.h"
#include "base/random.h"
#include "base/text.h"
#include "base/thread.h"
#include "transport/bootstrap/oob_udp.h"
#include "transport/bootstrap/probe.h"
#include "transport/multiplex.h"
#include "transport/null.h"
#include "transport/ofi/endpoint.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A provider that has not answered by then gives way to the next. */
static const double GREETING_SECONDS = 20;

typedef struct {
    hs_network *network;
    const hs_network_settings *settings;
    hs_rendezvous rendezvous;
    hs_provider_list provider_list;
    bool one_host, grouped;
    bool hosts_are_shared; /* by some ranks, if not by this one */
    int near_ranks;        /* on this host, this one included */
} negotiation;

static bool is_auto(const hs_network_settings *settings)
{
    return strcmp(settings->provider, "auto") == 0;
}

static hearsay_status share_host_names(negotiation *n)
{
    char name[HS_HOST_BYTES] = "";
    gethostname(name, sizeof name - 1);
    hs_gathered all;
    HS_TRY(hs_rendezvous_allgather(&n->rendezvous, HEARSAY_OK, name, strlen(name) + 1, &all,
                                   (hs_progress_callback){0}));
    n->network->host_names = all.records;
    for (int rank = 0; rank < n->rendezvous.launch->size; rank++) {
        char *its = all.records + (size_t)rank * all.stride;
        its[all.stride - 1] = '\0';
        n->network->hosts[rank] = its;
    }
    return HEARSAY_OK;
}

typedef struct {
    uint64_t host, cores;
    char provider[40];
    uint64_t goes_on;
} wish;

static int by_host(const void *a, const void *b)
{
    return memcmp(&((const wish *)a)->host, &((const wish *)b)->host, sizeof(uint64_t));
}

static int count_runs_of_hosts(const wish *wishes, int size)
{
    int runs = 1;
    for (int rank = 1; rank < size; rank++)
        runs += wishes[rank].host != wishes[rank - 1].host;
    return runs;
}

/* It leaves the wishes in another order. */
static void place_ranks(negotiation *n, wish *wishes, wish mine)
{
    hs_network *network = n->network;
    int size = n->rendezvous.launch->size, runs = count_runs_of_hosts(wishes, size);
    network->core_sharers = 0;
    for (int rank = 0; rank < size; rank++) {
        network->is_local[rank] = wishes[rank].host == mine.host;
        n->near_ranks += network->is_local[rank];
        network->core_sharers += network->is_local[rank] && wishes[rank].cores == mine.cores;
    }
    qsort(wishes, (size_t)size, sizeof *wishes, by_host);
    int hosts = count_runs_of_hosts(wishes, size);
    n->one_host = hosts == 1;
    n->hosts_are_shared = 1 < hosts && hosts < size;
    n->grouped = n->hosts_are_shared && runs == hosts;
}

static hearsay_status compare(const char *key, int rank, const char *its, const char *first)
{
    if (strcmp(its, first) == 0)
        return HEARSAY_OK;
    return hs_fail(HEARSAY_ERROR_MISMATCH,
                   "the ranks disagree: rank %d has %s = %s, but rank 0 has %s = %s", rank, key,
                   its, key, first);
}

static hearsay_status compare_with_first(wish *wishes, int size)
{
    for (int rank = 0; rank < size; rank++) {
        wishes[rank].provider[sizeof wishes->provider - 1] = '\0';
        HS_TRY(compare("transport.provider", rank, wishes[rank].provider, wishes->provider));
        HS_TRY(compare("faults.on_failure", rank, wishes[rank].goes_on ? "continue" : "stop",
                       wishes->goes_on ? "continue" : "stop"));
    }
    return HEARSAY_OK;
}

static hearsay_status compare_wishes(negotiation *n)
{
    wish mine = {n->rendezvous.host, hs_own_cores().identity,
                 .goes_on = n->settings->oob_timeout > 0};
    hs_format(mine.provider, sizeof mine.provider, "%s", n->settings->provider);
    hearsay_status status =
        hs_provider_list_open(&n->provider_list, n->rendezvous.job, n->rendezvous.launch->size);
    hs_gathered all;
    HS_TRY(hs_rendezvous_allgather(&n->rendezvous, status, &mine, sizeof mine, &all,
                                   (hs_progress_callback){0}));
    wish *wishes = (wish *)all.records;
    wishes[n->rendezvous.launch->rank] = mine; /* whatever came back, this rank counts itself */
    status = compare_with_first(wishes, n->rendezvous.launch->size);
    place_ranks(n, wishes, mine);
    free(all.records);
    return status;
}

/* One provider's try: for all ranks, or for those of each host among themselves. */
typedef struct {
    const bool *peers; /* by rank; NULL for all */
    hs_transport *transport;
    hs_provider provider;
    const char *interface;
    size_t max_message, max_receives; /* the least of any rank's */
} attempt;

typedef struct {
    uint64_t max_message, max_receives;
    char address[HS_MAX_ADDRESS];
    char end; /* always NUL, since some providers read an address as a string */
} endpoint;

static hearsay_status open_endpoint(negotiation *n, attempt *a, const char *name)
{
    const hs_rendezvous *r = &n->rendezvous;
    struct fi_info *info = NULL;
    hs_provider_selector wanted = {name, is_auto(n->settings),
                                   a->peers ? NULL : n->settings->interface, r->address.text};
    HS_TRY(hs_provider_select(&n->provider_list, wanted, &info));
    a->provider = hs_provider_of(info);
    a->interface = info->domain_attr->name;
    if (a->provider.shared_memory && !n->one_host && !a->peers)
        return hs_fail(HEARSAY_ERROR_CONFIG,
                       "provider %s reaches one host only, and the ranks are on several",
                       a->provider.name);
    return hs_endpoint_open(&a->transport, &n->provider_list, info, r->job[0], r->launch->rank,
                            r->launch->size, a->peers ? n->near_ranks : r->launch->size);
}

static hearsay_status add_peers(attempt *a, hs_gathered all)
{
    a->max_message = a->max_receives = SIZE_MAX;
    for (int rank = 0; rank < a->transport->size; rank++) {
        endpoint peer = {0};
        memcpy(&peer, all.records + (size_t)rank * all.stride,
               hs_min(all.stride, offsetof(endpoint, end)));
        a->max_message = hs_min(a->max_message, peer.max_message);
        a->max_receives = hs_min(a->max_receives, peer.max_receives);
        if (!a->peers || a->peers[rank])
            HS_TRY(hs_endpoint_add_peer(a->transport, rank, peer.address));
    }
    return HEARSAY_OK;
}

static hearsay_status meet_peers(negotiation *n, attempt *a)
{
    hs_rendezvous *r = &n->rendezvous;
    hs_transport *transport = a->transport;
    endpoint mine = {transport->max_message, transport->max_receives};
    size_t bytes = offsetof(endpoint, address) + hs_endpoint_address(transport, mine.address);
    hs_gathered all;
    HS_TRY(hs_rendezvous_allgather(r, HEARSAY_OK, &mine, bytes, &all, (hs_progress_callback){0}));
    hearsay_status status = add_peers(a, all);
    free(all.records);
    hs_probe greeting = {0};
    const bool *greeted = a->provider.shared_memory ? n->network->is_local : NULL;
    if (status == HEARSAY_OK)
        status = hs_probe_run(&greeting, transport, r->secret[0], greeted,
                              fmin(GREETING_SECONDS, r->timeout / 2));
    if (status < 0)
        hs_set_error("%s (provider %s, interface %s)", hearsay_last_error(), a->provider.name,
                     a->interface);
    hs_progress_callback progress = {status == HEARSAY_OK ? hs_probe_progress : NULL, &greeting};
    status = hs_rendezvous_allgather(r, status, NULL, 0, NULL, progress);
    if (status < 0)
        transport->stop(transport);
    hs_probe_close(&greeting);
    return status;
}

/* Every rank tries the same provider, and all get the same result. */
static hearsay_status connect_by(negotiation *n, attempt *a, const char *name)
{
    hearsay_status status = open_endpoint(n, a, name);
    if (status == HEARSAY_OK) {
        status = meet_peers(n, a);
        hs_endpoint_unlink(a->transport);
    } else { /* in place of this rank's address */
        hearsay_status shared = hs_rendezvous_allgather(&n->rendezvous, status, NULL, 0, NULL,
                                                        (hs_progress_callback){0});
        status = shared < 0 ? shared : status;
    }
    if (status < 0 && a->transport)
        a->transport->close(a->transport);
    return status;
}

static void adopt_limits(hs_transport *transport, const attempt *a)
{
    transport->max_message = hs_min(transport->max_message, a->max_message);
    transport->max_receives = hs_min(transport->max_receives, a->max_receives);
}

static hearsay_status try_provider(negotiation *n, const char *name)
{
    hs_network *network = n->network;
    attempt a = {0};
    HS_TRY(connect_by(n, &a, name));
    network->transport = a.transport;
    network->transport->grouped = n->grouped;
    adopt_limits(a.transport, &a);
    hs_format(network->provider, sizeof network->provider, "%s", a.provider.name);
    hs_format(network->interface, sizeof network->interface, "%s", a.interface);
    return HEARSAY_OK;
}

/* The job can do without it. */
static hearsay_status add_shared_memory(negotiation *n, bool *added)
{
    hs_network *network = n->network;
    attempt a = {network->is_local};
    hearsay_status status = connect_by(n, &a, "shm");
    *added = status == HEARSAY_OK;
    if (status < 0 && status != HEARSAY_ERROR_PEER && n->rendezvous.launch->rank == 0)
        hs_log(n->settings->logger, HS_WARNING, "ranks on one host cannot use shared memory: %s",
               hearsay_last_error());
    if (status < 0)
        return status == HEARSAY_ERROR_PEER ? status : HEARSAY_OK;
    adopt_limits(network->transport, &a);
    if (n->near_ranks > 1)
        status = hs_multiplex_open(&network->transport, a.transport, network->is_local);
    if (n->near_ranks == 1 || status < 0)
        a.transport->close(a.transport);
    return status;
}

static hearsay_status try_best_first(negotiation *n)
{
    hearsay_status status = HEARSAY_ERROR_CONFIG;
    for (const hs_provider *provider = hs_providers; provider->name; provider++) {
        status = try_provider(n, provider->name);
        if (status == HEARSAY_OK || status == HEARSAY_ERROR_PEER)
            break;
        /* A provider that is simply not there is no news. */
        if (status != HEARSAY_ERROR_CONFIG && n->rendezvous.launch->rank == 0)
            hs_log(n->settings->logger, HS_WARNING, "passing over provider %s: %s", provider->name,
                   hearsay_last_error());
    }
    return status;
}

static hearsay_status negotiate(negotiation *n, const hs_launch *launch)
{
    const hs_network_settings *s = n->settings;
    HS_TRY(hs_rendezvous_open(&n->rendezvous, launch, s->timeout));
    HS_TRY(share_host_names(n));
    HS_TRY(compare_wishes(n));
    if (s->oob_timeout > 0) {
        hs_launch_announce_fault_tolerance(launch);
        HS_TRY(hs_oob_udp_open(&n->network->oob, &n->rendezvous, s));
    }
    HS_TRY(is_auto(n->settings) ? try_best_first(n) : try_provider(n, n->settings->provider));
    bool with_shm = false;
    if (is_auto(n->settings) && n->hosts_are_shared)
        HS_TRY(add_shared_memory(n, &with_shm));
    memcpy(n->network->secret, n->rendezvous.secret, sizeof n->network->secret);
    if (launch->rank == 0)
        hs_log(n->settings->logger, HS_INFO, "%d ranks connected by provider %s, interface %s%s",
               launch->size, n->network->provider, n->network->interface,
               with_shm ? ", and by shm within a host" : "");
    return HEARSAY_OK;
}

hearsay_status hs_network_check(const hs_network_settings *settings)
{
    if (is_auto(settings) && !settings->interface)
        return HEARSAY_OK;
    uint64_t job[2];
    HS_TRY(hs_entropy(job, sizeof job));
    hs_provider_list provider_list;
    HS_TRY(hs_provider_list_open(&provider_list, job, 1));
    struct fi_info *info;
    hs_provider_selector wanted = {settings->provider, is_auto(settings), settings->interface,
                                   "127.0.0.1"};
    hearsay_status status = hs_provider_select(&provider_list, wanted, &info);
    for (const hs_provider *p = hs_providers; is_auto(settings) && status < 0 && p->name; p++) {
        wanted.provider = p->name;
        status = hs_provider_select(&provider_list, wanted, &info);
    }
    hs_provider_list_close(&provider_list);
    return status;
}

hearsay_status hs_network_open(hs_network *network, const hs_launch *launch,
                               const hs_network_settings *settings)
{
    *network = (hs_network){.provider = "none", .interface = "none", .core_sharers = 1};
    network->hosts = hs_allocate((size_t)launch->size, sizeof(char *), "the table of hosts");
    network->is_local = hs_allocate((size_t)launch->size, sizeof(bool), "the table of hosts");
    if (!network->hosts || !network->is_local)
        return HEARSAY_ERROR_SYSTEM;
    if (launch->size == 1) {
        network->hosts[0] = "this host";
        network->transport = &hs_null_transport;
        return hs_network_check(settings);
    }
    negotiation n = {.network = network, .settings = settings};
    hearsay_status status = negotiate(&n, launch);
    hs_provider_list_close(&n.provider_list);
    hs_rendezvous_close(&n.rendezvous);
    return status;
}

void hs_network_close(hs_network *network)
{
    if (network->transport)
        network->transport->close(network->transport);
    if (network->oob)
        network->oob->close(network->oob);
    free(network->is_local);
    free(network->hosts);
    free(network->host_names);
    *network = (hs_network){0};
}
