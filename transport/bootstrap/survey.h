/* The survey of the networks between a job's hosts. It finds an address for each host that all the
 * others reach, and finds the links that drop long packets.
 *
 * The ranks start with the addresses by which they met rank 0, and keep them if every check
 * (link_check.h) succeeds. Otherwise they check all their addresses, and move to a network that all
 * share, if there is one. Only real connections count, so routed networks need no common subnet.
 *
 * The lowest rank of each network stack does the checks for that stack. It checks all the others
 * in a job of up to HS_SURVEY_TARGETS + 1 stacks, and otherwise rank 0's and an even sample.
 */
#pragma once

#include "transport/bootstrap/rendezvous.h"

enum { HS_SURVEY_TARGETS = 16 };

/* A link that carries short packets, and drops those of the size that its hosts send. */
typedef struct {
    int ends[2];  /* ranks, the lower first */
    int mtu;      /* what the hosts send */
    int max_seen; /* the largest of the usual MTUs that got through, or 0 */
} hs_mtu_fault;

/* The same on every rank. */
typedef struct {
    /* Unless the addresses are kept, `unreached` is the reason: rank `from` did not reach `ip`, by
     * which rank `to` had met rank 0. */
    enum { HS_ADDRESSES_KEPT, HS_ADDRESSES_MOVED, HS_NO_SHARED_NETWORK } outcome;
    struct {
        int from, to;
        hs_ip ip;
    } unreached;

    hs_mtu_fault *faults; /* each link once */
    size_t fault_count;
    int suspect; /* the rank at one end of every fault, if there are several faults, or else -1 */
} hs_survey;

/* Every rank must call this, before it uses the rendezvous's `address`, which this may change.
 * `interface` is the one that the user named for the data, or NULL. If no network joins all hosts,
 * nothing changes, since a fabric may join them all the same. The caller frees `faults`, whatever
 * the result. */
hearsay_status hs_survey_run(hs_survey *, hs_rendezvous *, const char *interface);

/* Whether the link between two ranks that do the checks is known to drop long packets. */
bool hs_survey_has_fault(const hs_survey *, int a, int b);

/* Sentences for the user, without a full stop. `hosts` has each rank's host name. */
typedef struct {
    char text[1024];
} hs_survey_text;

hs_survey_text hs_survey_explain_outcome(const hs_survey *, const char *const *hosts);
hs_survey_text hs_survey_explain_fault(const hs_survey *, size_t index, const char *const *hosts);
