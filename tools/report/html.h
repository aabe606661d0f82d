/* The three forms of a report. */
#pragma once

#include "tools/report/legend.h"

/* One page of HTML, which needs no other file and runs no script. */
void hs_write_page(hs_text *, const hs_legend *);

/* One plot with its legend, as an SVG file. `wish` is NAME or NAME:AXIS. */
hearsay_status hs_write_figure(hs_text *, const hs_legend *, const char *wish);

/* A row for each point of each curve, and for each rank's totals. */
void hs_write_csv(hs_text *, const hs_run_data *, size_t count);
