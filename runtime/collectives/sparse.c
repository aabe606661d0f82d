/* The sparse all-reduce. Each member packs its rows and their indices on the host, an all-gather
 * gives every member all the rows, and each sums the rows of an index in group rank order, so all
 * get the same bits. results.h declares the functions. */
#include "base/memory.h"
#include "base/thread.h"
#include "runtime/collectives/results.h"

#include <inttypes.h>
#include <stdlib.h>

hearsay_status hs_sparse_rows_pack(hs_results *rs, hearsay_request *r, const hearsay_collective *c,
                                   void *cuda_stream)
{
    size_t bytes = hs_sparse_rows_bytes(r->message, c->count);
    HS_TRY(HS_ALLOCATE(r->packed, bytes, "its rows"));
    int64_t *indices = (int64_t *)r->packed;
    HS_TRY(hs_results_copy(rs, cuda_stream, indices, c->indices, c->count * sizeof *indices));
    HS_TRY(hs_results_copy(rs, cuda_stream, indices + c->count, c->data,
                           c->count * hs_sparse_row_width(r->message)));
    for (size_t i = 0; i < c->count; i++)
        if (indices[i] < 0)
            return hs_fail(HEARSAY_ERROR_USAGE, "its row %zu has the index %" PRId64, i,
                           indices[i]);
    r->data = (hs_buffer){r->packed, bytes};
    r->output = (hs_buffer){0};
    r->room = 0;
    return HEARSAY_OK;
}

typedef struct {
    uint64_t index;
    const char *values;
} row;

/* A stable radix sort, with a pass only for the bytes in which indices differ. Returns whichever of
 * the two arrays holds the sorted rows. */
static row *sort(row *rows, row *spare, size_t count)
{
    uint64_t differing = 0;
    for (size_t i = 0; i < count; i++)
        differing |= rows[i].index ^ rows[0].index;
    for (int shift = 0; shift < 64; shift += 8) {
        if ((differing >> shift & 255) == 0)
            continue;
        size_t starts[257] = {0};
        for (size_t i = 0; i < count; i++)
            starts[1 + (rows[i].index >> shift & 255)]++;
        for (int digit = 0; digit < 256; digit++)
            starts[digit + 1] += starts[digit];
        for (size_t i = 0; i < count; i++)
            spare[starts[rows[i].index >> shift & 255]++] = rows[i];
        row *sorted = spare;
        spare = rows;
        rows = sorted;
    }
    return rows;
}

static void list_rows(const hearsay_request *r, row *out)
{
    const char *message = r->allocated;
    for (size_t from = 0; from < r->members; from++) {
        size_t count = r->recv_counts[from];
        for (size_t i = 0; i < count; i++)
            *out++ = (row){((const uint64_t *)message)[i],
                           message + count * sizeof(int64_t) + i * hs_sparse_row_width(r->message)};
        message = count ? message + hs_sparse_rows_bytes(r->message, count) : message;
    }
}

/* This runs on the caller's thread, so it must set the default floating-point environment. */
static void sum_rows(const hearsay_request *r, const row *sorted, size_t count, const void **parts,
                     hs_sparse_rows *sum)
{
    const hs_protocol_request *m = r->message;
    hs_reduce_op reduce_context = {m->type, m->reduction};
    hs_fenv saved = hs_thread_reset_fenv();
    for (size_t first = 0, n; first < count; first += n) {
        for (n = 0; first + n < count && sorted[first + n].index == sorted[first].index; n++)
            parts[n] = sorted[first + n].values;
        hs_reduce_op_apply(&reduce_context,
                           (hs_reduce_args){sum->values + sum->rows * hs_sparse_row_width(m), parts,
                                            (int)n, m->row, (int)r->survivors});
        sum->indices[sum->rows++] = (int64_t)sorted[first].index;
    }
    hs_thread_restore_fenv(&saved);
}

hearsay_status hs_sparse_rows_sum(const hearsay_request *r, hs_sparse_rows *sum)
{
    size_t count = 0;
    for (size_t from = 0; from < r->members; from++)
        count += r->recv_counts[from];
    const char *what = "a sparse sum";
    *sum = (hs_sparse_rows){0, hs_allocate(count, sizeof(int64_t), what),
                            hs_allocate(count * hs_sparse_row_width(r->message), 1, what)};
    row *rows = hs_allocate(2 * count, sizeof *rows, what);
    const void **parts = hs_allocate(count, sizeof *parts, what);
    bool has_room = sum->indices && sum->values && rows && parts;
    if (has_room) {
        list_rows(r, rows);
        sum_rows(r, sort(rows, rows + count, count), count, parts, sum);
    }
    free(rows);
    free(parts);
    return has_room ? HEARSAY_OK : HEARSAY_ERROR_SYSTEM;
}
