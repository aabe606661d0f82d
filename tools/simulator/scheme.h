/* The scheme by which an experiment's rounds travel on the simulated network, which has a host for
 * each rank. It restates what the payloads and select.c will choose, so that the simulator can size
 * its model, its links and its memory before any rank runs. */
#pragma once

#include "runtime/config/config.h"

typedef enum {
    HS_BY_NEIGHBOURS, /* an exchange on a graph */
    HS_IN_WAVES,      /* all ranks' compressed messages */
    HS_BY_ALL_PAIRS,  /* an all-reduce, directly or by reduce-scatter */
    HS_BY_HALVING,
    HS_BY_CHAIN
} hs_scheme;

/* For a model of `count` parameters. */
hs_scheme hs_scheme_of(const hs_config *, size_t count);

static inline bool hs_scheme_is_exchange(hs_scheme scheme)
{
    return scheme <= HS_IN_WAVES;
}

/* The most ranks from which a rank receives at one time. */
int hs_scheme_degree(const hs_config *, hs_scheme);

/* About how many peers a rank has in all, on average and without the control plane's. */
double hs_scheme_peers(const hs_config *, hs_scheme);
