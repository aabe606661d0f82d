/* A clock that stands still while this rank does not run, as in a suspended job. The silence of
 * other ranks during such a gap proves nothing, so every timeout on them uses this clock. */
#pragma once

/* Start with both times equal. */
typedef struct {
    double real, now; /* seconds, as of the latest advance */
} hs_awake_clock;

/* A gap counts as a suspension if it is more than a quarter of faults.peer_timeout. */
static inline void hs_awake_clock_advance(hs_awake_clock *clock, double real, double peer_timeout)
{
    if (real - clock->real <= peer_timeout / 4)
        clock->now += real - clock->real;
    clock->real = real;
}
