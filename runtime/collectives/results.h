/* What a session keeps for named collectives: its open requests, the memory that it has allocated
 * for results, the groups, and the queue. Except for the queue and the groups' contents,
 * which the engine's lock guards, only the caller's thread uses it. */
#pragma once

#include "runtime/collectives/queue.h"

/* Starts zeroed. Open the queue before the engine. */
typedef struct hs_results {
    LIST_HEAD(, hearsay_request) requests; /* those that the program has not yet concluded */
    void *groups;                          /* a search tree of hs_named_group */
    void *allocations;                     /* a search tree of the memory allocated for results */
    void *claimed; /* a search tree of the results that open requests will fill */
    /* Not the model's, so that no round waits behind a collective's copies. */
    hs_device *gpu;
    int ordinal;
    hs_queue queue;
} hs_results;

/* Close the engine first. */
void hs_results_close(hs_results *);

/* Finds whether the memory is on a GPU, and opens `gpu` at the first that is. Fails for memory on
 * another GPU, or that runs past the end of its allocation. */
hearsay_status hs_results_locate_memory(hs_results *, const void *memory, size_t bytes,
                                        bool *is_on_gpu);

/* Copies after the work already in the CUDA stream, and returns when the copy is complete. Either
 * side may be on a GPU. */
hearsay_status hs_results_copy(hs_results *, void *cuda_stream, void *to, const void *from,
                               size_t bytes);

/* ---- Results ---- */

/* Reserves the result for one request until it is released. `is_ours` tells whether Hearsay may
 * replace the result's `data`, which is so if that is NULL or was allocated by Hearsay. */
hearsay_status hs_results_claim(hs_results *, const hearsay_result *, bool *is_ours);
void hs_results_release(hs_results *, const hearsay_result *);

/* Each gives memory to the result, and frees what Hearsay gave it before. On failure they free the
 * new memory. */
hearsay_status hs_results_set_data(hs_results *, hearsay_result *, hs_buffer bytes);
hearsay_status hs_results_set_indices(hs_results *, hearsay_result *, int64_t *indices);

void hs_results_free(hs_results *, hearsay_result *);

void hs_results_free_buffer(const hs_results *, hs_buffer);

/* ---- Requests: request.c ---- */

/* Validates the program's collective and creates its request. On failure nothing has changed. */
hearsay_status hs_request_open(hs_results *, const hearsay_collective *, int rank, int size,
                               void *cuda_stream, hearsay_request **);

/* Writes the result of a request that has ended, or returns its error. */
hearsay_status hs_request_conclude(hs_results *, hearsay_request *, void *cuda_stream);

void hs_request_close(hs_results *, hearsay_request *);

/* ---- Sparse sums, which run as an all-gather in host memory: sparse.c ---- */

/* Makes the request's data a copy of the rows and their indices. */
hearsay_status hs_sparse_rows_pack(hs_results *, hearsay_request *, const hearsay_collective *,
                                   void *cuda_stream);

typedef struct {
    size_t rows;
    int64_t *indices;
    char *values;
} hs_sparse_rows;

/* Sums the rows that have arrived. The caller frees both arrays, even after a failure. */
hearsay_status hs_sparse_rows_sum(const hearsay_request *, hs_sparse_rows *);
