/* `hearsay doctor`. Each rank looks at its host and tries its links, and rank 0 draws conclusions.
 *
 * It works below the session, on the rendezvous and the bare transport, so that it goes on where a
 * job would stop at the first fault.
 */
#pragma once

#include "base/text.h"
#include "transport/bootstrap/rendezvous.h"
#include "transport/ofi/endpoint.h"

/* What a rank tells of its host. */
typedef struct {
    uint64_t identity;
    char host[HS_HOST_BYTES], providers[256], interfaces[256];
    uint32_t usable; /* bit i: the i-th provider that is wanted has an interface here */
    int32_t gpus, sees_folder;
    uint64_t locked_bytes;
} hs_symptoms;

/* With up to so many other hosts does each try its link. */
enum { HS_MOST_TRIALS = 15 };

typedef struct {
    int32_t peer; /* a rank, or -1 if there was no trial */
    int32_t is_cut;
    double seconds, rate; /* of a short exchange; and bytes a second, each way at once */
} hs_trial;

/* What a rank has found, with the provider that was chosen. */
typedef struct {
    char interface[64];
    hs_trial trials[HS_MOST_TRIALS];
} hs_trials;

typedef struct {
    const char *provider, *interface; /* that the user insists on, or NULL */
    const char *folder;
    double timeout;

    hs_launch launch;
    hs_rendezvous rendezvous;
    hs_provider_list provider_list;
    hs_symptoms *all;  /* by rank */
    hs_trials *trials; /* likewise; NULL if no link was tried */

    int chosen;          /* among the providers that are wanted, or -1 */
    hs_text passed_over; /* a line for each before it, with the reason */
    hs_transport *transport;
} hs_doctor;

/* ---- hosts.c ---- */

/* The user's provider, or those that `auto` tries; NULL past the last. */
const char *hs_wanted_provider(const hs_doctor *, int index);

hearsay_status hs_choose_wanted(const hs_doctor *, int index, struct fi_info **);

/* Gives every rank a table of everyone's record, for `free`. */
hearsay_status hs_pool_records(hs_doctor *, const void *own, size_t bytes, void **table);

/* Sets `all`. */
hearsay_status hs_examine_hosts(hs_doctor *);

bool hs_is_first_of_host(const hs_doctor *, int rank);
int hs_count_hosts(const hs_doctor *);

/* ---- links.c ---- */

/* Sets `chosen`, and if there is one and are several ranks, `trials`. */
hearsay_status hs_examine_links(hs_doctor *);

/* ---- diagnosis.c ---- */

/* Prints what was found. Returns the number of problems. */
int hs_print_diagnosis(const hs_doctor *);
