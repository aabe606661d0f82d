/* Opens the provider that a job would, and has the hosts try their links in pairs. */
#include "base/clock.h"
#include "base/memory.h"
#include "tools/doctor/doctor.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* ---- The provider ---- */

typedef struct {
    char address[HS_MAX_ADDRESS + 1]; /* ends in a NUL, for a provider that reads a string */
    char obstacle[255];
    uint64_t max_message;
} endpoint;

static void open_endpoint(hs_doctor *d, int index, endpoint *own, hs_trials *found)
{
    struct fi_info *info;
    if (hs_choose_wanted(d, index, &info) < 0)
        hs_set_error("it is not there, or has no interface that fits");
    else if (hs_provider_of(info).shared_memory && hs_count_hosts(d) > 1)
        hs_set_error("it reaches one host only");
    else if (hs_endpoint_open(&d->transport, &d->provider_list, info, d->rendezvous.job[0],
                              d->launch.rank, d->launch.size, d->launch.size) == HEARSAY_OK)
        own->max_message = d->transport->max_message;
    if (own->max_message == 0) {
        hs_format(own->obstacle, sizeof own->obstacle, "%s", hearsay_last_error());
        return;
    }
    hs_endpoint_address(d->transport, own->address);
    hs_format(found->interface, sizeof found->interface, "%s", info->domain_attr->name);
}

static hearsay_status try_provider(hs_doctor *d, int index, hs_trials *found)
{
    endpoint own = {0}, *all;
    open_endpoint(d, index, &own, found);
    HS_TRY(hs_pool_records(d, &own, sizeof own, (void **)&all));
    int failed = 0;
    while (failed < d->launch.size && all[failed].max_message > 0)
        failed++;
    if (failed < d->launch.size)
        hs_append(&d->passed_over, "- Not %s: on %s %.250s.\n", hs_wanted_provider(d, index),
                  d->all[failed].host, all[failed].obstacle);
    d->chosen = failed < d->launch.size ? -1 : index;
    for (int rank = 0; d->chosen >= 0 && rank < d->launch.size; rank++) {
        all[rank].address[HS_MAX_ADDRESS] = '\0';
        d->transport->max_message = hs_min(d->transport->max_message, all[rank].max_message);
        hs_endpoint_add_peer(d->transport, rank, all[rank].address); /* or its trial fails */
    }
    if (d->chosen < 0 && d->transport) {
        d->transport->close(d->transport);
        d->transport = NULL;
    }
    free(all);
    return HEARSAY_OK;
}

/* ---- A trial ---- */

enum { MESSAGE = 1 << 20 };

/* A trial that fails leaves its requests with the transport, so each has its own. */
typedef struct {
    hs_transport *transport;
    hs_memory_region region; /* a message to send, and room for one */
    hs_message requests[HS_MOST_TRIALS][2];
    int round, peer;
    uint64_t secret, exchanges;
    double patience;
} tester;

static void keep_moving(void *self)
{
    hs_transport *t = ((tester *)self)->transport;
    hs_message *done[8];
    for (int i = t->poll(t, done, HS_COUNT(done)) - 1; i >= 0; i--)
        done[i]->pending = false;
}

/* Both sides send that many bytes, of which the first are `*word`. It becomes the other's. */
static bool exchange(tester *s, size_t bytes, double *word)
{
    hs_transport *t = s->transport;
    hs_message *pair = s->requests[s->round];
    uint64_t tag =
        (s->secret ^ (s->exchanges++ * HS_MOST_TRIALS + (uint64_t)s->round)) & HS_TAG_MASK;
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
        /* The lower rank dials: see `dials_clash`. */
        bool may_send = s->exchanges > 1 || s->peer > t->rank || !pair[0].pending;
        while (posted < 1 + may_send && t->post(t, &pair[posted]) != HS_BUSY)
            posted++;
        keep_moving(s);
        if (pair[0].error || pair[1].error || hs_now() - began > s->patience)
            return false;
        if (pair[0].pending || pair[1].pending)
            t->wait(t, 1e-3, hs_now() - began);
    }
    memcpy(word, s->region.base + MESSAGE, sizeof *word);
    return true;
}

/* The longer of the two sides' times, so that both decide alike on what comes next. */
static bool time_exchanges(tester *s, size_t bytes, int count, double *seconds)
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

/* Messages grow and then multiply, until they take long enough to be timed. */
static hs_trial try_link(tester *s)
{
    enum { SHORT_ONES = 20, LEAST = 32 << 10 };
    static const double LONG_ENOUGH = 0.1;
    hs_trial trial = {s->peer, true};
    double seconds;
    if (!time_exchanges(s, sizeof seconds, 1, &seconds) || /* which connects */
        !time_exchanges(s, sizeof seconds, SHORT_ONES, &seconds))
        return trial;
    trial.seconds = seconds / SHORT_ONES;
    seconds = 0;
    for (size_t total = LEAST; seconds < LONG_ENOUGH; total *= 4) {
        size_t each = hs_min(hs_min(total, MESSAGE), s->transport->max_message),
               count = total / each;
        if (!time_exchanges(s, each, (int)count, &seconds))
            return trial;
        trial.rate = fmax(total < MESSAGE ? 0 : trial.rate, (double)(each * count) / seconds);
    }
    trial.is_cut = false;
    return trial;
}

/* ---- All pairs ---- */

/* As in a tournament of an even number: in count − 1 rounds each meets each. */
static int opponent(int player, int round, int count)
{
    int last = count - 1;
    return player == last ? round : player == round ? last : (2 * round - player + last) % last;
}

/* One rank of each host plays; or all, if there is one host. Returns how many. */
static int list_players(const hs_doctor *d, int *players, int *own)
{
    int count = 0, hosts = hs_count_hosts(d);
    *own = -1;
    for (int rank = 0; rank < d->launch.size; rank++) {
        if (hosts > 1 && !hs_is_first_of_host(d, rank))
            continue;
        *own = rank == d->launch.rank ? count : *own;
        players[count++] = rank;
    }
    return count;
}

static hearsay_status play(hs_doctor *d, tester *s, int *players, hs_trials *found)
{
    int own, count = list_players(d, players, &own), even = count + count % 2;
    hearsay_status status = hs_memory_region_open(&s->region, d->transport, 2 * (size_t)MESSAGE);
    for (s->round = 0; s->round < HS_MOST_TRIALS; s->round++) {
        int other = own >= 0 && s->round < even - 1 ? opponent(own, s->round, even) : count;
        s->peer = other < count ? players[other] : -1;
        s->exchanges = 0;
        HS_TRY(hs_rendezvous_allgather(&d->rendezvous, status, NULL, 0, NULL,
                                       (hs_progress_callback){keep_moving, s}));
        found->trials[s->round] = s->peer >= 0 ? try_link(s) : (hs_trial){-1};
    }
    return hs_rendezvous_allgather(&d->rendezvous, status, NULL, 0, NULL,
                                   (hs_progress_callback){keep_moving, s});
}

hearsay_status hs_examine_links(hs_doctor *d)
{
    hs_trials found = {0};
    d->chosen = -1;
    for (int i = 0; d->chosen < 0 && hs_wanted_provider(d, i); i++)
        HS_TRY(try_provider(d, i, &found));
    if (d->chosen < 0)
        return HEARSAY_OK;
    hs_transport *t = d->transport;
    tester s = {t, .secret = d->rendezvous.secret[0], .patience = d->timeout / 2};
    int *players = hs_allocate((size_t)d->launch.size, sizeof *players, "the ranks");
    hearsay_status status = players ? HEARSAY_OK : HEARSAY_ERROR_SYSTEM;
    if (status == HEARSAY_OK && d->launch.size > 1)
        status = play(d, &s, players, &found);
    hs_endpoint_unlink(t);
    t->stop(t);
    hs_memory_region_close(&s.region, t);
    free(players);
    if (status < 0 || d->launch.size == 1)
        return status;
    return hs_pool_records(d, &found, sizeof found, (void **)&d->trials);
}
