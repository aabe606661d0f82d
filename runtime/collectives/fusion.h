/* The buffer in which small all-reduces travel as one. */
#pragma once

#include "runtime/collectives/request.h"

/* Starts zeroed. */
typedef struct {
    char *pages;
    hs_device *gpu; /* for which they are pinned, or NULL */
    hs_event *event;
    bool is_copying;
    bool is_in_place; /* the latest lay end to end on the host, and so were not copied */
} hs_fusion;

/* Each begins to copy the data of a request, and of those fused with it. The first makes the
 * collective of that request into one of them all. */
hearsay_status hs_fusion_fill(hs_fusion *, const hearsay_request *, hs_collective *);
void hs_fusion_empty(hs_fusion *, const hearsay_request *);

/* Clears `is_copying` once they are through. */
hearsay_status hs_fusion_poll(hs_fusion *);

void hs_fusion_close(hs_fusion *);
