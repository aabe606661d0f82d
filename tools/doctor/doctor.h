/* The examinations of `hearsay doctor`. Each rank looks at its host (hosts.c) and tests its links
 * (links.c). The results are gathered on every rank, and rank 0 prints them with the problems that
 * they show (diagnosis.c).
 *
 * The doctor works below the session, on the rendezvous and the bare transport, so that it can go
 * on where a job would stop at the first fault. */
#pragma once

#include "base/text.h"
#include "transport/bootstrap/survey.h"
#include "transport/ofi/endpoint.h"

/* What a rank reports of its host. */
typedef struct {
    uint64_t identity;
    char host[HS_HOST_BYTES], providers[256], interfaces[1024];
    uint32_t usable; /* bit i is set if candidate provider i has an interface here */
    int32_t gpus, sees_folder;
    uint64_t locked_bytes, numa_nodes;
    uint64_t tcp_window; /* the most bytes that a connection can have in flight, or 0 if unknown */
} hs_host_info;

/* Each round tests one link of each host, so a host is tested against at most so many others. */
enum { HS_DOCTOR_ROUNDS = 15 };

typedef struct {
    int32_t peer; /* a rank, or -1 if this rank sat the round out */
    int32_t is_cut;
    double seconds, rate; /* of a short exchange; bytes a second, each way at once */
} hs_link_result;

/* What a rank has measured with the chosen provider. */
typedef struct {
    char interface[64];
    hs_link_result by_round[HS_DOCTOR_ROUNDS];
} hs_rank_links;

typedef struct {
    const char *provider, *interface; /* as the user named them, or NULL */
    const char *folder;
    double timeout;

    hs_launch launch;
    hs_rendezvous rendezvous;
    bool have_met;
    hs_survey survey;
    hs_provider_list provider_list;
    hs_host_info *hosts;  /* by rank */
    const char **names;   /* by rank: the `host` of its entry in `hosts` */
    hs_rank_links *links; /* by rank; NULL if no link was tested */
    int host_count;
    uint64_t *numa_nodes; /* of the lower ranks on this host, and last of this rank */
    int local_rank;

    int chosen;      /* the index of the candidate that serves all ranks, or -1 */
    hs_text skipped; /* a line for each earlier candidate, with the reason against it */
    hs_transport *transport;
    bool is_over_ip;
    char udp_fault[256]; /* empty if UDP passes */
} hs_doctor;

/* ---- hosts.c ---- */

/* The candidate providers: the one that the user named, or else those that `auto` tries, in order.
 * Returns NULL past the last. */
const char *hs_doctor_candidate(const hs_doctor *, int index);

/* Finds the candidate's interface on this host, as a job would. */
hearsay_status hs_doctor_select(const hs_doctor *, int index, struct fi_info **);

/* Collective. Gives every rank a table of all ranks' records, which the caller frees. */
hearsay_status hs_doctor_allgather(hs_doctor *, const void *own, size_t bytes, void **table);

/* Collective. Sets `hosts`, `names`, `host_count`, `numa_nodes` and `local_rank`. */
hearsay_status hs_doctor_examine_hosts(hs_doctor *);

/* Whether `rank` is the lowest rank on its host. */
bool hs_doctor_leads_host(const hs_doctor *, int rank);

/* ---- links.c ---- */

/* Collective. Sets `chosen`, and also `links` if a provider serves and there are several ranks. */
hearsay_status hs_doctor_examine_links(hs_doctor *);

/* ---- diagnosis.c ---- */

/* Prints the tables, and each problem with its remedy. Returns the number of problems. */
int hs_doctor_diagnose(const hs_doctor *);
