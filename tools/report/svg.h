/* The report's pictures, as SVG for a page or a figure that has their style. */
#pragma once

#include "algorithms/graphs/graph.h"
#include "tools/report/run_data.h"

enum { HS_COLOURS = 10, HS_DASHES = 3, HS_PLOT_WIDTH = 400, HS_PLOT_HEIGHT = 270 };

extern const char HS_PICTURE_STYLE[]; /* CSS */

void hs_open_picture(hs_text *, int width, int height);

/* As text, whatever it holds. */
void hs_append_html(hs_text *, const char *string);

typedef enum { HS_STEPS, HS_SECONDS, HS_BYTES } hs_x_axis;

typedef struct {
    const hs_series *series; /* or NULL */
    const char *label;
    int colour, dashes; /* the second tells apart those that share the first */
} hs_curve;

/* Bytes have a logarithmic axis, and so have the values if `logarithmic`. */
void hs_draw_plot(hs_text *, const hs_curve *, size_t count, hs_x_axis, bool logarithmic);

/* A bar for each rank, of how it spent its seconds. */
void hs_draw_time(hs_text *, const hs_run_data *);

/* Its first round. */
enum { HS_MOST_DRAWN = 64 };
void hs_draw_graph(hs_text *, const hs_graph *);
