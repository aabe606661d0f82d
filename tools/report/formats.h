/* The three formats of `hearsay report`: html.c, figure.c and csv.c. Each appends to a text, and
 * the same runs always give the same bytes. */
#pragma once

#include "tools/report/legend.h"

#include <stdio.h>

/* One HTML page, which needs no other file and runs no script. Its diagnostics are also printed to
 * `log`, each after its run's folder. */
void hs_html_write(hs_text *, const hs_legend *, FILE *log);

/* One plot with its legend, as an SVG file. `wanted` is NAME or NAME:AXIS. */
hearsay_status hs_figure_write(hs_text *, const hs_legend *, const char *wanted);

/* A row for each point of each curve, and for each rank's times. */
void hs_csv_write(hs_text *, const hs_run_data *, size_t count);
