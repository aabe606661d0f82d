#include "transport/link_meter.h"

#include "base/memory.h"

#include <math.h>

/* A least delay rises by this many seconds a second until a message confirms it. That is more than
 * two clocks drift apart, and it also follows a route that has become longer. */
static const double AGEING = 1e-4;

hs_link_meter hs_link_meter_make(void)
{
    return (hs_link_meter){INFINITY, -INFINITY, INFINITY};
}

hs_link_stamp hs_link_meter_stamp(const hs_link_meter *m, double now)
{
    return (hs_link_stamp){now, m->least_delay};
}

void hs_link_meter_read(hs_link_meter *m, hs_link_stamp stamp, double now)
{
    m->least_delay = fmin(m->least_delay + AGEING * (now - m->measured_at), now - stamp.sent_at);
    m->measured_at = now;
    m->peers_least_delay = stamp.least_delay;
}

static double round_trip(const hs_link_meter *m)
{
    return m->least_delay + m->peers_least_delay;
}

bool hs_link_meter_is_long(const hs_link_meter *m)
{
    return round_trip(m) >= HS_LONG_ROUND_TRIP && isfinite(round_trip(m));
}

/* A link that has become slower halves the window with each span, or heartbeats would wait long
 * behind the data. A pause between transfers leaves the window as it is. */
void hs_link_meter_count(const hs_link_meter *m, hs_link_load *load, size_t bytes, double now)
{
    if (now - load->began_at >= HS_WINDOW_TRIPS * round_trip(m)) {
        load->window = load->was_busy ? hs_max(load->bytes, load->window / 2) : load->window;
        load->began_at = now;
        load->bytes = 0;
    }
    load->was_busy = load->pending > 0;
    load->bytes += bytes;
    load->window = hs_max(load->window, load->bytes);
}
