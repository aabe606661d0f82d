/* The fusion buffer, through which the queue runs a batch of small all-reduces as one. It is host
 * memory, mapped at first use and pinned when a request first has data on a GPU. Copies to and from
 * a GPU are asynchronous: poll until `is_copying` is false before taking the next step. */
#pragma once

#include "runtime/collectives/request.h"

/* Starts zeroed. */
typedef struct {
    char *pages;
    hs_device *gpu; /* for which the pages are pinned, or NULL */
    hs_event *event;
    bool is_copying;
    bool is_in_place; /* the latest batch was contiguous on the host, so is not copied */
} hs_fusion;

/* Each starts copying the data of the batch that begins with this request. Packing also changes the
 * first request's collective into that of the whole batch. */
hearsay_status hs_fusion_pack(hs_fusion *, const hearsay_request *, hs_collective *);
void hs_fusion_unpack(hs_fusion *, const hearsay_request *);

/* Clears `is_copying` once the copies are complete. */
hearsay_status hs_fusion_poll(hs_fusion *);

void hs_fusion_close(hs_fusion *);
