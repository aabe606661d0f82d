/* hs_transport_back_off, declared in transport.h. */
#include "transport/transport.h"

#include <math.h>
#include <sched.h>

/* In seconds. A rank on another core of the host replies sooner than a system call returns. */
static const double SPIN = 3e-6, MAX_SLEEP = 2e-3;

void hs_transport_back_off(double seconds, double quiet)
{
    if (quiet >= HS_YIELD_SECONDS)
        hs_sleep(fmin(fmin(quiet / 8, MAX_SLEEP), seconds));
    else if (quiet >= SPIN)
        sched_yield();
}
