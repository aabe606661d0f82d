#include "transport/network.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/text.h"
#include "transport/fabric.h"
#include "transport/greeting.h"
#include "transport/rendezvous.h"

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
    hs_catalogue catalogue;
    bool one_host;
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
    HS_TRY(hs_gather(&n->rendezvous, HEARSAY_OK, name, strlen(name) + 1, &all, (hs_idler){0}));
    n->network->host_names = all.records;
    for (int rank = 0; rank < n->rendezvous.launch->size; rank++)
        n->network->hosts[rank] = all.records + (size_t)rank * all.stride;
    return HEARSAY_OK;
}

static hearsay_status compare_wishes(negotiation *n)
{
    struct wish {
        uint64_t host;
        char provider[40];
    } mine = {.host = n->rendezvous.host};
    hs_format(mine.provider, sizeof mine.provider, "%s", n->settings->provider);
    hearsay_status status =
        hs_catalogue_open(&n->catalogue, n->rendezvous.job, n->rendezvous.launch->size);
    hs_gathered all;
    HS_TRY(hs_gather(&n->rendezvous, status, &mine, sizeof mine, &all, (hs_idler){0}));
    const struct wish *wishes = (const struct wish *)all.records;
    n->one_host = true;
    for (int rank = 1; rank < n->rendezvous.launch->size && status == HEARSAY_OK; rank++) {
        n->one_host &= wishes[rank].host == wishes[0].host;
        if (strcmp(wishes[rank].provider, wishes[0].provider) != 0)
            status = hs_fail(HEARSAY_ERROR_MISMATCH,
                             "the ranks disagree: rank %d has transport.provider = %s, but rank 0 "
                             "has transport.provider = %s",
                             rank, wishes[rank].provider, wishes[0].provider);
    }
    free(all.records);
    return status;
}

typedef struct {
    uint64_t max_message;
    char address[HS_MAX_ADDRESS];
} endpoint;

static hearsay_status open_endpoint(negotiation *n, hs_wish wish, hs_provider *provider)
{
    hs_network *network = n->network;
    struct fi_info *info = NULL;
    HS_TRY(hs_choose(&n->catalogue, wish, &info));
    *provider = hs_provider_of(info);
    if (provider->shared_memory && !n->one_host)
        return hs_fail(HEARSAY_ERROR_CONFIG,
                       "provider %s reaches one host only, and the ranks are on several",
                       provider->name);
    hs_format(network->provider, sizeof network->provider, "%s", provider->name);
    hs_format(network->interface, sizeof network->interface, "%s", info->domain_attr->name);
    const hs_launch *launch = n->rendezvous.launch;
    return hs_fabric_open(&network->transport, &n->catalogue, info, n->rendezvous.job[0],
                          launch->rank, launch->size);
}

static hearsay_status add_peers(hs_transport *transport, hs_gathered all)
{
    for (int rank = 0; rank < transport->size; rank++) {
        endpoint peer = {0};
        memcpy(&peer, all.records + (size_t)rank * all.stride, hs_min(all.stride, sizeof peer));
        transport->max_message = hs_min(transport->max_message, peer.max_message);
        HS_TRY(hs_fabric_add_peer(transport, rank, peer.address));
    }
    return HEARSAY_OK;
}

/* Every rank tries the same provider, and all get the same result. */
static hearsay_status try_provider(negotiation *n, const char *name)
{
    hs_rendezvous *r = &n->rendezvous;
    hs_wish wish = {name, is_auto(n->settings), n->settings->interface, r->address.text};
    hs_provider provider = {0};
    hearsay_status status = open_endpoint(n, wish, &provider);
    hs_transport *transport = n->network->transport;
    endpoint mine = {0};
    size_t bytes = offsetof(endpoint, address);
    if (status == HEARSAY_OK) {
        mine.max_message = transport->max_message;
        bytes += hs_fabric_address(transport, mine.address);
    }
    hs_gathered all;
    hs_greeting greeting = {0};
    status = hs_gather(r, status, &mine, bytes, &all, (hs_idler){0});
    if (status == HEARSAY_OK) {
        status = add_peers(transport, all);
        free(all.records);
        if (status == HEARSAY_OK)
            status = hs_greet(&greeting, transport, r->secret[0], provider.shared_memory,
                              fmin(GREETING_SECONDS, r->timeout / 2));
        if (status < 0)
            hs_set_error("%s (provider %s, interface %s)", hearsay_last_error(), provider.name,
                         n->network->interface);
        hs_idler idler = {status == HEARSAY_OK ? hs_greeting_idle : NULL, &greeting};
        status = hs_gather(r, status, NULL, 0, NULL, idler);
    }

    if (status == HEARSAY_OK)
        hs_fabric_unlink(transport);
    else if (transport)
        transport->stop(transport);
    hs_greeting_close(&greeting);
    if (status < 0 && transport) {
        transport->close(transport);
        n->network->transport = NULL;
    }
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
    HS_TRY(hs_rendezvous_open(&n->rendezvous, launch, n->settings->timeout));
    HS_TRY(share_host_names(n));
    HS_TRY(compare_wishes(n));
    HS_TRY(is_auto(n->settings) ? try_best_first(n) : try_provider(n, n->settings->provider));
    memcpy(n->network->secret, n->rendezvous.secret, sizeof n->network->secret);
    if (launch->rank == 0)
        hs_log(n->settings->logger, HS_INFO, "%d ranks connected by provider %s, interface %s",
               launch->size, n->network->provider, n->network->interface);
    return HEARSAY_OK;
}

hearsay_status hs_network_check(const hs_network_settings *settings)
{
    if (is_auto(settings) && !settings->interface)
        return HEARSAY_OK;
    uint64_t job[2];
    HS_TRY(hs_entropy(job, sizeof job));
    hs_catalogue catalogue;
    HS_TRY(hs_catalogue_open(&catalogue, job, 1));
    struct fi_info *info;
    hs_wish wish = {settings->provider, is_auto(settings), settings->interface, "127.0.0.1"};
    hearsay_status status = hs_choose(&catalogue, wish, &info);
    for (const hs_provider *p = hs_providers; is_auto(settings) && status < 0 && p->name; p++) {
        wish.provider = p->name;
        status = hs_choose(&catalogue, wish, &info);
    }
    hs_catalogue_close(&catalogue);
    return status;
}

/* ---- A job of one: receives wait for ever, and nothing is sent ---- */

static hs_posting post_alone(hs_transport *transport, hs_request *request)
{
    return HS_POSTED;
}

static int poll_alone(hs_transport *transport, hs_request **done, int room)
{
    return 0;
}

static void wait_alone(hs_transport *transport, double seconds, double quiet)
{
}

static double now_alone(hs_transport *transport)
{
    return hs_now();
}

static void end_alone(hs_transport *transport)
{
}

hearsay_status hs_network_open(hs_network *network, const hs_launch *launch,
                               const hs_network_settings *settings)
{
    static hs_transport alone = {.size = 1,
                                 .max_message = SIZE_MAX,
                                 .max_receives = SIZE_MAX,
                                 .post = post_alone,
                                 .poll = poll_alone,
                                 .wait = wait_alone,
                                 .now = now_alone,
                                 .stop = end_alone,
                                 .close = end_alone};
    *network = (hs_network){.provider = "none", .interface = "none"};
    network->hosts = hs_allocate((size_t)launch->size, sizeof(char *), "the table of hosts");
    if (!network->hosts)
        return HEARSAY_ERROR_SYSTEM;
    if (launch->size == 1) {
        network->hosts[0] = "this host";
        network->transport = &alone;
        return hs_network_check(settings);
    }
    negotiation n = {.network = network, .settings = settings};
    hearsay_status status = negotiate(&n, launch);
    hs_catalogue_close(&n.catalogue);
    hs_rendezvous_close(&n.rendezvous);
    return status;
}

void hs_network_close(hs_network *network)
{
    if (network->transport)
        network->transport->close(network->transport);
    free(network->hosts);
    free(network->host_names);
    *network = (hs_network){0};
}
