#include "transport/bootstrap/survey.h"

#include "base/memory.h"
#include "base/text.h"
#include "transport/bootstrap/address_file.h"
#include "transport/bootstrap/link_check.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Long enough for TCP to repeat a lost first packet. Only a faulty link takes this long. */
static const double CHECK_SECONDS = 1.5;

/* The sizes by which a link that drops long packets is measured. 0 is the hosts' own MTU. */
static const int USUAL_MTUS[] = {576,  1000, 1280, 1400, 1450, 1500,
                                 2044, 4000, 4092, 8000, 9000, 0};

/* What a host offers for a trial. Only the addresses that are in use travel. */
typedef struct {
    uint16_t port;
    uint8_t count;
    uint8_t names_interface; /* the data will use another address than the rendezvous did */
    hs_ip addresses[HS_MAX_ADDRESSES];
} offer;

/* What a host has found of one target. Bit i of a mask stands for the target's address i. */
typedef struct {
    uint32_t unreached, drops;
    int32_t mtu, max_seen;
} finding;

_Static_assert(HS_MAX_ADDRESSES <= 32, "a mask needs a bit for each address");

/* In this file a host is a network stack, and hosts are numbered in the order of their ranks. */
typedef struct {
    hs_rendezvous *r;
    int *leaders; /* by host: its lowest rank */
    int hosts, own;
    int targets; /* how many hosts each host checks */
    hs_link_responder responder;
    int port;

    /* The latest trial, by host. */
    offer *offers;
    finding (*findings)[HS_SURVEY_TARGETS];
} surveyor;

static hearsay_status list_hosts(surveyor *s)
{
    int size = s->r->launch->size, *hosts; /* by rank: at first a lower rank on the same host */
    HS_TRY(HS_ALLOCATE(s->leaders, (size_t)size, "the table of hosts"));
    HS_TRY(HS_ALLOCATE(hosts, (size_t)size, "the table of hosts"));
    hearsay_status status = hs_identity_previous_on_network(s->r->identities, size, hosts);
    for (int rank = 0; status == HEARSAY_OK && rank < size; rank++) {
        if (hosts[rank] < 0)
            s->leaders[s->hosts] = rank;
        hosts[rank] = hosts[rank] < 0 ? s->hosts++ : hosts[hosts[rank]];
    }
    s->own = hosts[s->r->launch->rank];
    s->targets = (int)hs_min((size_t)s->hosts - 1, HS_SURVEY_TARGETS);
    free(hosts);
    return status;
}

static bool leads(const surveyor *s)
{
    return s->leaders[s->own] == s->r->launch->rank;
}

/* Every host checks host 0, and hosts at even distances among the rest. */
static int target_of(const surveyor *s, int host, int index)
{
    int rest = s->hosts - 1, distance = index * rest / s->targets;
    if (host == 0)
        return 1 + distance;
    return index == 0 ? 0 : 1 + (host - 1 + distance) % rest;
}

static uint64_t greeting_of(const surveyor *s, int host)
{
    return s->r->job[1] + (uint64_t)host;
}

/* ---- One trial: each host offers addresses, and checks those of its targets ---- */

/* Fills a table that has a row for each host with the record of that host's leader. */
static hearsay_status share(surveyor *s, hearsay_status status, const void *own, size_t bytes,
                            void *table, size_t row_bytes)
{
    hs_gathered all;
    HS_TRY(hs_rendezvous_allgather(s->r, status, own, leads(s) ? bytes : 0, &all,
                                   (hs_progress_callback){hs_link_respond, &s->responder}));
    memset(table, 0, (size_t)s->hosts * row_bytes);
    for (int host = 0; host < s->hosts; host++)
        memcpy((char *)table + (size_t)host * row_bytes,
               all.records + (size_t)s->leaders[host] * all.stride, hs_min(all.stride, row_bytes));
    free(all.records);
    return HEARSAY_OK;
}

static hearsay_status share_offers(surveyor *s, offer own)
{
    hearsay_status status = HEARSAY_OK;
    if (leads(s) && s->responder.listener < 0 &&
        (s->responder.listener = hs_socket_listen(NULL, &s->port)) < 0)
        status = hs_fail(HEARSAY_ERROR_SYSTEM, "cannot open a port to check the links: %s",
                         strerror(errno));
    own.port = (uint16_t)s->port;
    HS_TRY(share(s, status, &own, offsetof(offer, addresses) + own.count * sizeof(hs_ip), s->offers,
                 sizeof own));
    for (offer *o = s->offers; o < s->offers + s->hosts; o++) {
        if (o->count < 1 || o->count > HS_MAX_ADDRESSES)
            return hs_fail(HEARSAY_ERROR_PEER, "a rank's list of addresses is malformed");
        for (int i = 0; i < o->count; i++)
            o->addresses[i].text[sizeof(hs_ip) - 1] = '\0';
    }
    return HEARSAY_OK;
}

typedef struct {
    hs_link_check checks[HS_SURVEY_TARGETS * HS_MAX_ADDRESSES];
    int count;
} batch;

static void add_check(const surveyor *s, batch *b, int index, int address, int packet_bytes)
{
    int host = target_of(s, s->own, index);
    const offer *o = &s->offers[host];
    b->checks[b->count++] =
        (hs_link_check){o->addresses[address].text, o->port, greeting_of(s, host), packet_bytes};
}

static hearsay_status run_batch(surveyor *s, batch *b)
{
    return hs_link_checks_run(b->checks, b->count, &s->responder,
                              fmin(CHECK_SECONDS, s->r->timeout / 4));
}

/* A sound network is the rule, so a host that has found nothing sends nothing. */
static hearsay_status share_findings(surveyor *s, hearsay_status status, const finding *own)
{
    size_t bytes = 0;
    for (int i = 0; i < s->targets; i++)
        if (own[i].unreached || own[i].drops)
            bytes = (size_t)(i + 1) * sizeof *own;
    return share(s, status, own, bytes, s->findings, sizeof *s->findings);
}

static hearsay_status run_trial(surveyor *s, offer own)
{
    HS_TRY(share_offers(s, own));
    batch b = {0};
    for (int i = 0; leads(s) && i < s->targets; i++)
        for (int address = 0; address < s->offers[target_of(s, s->own, i)].count; address++)
            add_check(s, &b, i, address, 0);
    hearsay_status status = run_batch(s, &b);

    finding found[HS_SURVEY_TARGETS] = {0};
    const hs_link_check *check = b.checks;
    for (int i = 0; leads(s) && i < s->targets; i++) {
        for (int address = 0; address < s->offers[target_of(s, s->own, i)].count; address++) {
            found[i].unreached |= (uint32_t)(check->state == HS_LINK_UNREACHED) << address;
            found[i].drops |= (uint32_t)(check->state == HS_LINK_DROPS_LONG_PACKETS) << address;
            check++;
        }
    }
    return share_findings(s, status, found);
}

/* ---- Choosing the addresses ---- */

static bool find_unreached(const surveyor *s, hs_survey *survey)
{
    for (int host = 0; host < s->hosts; host++) {
        for (int i = 0; i < s->targets; i++) {
            if (s->findings[host][i].unreached) {
                int target = target_of(s, host, i);
                survey->unreached.from = s->leaders[host];
                survey->unreached.to = s->leaders[target];
                survey->unreached.ip = s->offers[target].addresses[0];
                return true;
            }
        }
    }
    return false;
}

/* Removes from the offers every address that some host has not reached. */
static void strike_unreached(surveyor *s)
{
    for (int host = 0; host < s->hosts; host++)
        for (int i = 0; i < s->targets; i++)
            for (int address = 0; address < HS_MAX_ADDRESSES; address++)
                if (s->findings[host][i].unreached >> address & 1)
                    s->offers[target_of(s, host, i)].addresses[address].text[0] = '\0';
}

/* The offer's `wanted` address, or else its first of the same family as `like`, or else NULL. */
static const hs_ip *pick(const offer *o, const hs_ip *like, const char *wanted)
{
    const hs_ip *picked = NULL;
    for (const hs_ip *ip = o->addresses; ip < o->addresses + o->count; ip++)
        if (ip->text[0] && hs_socket_is_ipv6(ip->text) == hs_socket_is_ipv6(like->text) &&
            (!picked || strcmp(ip->text, wanted) == 0))
            picked = ip;
    return picked;
}

/* Rank 0's best address that all reach decides the network. The other hosts prefer the address from
 * which they would send to it, so that all end on the same network if they share several. */
static bool choose_network(surveyor *s)
{
    strike_unreached(s);
    for (const hs_ip *first = s->offers->addresses; first < s->offers->addresses + s->offers->count;
         first++) {
        bool serves_all = first->text[0] != '\0';
        for (int host = 1; host < s->hosts && serves_all; host++)
            serves_all = pick(&s->offers[host], first, "") != NULL;
        if (serves_all) {
            hs_ip wanted = s->own == 0 ? *first : hs_socket_source_ip(first->text);
            s->r->address = *pick(&s->offers[s->own], first, wanted.text);
            return true;
        }
    }
    return false;
}

/* ---- Links that drop long packets ---- */

/* Tries packets of several sizes on the links that dropped one in the latest trial. A link that now
 * carries the full size had only lost a packet. */
static hearsay_status measure_links(surveyor *s)
{
    _Static_assert(HS_COUNT(USUAL_MTUS) <= HS_MAX_ADDRESSES, "the checks must fit in a batch");
    const finding *before = s->findings[s->own];
    batch b = {0};
    for (int i = 0; leads(s) && i < s->targets; i++)
        for (size_t size = 0; before[i].drops && size < HS_COUNT(USUAL_MTUS); size++)
            add_check(s, &b, i, 0, USUAL_MTUS[size]);
    hearsay_status status = run_batch(s, &b);

    finding found[HS_SURVEY_TARGETS] = {0};
    const hs_link_check *check = b.checks;
    for (int i = 0; leads(s) && i < s->targets; i++) {
        for (size_t size = 0; before[i].drops && size < HS_COUNT(USUAL_MTUS); size++, check++) {
            if (check->packet_bytes == 0)
                found[i] = (finding){0, check->state == HS_LINK_DROPS_LONG_PACKETS, check->mtu,
                                     found[i].max_seen};
            else if (check->state == HS_LINK_SOUND)
                found[i].max_seen = check->packet_bytes;
        }
    }
    return share_findings(s, status, found);
}

static int by_ends(const void *a, const void *b)
{
    const int *x = ((const hs_mtu_fault *)a)->ends, *y = ((const hs_mtu_fault *)b)->ends;
    return x[0] != y[0] ? x[0] - y[0] : x[1] - y[1];
}

/* Lists the links that dropped a long packet in the latest trial, in either direction. */
static void list_faults(const surveyor *s, hs_survey *survey)
{
    hs_mtu_fault *faults = survey->faults;
    size_t count = 0;
    for (int host = 0; host < s->hosts; host++) {
        for (int i = 0; i < s->targets; i++) {
            const finding *f = &s->findings[host][i];
            int a = s->leaders[host], b = s->leaders[target_of(s, host, i)];
            if (f->drops)
                faults[count++] =
                    (hs_mtu_fault){{a < b ? a : b, a < b ? b : a}, f->mtu, f->max_seen};
        }
    }
    qsort(faults, count, sizeof *faults, by_ends);
    survey->fault_count = 0;
    for (size_t i = 0; i < count; i++)
        if (i == 0 || by_ends(&faults[survey->fault_count - 1], &faults[i]) != 0)
            faults[survey->fault_count++] = faults[i];
}

static int find_suspect(const hs_survey *survey)
{
    for (int side = 0; side < 2 && survey->fault_count > 1; side++) {
        int rank = survey->faults->ends[side];
        bool ends_all = true;
        for (size_t i = 1; i < survey->fault_count; i++)
            ends_all &= survey->faults[i].ends[0] == rank || survey->faults[i].ends[1] == rank;
        if (ends_all)
            return rank;
    }
    return -1;
}

/* ---- The survey ---- */

static hearsay_status survey_hosts(surveyor *s, hs_survey *survey, const char *interface)
{
    hs_rendezvous *r = s->r;
    hs_ip named;
    bool is_named = interface && hs_socket_external_ips(&named, 1, interface) == 1;
    HS_TRY(run_trial(
        s, (offer){0, 1, is_named && strcmp(named.text, r->address.text) != 0, {r->address}}));
    r->address = s->offers[s->own].addresses[0];
    bool data_goes_elsewhere = false;
    for (int host = 0; host < s->hosts; host++)
        data_goes_elsewhere |= s->offers[host].names_interface != 0;

    bool searches = find_unreached(s, survey);
    if (searches) {
        offer all = {0};
        all.count = (uint8_t)hs_max(
            (size_t)hs_socket_external_ips(all.addresses, HS_MAX_ADDRESSES, NULL), 1);
        HS_TRY(run_trial(s, all));
        survey->outcome = choose_network(s) ? HS_ADDRESSES_MOVED : HS_NO_SHARED_NETWORK;
    }
    if (searches || data_goes_elsewhere)
        HS_TRY(run_trial(s, (offer){0, 1, false, {is_named ? named : r->address}}));

    list_faults(s, survey);
    if (survey->fault_count > 0) {
        HS_TRY(measure_links(s));
        list_faults(s, survey);
    }
    survey->suspect = find_suspect(survey);
    return HEARSAY_OK;
}

static hearsay_status allocate_tables(surveyor *s, hs_survey *survey)
{
    size_t hosts = (size_t)s->hosts;
    HS_TRY(HS_ALLOCATE(s->offers, hosts, "the hosts' addresses"));
    HS_TRY(HS_ALLOCATE(s->findings, hosts, "the checks of links"));
    return HS_ALLOCATE(survey->faults, hosts * HS_SURVEY_TARGETS, "the checks of links");
}

hearsay_status hs_survey_run(hs_survey *survey, hs_rendezvous *r, const char *interface)
{
    *survey = (hs_survey){.suspect = -1};
    surveyor s = {r};
    hearsay_status status = list_hosts(&s);
    s.responder = (hs_link_responder){-1, greeting_of(&s, s.own)};
    if (status == HEARSAY_OK)
        status = allocate_tables(&s, survey);
    if (status == HEARSAY_OK && s.hosts > 1)
        status = survey_hosts(&s, survey, interface);
    hs_socket_close(&s.responder.listener);
    free(s.leaders);
    free(s.offers);
    free(s.findings);
    return status;
}

bool hs_survey_has_fault(const hs_survey *survey, int a, int b)
{
    hs_mtu_fault link = {{a < b ? a : b, a < b ? b : a}};
    return a == survey->suspect || b == survey->suspect ||
           bsearch(&link, survey->faults, survey->fault_count, sizeof link, by_ends);
}

hs_survey_text hs_survey_explain_outcome(const hs_survey *survey, const char *const *hosts)
{
    int from = survey->unreached.from, to = survey->unreached.to;
    hs_survey_text out;
    hs_format(out.text, sizeof out.text, "%s (rank %d) cannot reach %s (rank %d) at %s, %s",
              hosts[from], from, hosts[to], to, survey->unreached.ip.text,
              survey->outcome == HS_ADDRESSES_MOVED ? "so the ranks use another network"
                                                    : "and no other network joins all the hosts");
    return out;
}

hs_survey_text hs_survey_explain_fault(const hs_survey *survey, size_t index,
                                       const char *const *hosts)
{
    const hs_mtu_fault *f = &survey->faults[index];
    char seen[64] = "", suspect[HS_HOST_BYTES + 64] = "";
    if (f->max_seen > 0)
        hs_format(seen, sizeof seen, ", but the largest that arrived had %d bytes", f->max_seen);
    if (survey->suspect >= 0)
        hs_format(suspect, sizeof suspect, ". All %zu such links end at the port of %s (rank %d)",
                  survey->fault_count, hosts[survey->suspect], survey->suspect);
    hs_survey_text out;
    hs_format(out.text, sizeof out.text,
              "link between %s (rank %d) and %s (rank %d) drops long packets: the hosts' MTU is "
              "%d%s%s",
              hosts[f->ends[0]], f->ends[0], hosts[f->ends[1]], f->ends[1], f->mtu, seen, suspect);
    return out;
}
