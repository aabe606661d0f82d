/* The roll call, by which the ranks that are left agree on who they are.
 *
 * A rank's whole state goes in each datagram: a stage, the members, and in a roll call who is
 * present and who is accused. Odd stages are roll calls, and each even one has a transport. Ranks
 * gossip until everyone is present or accused, or time is up. The lowest that is present then
 * proclaims those present as the members of the next stage.
 *
 * Two groups never both go on. Members are always more than half of the ranks that the job began
 * with, so any two groups share a rank. A transport needs all its members, and that rank has only
 * one at a time. Every doubt ends in another roll call.
 *
 * To let a rank join, a proclamation would add it. Everything after that treats any change alike.
 */
#pragma once

#include "base/log.h"
#include "transport/membership/control_plane.h"
#include "transport/membership/oob.h"

typedef struct hs_agreement hs_agreement;

/* `first` is the roster that the job began with. Call hs_agreement_close whatever the result. */
hearsay_status hs_agreement_open(hs_agreement **, hs_oob *, const hs_rank_map *first,
                                 double peer_timeout, const hs_logger *);
void hs_agreement_close(hs_agreement *);

/* Answers the line, and returns whether another rank has begun a roll call or left this one out. */
bool hs_agreement_poll(hs_agreement *);

/* Begins one, unless another rank has. */
void hs_agreement_suspect(hs_agreement *, int rank, const char *cause);

/* Takes part until there is a new roster with a transport, or this rank cannot go on. `watch` has
 * ranks, not places. The roster's `ranks` is for `free`. */
hearsay_status hs_agreement_reconfigure(hs_agreement *, hs_heartbeat_deadlines watch, hs_rank_map *,
                                        hs_connection *);

/* Until then, the next roll call allows for ranks that are stuck in connecting. */
void hs_agreement_all_connected(hs_agreement *);
