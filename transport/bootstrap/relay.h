/* The relays of a large job's rendezvous (rendezvous.h). The table that an all-gather returns has
 * an entry for each rank, so if rank 0 sent it to every rank its work would grow with the square of
 * the job. Instead the table goes down a tree, and no rank sends more than HS_RELAY_CHILDREN
 * copies.
 *
 * Only tables take the tree. Records, verdicts and errors stay on the star, so rank 0 still sees
 * every rank itself. Hosts that reach rank 0 need not reach one another before the survey
 * (survey.h), so a rank that cannot link to its parent gets its tables from rank 0.
 *
 *     rank → rank 0     the address at which it listens for its children, if it has any
 *     rank 0 → rank     its parent's address
 *     rank ↔ parent     a greeting each way, signed with the run's secret
 *     rank → rank 0     whether it is linked to its parent
 *     rank 0 → rank     which of its children are linked to it
 */
#pragma once

#include "transport/bootstrap/rendezvous.h"

/* A job of up to HS_MOST_RANKS_UNRELAYED ranks does without relays. */
enum { HS_RELAY_CHILDREN = 8, HS_MOST_RANKS_UNRELAYED = 32 };

static inline int hs_relay_parent(int rank)
{
    return (rank - 1) / HS_RELAY_CHILDREN;
}

static inline int hs_relay_first_child(int rank)
{
    return rank * HS_RELAY_CHILDREN + 1;
}

/* Links the tree. Every rank must call it, once all have met. A client's links go into the
 * rendezvous's `sockets`, and rank 0 fills in `is_relayed`. */
hearsay_status hs_relay_link(hs_rendezvous *);
