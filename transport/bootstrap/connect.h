/* From what the launcher says to a transport that is known to reach every rank. */
#pragma once

#include "base/log.h"
#include "transport/bootstrap/launch.h"
#include "transport/membership/oob.h"

typedef struct {
    const char *provider;  /* a name, or "auto" */
    const char *interface; /* or NULL */
    double timeout;
    const hs_logger *logger;
    double oob_timeout; /* 0 for no line; or faults.peer_timeout */
} hs_network_settings;

typedef struct {
    hs_transport *transport;
    uint64_t secret[2];
    hs_oob *oob;        /* NULL unless it was asked for */
    const char **hosts; /* each rank's host name */
    char *host_names;   /* which they point into */
    bool *is_local;     /* by rank: whether it is on this host */
    int core_sharers;   /* ranks with this one's very cores, itself included */
    char provider[64], interface[64];
} hs_network;

/* Call hs_network_close whatever the result. A job of one opens no endpoint. */
hearsay_status hs_network_open(hs_network *, const hs_launch *, const hs_network_settings *);
void hs_network_close(hs_network *);

/* Fails if this host lacks the provider or the interface that the settings name. */
hearsay_status hs_network_check(const hs_network_settings *);
