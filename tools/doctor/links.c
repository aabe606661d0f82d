/* Opens the provider that a job would use, and has the hosts test their links in pairs. */
#include "base/clock.h"
#include "base/memory.h"
#include "tools/doctor/doctor.h"
#include "transport/shm/shm.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* ---- The provider ---- */

typedef struct {
    char address[HS_MAX_ADDRESS + 1]; /* ends in a NUL, for a provider that reads a string */
    char reason[255];
    uint64_t max_message;
} endpoint;

static hearsay_status open_endpoint(hs_doctor *d, int index, endpoint *own, hs_rank_links *found)
{
    struct fi_info *info;
    int rank = d->launch.rank, size = d->launch.size;
    if (hs_doctor_select(d, index, &info) < 0)
        return hs_fail(HEARSAY_ERROR_CONFIG, "it is not there, or has no interface that fits");
    if (!hs_provider_of(info).shared_memory) {
        HS_TRY(hs_endpoint_open(&d->transport, &d->provider_list, info, rank, size));
        hs_endpoint_address(d->transport, own->address);
    } else if (d->host_count > 1) {
        return hs_fail(HEARSAY_ERROR_CONFIG, "it reaches one host only");
    } else {
        HS_TRY(hs_shm_open(&d->transport, d->rendezvous.job[0], rank, size, NULL));
    }
    hs_format(found->interface, sizeof found->interface, "%s", info->domain_attr->name);
    return HEARSAY_OK;
}

static hearsay_status try_provider(hs_doctor *d, int index, hs_rank_links *found)
{
    endpoint own = {0}, *all;
    if (open_endpoint(d, index, &own, found) == HEARSAY_OK && d->transport)
        own.max_message = d->transport->max_message;
    else
        hs_format(own.reason, sizeof own.reason, "%s", hearsay_last_error());
    HS_TRY(hs_doctor_allgather(d, &own, sizeof own, (void **)&all));
    bool is_shm = d->transport && d->transport->shared_pages.base;
    if (is_shm)
        hs_shm_unlink(d->transport);
    int failed = 0;
    while (failed < d->launch.size && all[failed].max_message > 0)
        failed++;
    if (failed < d->launch.size)
        hs_append(&d->skipped, "- Not %s: on %s %.250s.\n", hs_doctor_candidate(d, index),
                  d->hosts[failed].host, all[failed].reason);
    d->chosen = failed < d->launch.size ? -1 : index;
    for (int rank = 0; d->chosen >= 0 && d->transport && rank < d->launch.size; rank++) {
        all[rank].address[HS_MAX_ADDRESS] = '\0';
        d->transport->max_message = hs_min(d->transport->max_message, all[rank].max_message);
        if (!is_shm) /* An error fails the test of that link. */
            hs_endpoint_add_peer(d->transport, rank, all[rank].address);
    }
    if (d->chosen < 0 && d->transport) {
        d->transport->close(d->transport);
        d->transport = NULL;
    }
    free(all);
    return HEARSAY_OK;
}

/* ---- Testing one link ---- */

enum { MESSAGE = 1 << 20 };

/* A test that fails leaves its messages posted with the transport, so each round has its own pair.
 */
typedef struct {
    hs_transport *transport;
    hs_memory_region region; /* one message to send, followed by room to receive one */
    hs_message messages[HS_DOCTOR_ROUNDS][2];
    int round, peer;
    uint64_t secret, exchanges;
    double timeout;
    const hs_survey *survey; /* NULL unless the provider uses the links that were surveyed */
} link_test;

static void poll_transport(void *self)
{
    hs_transport *t = ((link_test *)self)->transport;
    hs_message *done[8];
    for (int i = t->poll(t, done, HS_COUNT(done)) - 1; i >= 0; i--)
        done[i]->pending = false;
}

/* Both sides send `bytes` bytes that begin with `*word`. On success `*word` is the peer's. */
static bool exchange(link_test *s, size_t bytes, double *word)
{
    hs_transport *t = s->transport;
    hs_message *pair = s->messages[s->round];
    uint64_t tag =
        (s->secret ^ (s->exchanges++ * HS_DOCTOR_ROUNDS + (uint64_t)s->round)) & HS_TAG_MASK;
    for (int sends = 0; sends < 2; sends++)
        pair[sends] = (hs_message){.sending = sends,
                                   s->peer,
                                   tag,
                                   s->region.base + (sends ? 0 : MESSAGE),
                                   bytes,
                                   &s->region,
                                   .pending = true};
    memcpy(s->region.base, word, sizeof *word);
    double began = hs_now();
    for (int posted = 0; pair[0].pending || pair[1].pending;) {
        /* The lower rank sends first, since some providers fail if both ends connect at once: see
         * the quirks in transport/ofi/provider.h. */
        bool may_send = s->exchanges > 1 || s->peer > t->rank || !pair[0].pending;
        while (posted < 1 + may_send && t->post(t, &pair[posted]) != HS_BUSY)
            posted++;
        poll_transport(s);
        if (pair[0].error || pair[1].error || hs_now() - began > s->timeout)
            return false;
        if (pair[0].pending || pair[1].pending)
            t->wait(t, 1e-3, hs_now() - began);
    }
    memcpy(word, s->region.base + MESSAGE, sizeof *word);
    return true;
}

/* Gives the longer of the two sides' times, so that both sides take the same next step. */
static bool time_exchanges(link_test *s, size_t bytes, int count, double *seconds)
{
    double began = hs_now(), word = 0;
    for (int i = 0; i < count; i++)
        if (!exchange(s, bytes, &word))
            return false;
    *seconds = word = hs_now() - began;
    bool agreed = exchange(s, sizeof word, &word);
    *seconds = fmax(*seconds, word);
    return agreed;
}

/* Messages grow in size and then in number, until they take long enough to be timed. */
static hs_link_result test_link(link_test *s)
{
    enum { SHORT_ONES = 20, LEAST = 32 << 10 };
    static const double LONG_ENOUGH = 0.1;
    hs_link_result result = {s->peer, true};
    double seconds;
    if (!time_exchanges(s, sizeof seconds, 1, &seconds) || /* this one connects */
        !time_exchanges(s, sizeof seconds, SHORT_ONES, &seconds))
        return result;
    result.seconds = seconds / SHORT_ONES;
    if (s->survey && hs_survey_has_fault(s->survey, s->transport->rank, s->peer))
        return result; /* a long message would only wait for the timeout */
    seconds = 0;
    for (size_t total = LEAST; seconds < LONG_ENOUGH; total *= 4) {
        size_t each = hs_min(hs_min(total, MESSAGE), s->transport->max_message),
               count = total / each;
        if (!time_exchanges(s, each, (int)count, &seconds))
            return result;
        result.rate = fmax(total < MESSAGE ? 0 : result.rate, (double)(each * count) / seconds);
    }
    result.is_cut = false;
    return result;
}

/* ---- All pairs ---- */

/* A round-robin schedule for an even `count`: in count − 1 rounds, every index meets every other.
 */
static int partner(int index, int round, int count)
{
    int last = count - 1;
    return index == last ? round : index == round ? last : (2 * round - index + last) % last;
}

/* One rank of each host takes part, or every rank if there is only one host. Returns how many, and
 * sets `*own` to this rank's index among them, or to -1. */
static int list_testers(const hs_doctor *d, int *testers, int *own)
{
    int count = 0;
    *own = -1;
    for (int rank = 0; rank < d->launch.size; rank++) {
        if (d->host_count > 1 && !hs_doctor_leads_host(d, rank))
            continue;
        *own = rank == d->launch.rank ? count : *own;
        testers[count++] = rank;
    }
    return count;
}

static hearsay_status test_pairs(hs_doctor *d, link_test *s, int *testers, hs_rank_links *found)
{
    int own, count = list_testers(d, testers, &own), even = count + count % 2;
    hearsay_status status = hs_memory_region_open(&s->region, d->transport, 2 * (size_t)MESSAGE);
    for (s->round = 0; s->round < HS_DOCTOR_ROUNDS; s->round++) {
        int other = own >= 0 && s->round < even - 1 ? partner(own, s->round, even) : count;
        s->peer = other < count ? testers[other] : -1;
        s->exchanges = 0;
        HS_TRY(hs_rendezvous_allgather(&d->rendezvous, status, NULL, 0, NULL,
                                       (hs_progress_callback){poll_transport, s}));
        found->by_round[s->round] = s->peer >= 0 ? test_link(s) : (hs_link_result){-1};
    }
    return hs_rendezvous_allgather(&d->rendezvous, status, NULL, 0, NULL,
                                   (hs_progress_callback){poll_transport, s});
}

hearsay_status hs_doctor_examine_links(hs_doctor *d)
{
    hs_rank_links found = {0};
    d->chosen = -1;
    for (int i = 0; d->chosen < 0 && hs_doctor_candidate(d, i); i++)
        HS_TRY(try_provider(d, i, &found));
    if (d->chosen < 0)
        return HEARSAY_OK;
    hs_transport *t = d->transport;
    link_test s = {t, .secret = d->rendezvous.secret[0], .timeout = d->timeout / 2};
    struct fi_info *info;
    d->is_over_ip =
        hs_doctor_select(d, d->chosen, &info) == HEARSAY_OK && hs_provider_of(info).over_ip;
    s.survey = d->is_over_ip ? &d->survey : NULL;
    int *testers;
    hearsay_status status = HS_ALLOCATE(testers, (size_t)d->launch.size, "the ranks");
    if (status == HEARSAY_OK && d->launch.size > 1)
        status = test_pairs(d, &s, testers, &found);
    t->stop(t);
    hs_memory_region_close(&s.region, t);
    free(testers);
    if (status < 0 || d->launch.size == 1)
        return status;
    return hs_doctor_allgather(d, &found, sizeof found, (void **)&d->links);
}
