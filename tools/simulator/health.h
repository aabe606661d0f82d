/* What a fault schedule entitles the ranks to. This is the failure detector's invariant, worked out
 * from the schedule alone.
 *
 * A rank is in touch while it and a majority of the ranks, all healthy and running, can exchange
 * packets. A lossy link counts as working. A rank is healthy if it has no fault of its own program,
 * and is never out of touch for as long as the timeout. A healthy rank must never be removed.
 *
 * Outages count as one if less than a quarter of the timeout lies between them. The roll calls do
 * not see a cut of the transport alone, or of the link between two ranks. In a schedule with such a
 * cut, an outage lasts until TCP has resumed, which takes as long again.
 */
#pragma once

#include "tools/simulator/fault_schedule.h"

/* Fills in a flag for each rank. */
void hs_health_find(const hs_fault_schedule *, bool *is_healthy);

/* Whether the faults may make the ranks give up a transport. */
bool hs_health_may_reconnect(const hs_fault_schedule *, const bool *is_healthy);

/* Whether the healthy ranks must all succeed. */
bool hs_health_is_survivable(const hs_fault_schedule *, const bool *is_healthy);
