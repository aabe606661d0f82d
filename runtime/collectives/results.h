/* The caller's side of named collectives: what a session keeps for them. */
#pragma once

#include "runtime/collectives/queue.h"

/* Starts zeroed. */
typedef struct hs_results {
    hearsay_request *newest; /* of those that the program has yet to see the end of */
    void *companies;         /* a search tree, as are the next two */
    void *allocations;       /* for results */
    void *claimed;           /* the results that requests are to fill */
    hs_device *gpu;          /* its own, so that no round waits behind a collective's copies */
    int ordinal;
    hs_queue queue;
} hs_results;

/* Close the engine first. */
void hs_results_close(hs_results *);

/* Whether that much memory is on a GPU, which is then the desk's. */
hearsay_status hs_results_locate_memory(hs_results *, const void *memory, size_t bytes,
                                        bool *is_on_gpu);

/* Either side may be on a GPU. It follows that stream, and is complete when it returns. */
hearsay_status hs_results_copy(hs_results *, void *cuda_stream, void *to, const void *from,
                               size_t bytes);

/* The one for the join's members, or NULL if memory has run out. */
hs_group_history *hs_results_group_history(hs_results *, const hs_protocol_request *);

/* ---- Results ---- */

/* For one request, until it is released. It tells whether its `data` is ours. */
hearsay_status hs_results_claim(hs_results *, const hearsay_result *, bool *is_ours);
void hs_results_release(hs_results *, const hearsay_result *);

/* Each gives the result memory, in place of what it had of ours. They free it if they fail. */
hearsay_status hs_results_set_data(hs_results *, hearsay_result *, hs_buffer bytes);
hearsay_status hs_results_set_indices(hs_results *, hearsay_result *, int64_t *indices);

void hs_results_free(hs_results *, hearsay_result *);

void hs_results_free_buffer(const hs_results *, hs_buffer);

/* ---- Requests: request.c ---- */

/* Checks the collective. Nothing has changed if it fails. */
hearsay_status hs_request_open(hs_results *, const hearsay_collective *, int rank, int size,
                               void *cuda_stream, hearsay_request **);

/* Hands the outcome of one that has ended to the program. */
hearsay_status hs_request_conclude(hs_results *, hearsay_request *, void *cuda_stream);

void hs_request_close(hs_results *, hearsay_request *);

/* ---- Sparse sums, which travel as an all-gather from the host: sparse.c ---- */

/* Makes the request's data a copy of the rows and their indices. */
hearsay_status hs_sparse_rows_pack(hs_results *, hearsay_request *, const hearsay_collective *,
                                   void *cuda_stream);

typedef struct {
    size_t rows;
    int64_t *indices;
    char *values;
} hs_sparse_rows;

/* Of what has arrived. Both arrays are for `free`, whatever the result. */
hearsay_status hs_sparse_rows_sum(const hearsay_request *, hs_sparse_rows *);
