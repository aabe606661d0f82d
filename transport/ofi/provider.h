/* What we know of each libfabric provider, and how one of its interfaces is picked. */
#pragma once

#include "transport/ofi/loader.h"

typedef struct {
    const char *name;
    bool shared_memory;   /* reaches this host only */
    bool over_ip;         /* lists one entry for each address of each network interface */
    bool sleeps;          /* fi_cq_sread is known to sleep, and to wake */
    bool close_may_crash; /* before 2.0, closing it with a message half received crashes */
    bool simultaneous_connect_fails; /* before 2.0, it may drop a connection that both ends dial at
                                        once */
} hs_provider;

/* Those that `auto` tries, best first, ending in a NULL name. */
extern const hs_provider hs_providers[];

/* What real fabrics demand or do, and no local provider does. The words of HEARSAY_TEST_FABRIC,
 * which are these names, force them. */
typedef struct {
    bool mr_local, mr_endpoint, mr_basic, context, small_messages, few_receives;
    bool no_sleep, busy, reorder;
} hs_injected_quirks;

typedef struct {
    const hs_libfabric *library;
    struct fi_info *all; /* every reliable tagged endpoint on this host */
    hs_injected_quirks forced;
} hs_provider_list;

hearsay_status hs_provider_list_open(hs_provider_list *, const uint64_t job[2], int ranks);
void hs_provider_list_close(hs_provider_list *);

typedef struct {
    const char *provider;
    bool exact;            /* else "verbs" also means "verbs;ofi_rxm", and "net" means "tcp" */
    const char *interface; /* a domain's name, or NULL */
    const char *address;   /* without one: the numeric address by which peers reach this host */
} hs_provider_selector;

/* The entry lives as long as the catalogue. The error lists what there is. */
hearsay_status hs_provider_select(const hs_provider_list *, hs_provider_selector,
                                  struct fi_info **);

/* One that the table lacks gets the cautious treatment. */
hs_provider hs_provider_of(const struct fi_info *);
