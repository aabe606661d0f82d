/* Fuzzes the survey of the networks. The input is a byte of flags, a byte that seeds the outcomes
 * of this rank's checks, and the frames that the other ranks send.
 *
 * Every hs_ function defined here is a mock, under a name that CMakeLists.txt gives it.
 */
#include "tests/fuzz/fuzz.h"

#include "base/random.h"
#include "transport/bootstrap/link_check.h"
#include "transport/bootstrap/survey.h"

#include <sys/eventfd.h>

enum { IS_SERVER = 1, NAMES_INTERFACE = 2, SHARES_HOST = 4 };

static uint8_t seed; /* 0 for sound links */

int hs_socket_listen(const char *host, int *port)
{
    return eventfd(0, EFD_CLOEXEC);
}

int hs_socket_external_ips(hs_ip *ips, int capacity, const char *interface)
{
    ips[0] = (hs_ip){"192.0.2.1"};
    return 1;
}

hs_ip hs_socket_source_ip(const char *ip)
{
    return (hs_ip){"192.0.2.1"};
}

void hs_link_respond(void *responder)
{
}

hearsay_status hs_link_checks_run(hs_link_check *checks, int count, hs_link_responder *responder,
                                  double seconds)
{
    for (int i = 0; i < count; i++) {
        FUZZ_ASSERT(strlen(checks[i].ip) < sizeof(hs_ip));
        checks[i].state = seed ? (hs_link_state)(hs_random(seed, (uint64_t)i) % 3) : HS_LINK_SOUND;
    }
    return HEARSAY_OK;
}

void fuzz_survey(const uint8_t *data, size_t size)
{
    static const char *const hosts[FUZZ_RANKS] = {"a", "b", "c"};
    fuzz_input in = {data, size};
    uint8_t flags = fuzz_byte(&in);
    seed = fuzz_byte(&in);
    fuzz_peers peers;
    fuzz_open_peers(&peers, flags & IS_SERVER, in);
    hs_rendezvous *r = &peers.rendezvous;
    r->identities[1].network = flags & SHARES_HOST ? 0 : 1;
    r->identities[2].network = 2;
    hs_survey survey;
    if (fuzz_succeeded(hs_survey_run(&survey, r, flags & NAMES_INTERFACE ? "eth0" : NULL))) {
        FUZZ_ASSERT(memchr(r->address.text, '\0', sizeof r->address.text));
        FUZZ_ASSERT(!survey.outcome || hs_survey_explain_outcome(&survey, hosts).text[0]);
        for (size_t i = 0; i < survey.fault_count; i++) {
            FUZZ_ASSERT(survey.faults[i].ends[0] < survey.faults[i].ends[1]);
            FUZZ_ASSERT(
                hs_survey_has_fault(&survey, survey.faults[i].ends[1], survey.faults[i].ends[0]));
            FUZZ_ASSERT(hs_survey_explain_fault(&survey, i, hosts).text[0]);
        }
        fuzz_accepted++;
    }
    free(survey.faults);
    hs_rendezvous_close(r);
    fuzz_close_far_ends(&peers);
}
