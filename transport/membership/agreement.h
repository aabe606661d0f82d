/* Membership agreement: after a failure, the ranks that are left agree on who they are and connect
 * a new transport. Ranks here are the launcher's numbers, not dense ranks.
 *
 * An agreement is a roll call (roll_call.h) with an odd view number. A rank that hears of it stops
 * its transport. Once the roll call is complete or decided, the lowest rank present commits the
 * next view, whose members are the ranks that are present and have not failed. That may be all of
 * them, if only a connection was at fault. Members can only be removed.
 *
 * The job never splits into two parts that both go on. A view needs more than half of the ranks
 * that the job began with, so any two views share a rank. A transport needs all the members of its
 * view, and the shared rank has only one transport at a time. Any doubt leads to another agreement.
 */
#pragma once

#include "base/log.h"
#include "transport/membership/roll_call.h"

/* Whether an agreement has begun, or the other ranks have excluded this rank. */
bool hs_agreement_has_begun(const hs_roll_call *);

/* Begins an agreement, unless one has begun already. */
void hs_agreement_begin(hs_roll_call *, const char *cause);

/* Makes the agreement remove a rank without waiting for its answer. Silence is not reason enough:
 * the rank must have reported its own failure, exited, stalled, or been found absent. To end
 * the job on all ranks, exclude them all. */
void hs_agreement_exclude(hs_roll_call *, int rank);

/* Takes part in agreements until there is a new rank map with a transport, or this rank cannot go
 * on. The caller sets the `hosts` of the rank map, and frees its `ranks` whatever the result. */
hearsay_status hs_agreement_reconfigure(hs_roll_call *, const hs_logger *, hs_rank_map *,
                                        hs_connection *);

/* Fails with `cause`, and with the reason why so few ranks cannot go on. */
hearsay_status hs_agreement_refuse_minority(const hs_roll_call *, int count, const char *cause);
