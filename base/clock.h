/* The machine's real clocks, in seconds. Code above the transport reads the transport's clock
 * instead, which the simulator can replace. */
#pragma once

/* The monotonic clock. */
double hs_now(void);

/* The wall clock, which may jump. */
double hs_unix_time(void);

/* May return early, if a signal arrives. */
void hs_sleep(double seconds);
