/* The line between real hosts: signed UDP datagrams, and a door for a later rendezvous. */
#pragma once

#include "transport/bootstrap/connect.h"
#include "transport/bootstrap/rendezvous.h"
#include "transport/membership/oob.h"

/* Every rank of the first rendezvous calls it. Whatever the result, the caller closes *line unless
 * it is NULL. The settings' strings must outlive it. */
hearsay_status hs_oob_udp_open(hs_oob **, hs_rendezvous *, const hs_network_settings *);
