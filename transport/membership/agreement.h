/* Membership agreement: after a failure, the ranks that are left agree on who they are and connect
 * a new transport. The engine runs it over the out-of-band (OOB) channel, oob.h. Ranks here are the
 * launcher's numbers, not dense ranks.
 *
 * Each datagram holds the sender's whole state: a view number, the members and, during an
 * agreement, the ranks that are present and those that are suspected. An odd view number is an
 * agreement in progress, and an even one is a committed view, which has a transport. The ranks
 * gossip until every member is present or suspected, or time is up. The lowest rank present then
 * commits the next view, whose members are the ranks present. Members can only be removed.
 *
 * The job never splits into two parts that both go on. A view needs more than half of the ranks
 * that the job began with, so any two views share a rank. A transport needs all the members of its
 * view, and the shared rank has only one transport at a time. Any doubt leads to another agreement.
 */
#pragma once

#include "base/log.h"
#include "transport/membership/control_plane.h"
#include "transport/membership/oob.h"

typedef struct hs_agreement hs_agreement;

/* `map` is the rank map that the job began with. Call hs_agreement_close whatever the result. */
hearsay_status hs_agreement_open(hs_agreement **, hs_oob *, const hs_rank_map *map,
                                 double peer_timeout, const hs_logger *);
void hs_agreement_close(hs_agreement *);

/* Reads and answers the OOB channel. Returns whether an agreement has begun, or the other ranks
 * have excluded this rank. */
bool hs_agreement_poll(hs_agreement *);

/* Begins an agreement in which `rank` is suspected, unless an agreement has begun already. */
void hs_agreement_suspect(hs_agreement *, int rank, const char *cause);

/* Takes part in agreements until there is a new rank map with a transport, or this rank cannot go
 * on. The neighbours in the old transport's failure detector must be converted from dense ranks to
 * ranks. The caller frees the `ranks` of the rank map whatever the result. */
hearsay_status hs_agreement_reconfigure(hs_agreement *, hs_heartbeat, hs_rank_map *,
                                        hs_connection *);

/* Records that every member has connected the new transport. Until some rank has called this, the
 * next agreement allows time for ranks that are stuck in connecting. */
void hs_agreement_all_connected(hs_agreement *);
