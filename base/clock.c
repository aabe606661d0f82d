#include "base/clock.h"

#include <time.h>

static double seconds_on(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

double hs_now(void)
{
    return seconds_on(CLOCK_MONOTONIC);
}

double hs_unix_time(void)
{
    return seconds_on(CLOCK_REALTIME);
}

void hs_sleep(double seconds)
{
    time_t whole = (time_t)seconds;
    nanosleep(&(struct timespec){whole, (long)((seconds - (double)whole) * 1e9)}, NULL);
}
