/* The out-of-band channel (membership/oob.h) between real hosts. Datagrams go by UDP, signed with
 * the secret of the first rendezvous. In a job that continues after a loss, each rank also keeps a
 * listening TCP socket, so that whichever survivor is lowest can serve the next rendezvous. */
#pragma once

#include "transport/bootstrap/connect.h"
#include "transport/bootstrap/rendezvous.h"

/* Every rank of the first rendezvous must call this. The channel must start NULL. Whatever the
 * result, the caller closes it unless it is still NULL. The strings of the settings must outlive
 * the channel. If UDP does not pass, a job that continues fails here, and any other job goes on
 * with a warning and no channel. The error message then has the reason. */
hearsay_status hs_oob_udp_open(hs_oob **, hs_rendezvous *, const hs_network_settings *);
