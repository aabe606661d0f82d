/* A flat buffer presents a list of the user's tensors as one contiguous float32 vector, on which
 * rounds and collectives work.
 *
 * If the tensors are contiguous float32 already, the vector is the user's own memory. Otherwise it
 * is a copy, which hs_flat_buffer_flatten fills and hs_flat_buffer_unflatten writes back. The
 * vector is on the GPU if any of the tensors is.
 */
#pragma once

#include "runtime/model/arena.h"

/* One tensor, as an input to hs_flat_buffer_open. */
typedef struct {
    void *data; /* what is read and written */
    hearsay_type type;
    /* if `data` is a master copy, the 16-bit tensor, which is only written; else NULL */
    void *copy;
    hearsay_type copy_type;
    size_t count; /* not 0 */
    const char *name;
    size_t rows; /* its first dimension, or 0 if it has no shape */
} hs_flat_tensor;

typedef struct {
    const char *name;
    size_t count, rows;
} hs_tensor_info;

/* A range of a vector's entries. */
typedef struct {
    size_t first, count;
} hs_range;

/* The part of `range` that lies in `tensor`, counted from the tensor's first entry. It is all zeros
 * if the two do not overlap. */
hs_range hs_range_in_tensor(hs_range range, hs_range tensor);

/* Where a vector's entries lie in the user's memory. */
typedef struct {
    hs_segment *table; /* on the buffer's device, for memory that its kernels reach; or NULL */
    size_t length;
    hs_segment *host; /* the host tensors of a buffer that is on the GPU */
    size_t host_length;
} hs_layout;

/* `tensors` maps the vector to the tensors, and is empty if `flat` is the user's own memory.
 * `copies` maps it to the 16-bit tensors that are rounded from master copies. */
typedef struct hs_flat_buffer {
    float *flat;
    size_t count;
    hs_device *device;
    hs_arena *arena;
    hs_layout tensors, copies;
    hs_tensor_info *infos; /* one for each tensor */
    size_t tensor_count;
    bool is_gradient;

    /* For gradients: a one-segment table for each tensor. If there are host tensors, `host` is a
     * copy of all these tables. */
    hs_layout per_tensor;

    const struct hs_flat_buffer *whole; /* the buffer that this is a slice of, or NULL */
    size_t skipped; /* the entries of a slice's first tensor that lie before the slice */
} hs_flat_buffer;

/* The arena owns the buffer's memory, so check hs_arena_status afterwards. */
hearsay_status hs_flat_buffer_open(hs_flat_buffer *, hs_arena *, const hs_flat_tensor *, size_t n,
                                   const char *what);

/* Marks the buffer as holding gradients, and prepares it for hs_flat_buffer_flatten_tensor. */
hearsay_status hs_flat_buffer_make_gradients(hs_flat_buffer *, const hs_flat_tensor *);

/* Returns a view of a range of the buffer. To update the view or its tensors, flatten or unflatten
 * the whole buffer. */
hs_flat_buffer hs_flat_buffer_slice(const hs_flat_buffer *, hs_range);

/* Every use of `flat` goes between these two calls. The first updates `flat` from the tensors, and
 * the second updates the tensors from `flat`. Both order their work against the program's
 * stream. */
void hs_flat_buffer_flatten(const hs_flat_buffer *);
hearsay_status hs_flat_buffer_unflatten(const hs_flat_buffer *);
/* Replaces hs_flat_buffer_unflatten if `flat` has not changed. */
hearsay_status hs_flat_buffer_release(const hs_flat_buffer *);

/* Flattens only gradient `index`, which begins at entry `first`. The program's stream must have
 * finished writing that gradient. */
void hs_flat_buffer_flatten_tensor(const hs_flat_buffer *, size_t index, size_t first);

/* Copies everything that unflattening would overwrite into new memory on the buffer's device. */
hearsay_status hs_flat_buffer_save(const hs_flat_buffer *, float **saved);
/* Writes the saved values back, frees `*saved` and makes it NULL. If `*saved` is NULL already, it
 * does nothing. */
hearsay_status hs_flat_buffer_restore(const hs_flat_buffer *, float **saved);
