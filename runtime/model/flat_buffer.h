/* The flat float32 vectors through which Hearsay sees the user's tensors. */
#pragma once

#include "runtime/model/arena.h"

/* One tensor's part in a vector. */
typedef struct {
    void *data; /* what is read and written */
    hearsay_type type;
    void *copy; /* NULL, or what is only written, when `data` is a master copy */
    hearsay_type copy_type;
    size_t count; /* not 0 */
    const char *name;
    size_t rows; /* its first dimension, or 0 if it has no shape */
} hs_flat_tensor;

typedef struct {
    const char *name;
    size_t count, rows;
} hs_tensor_info;

/* Entries of a vector. */
typedef struct {
    size_t first, count;
} hs_range;

/* Where a vector's entries lie in the user's memory. */
typedef struct {
    hs_segment *table; /* on the vector's device, for the memory that its kernels reach; or NULL */
    size_t length;
    hs_segment *host; /* the host's memory, in a vector on the GPU */
    size_t host_length;
} hs_layout;

/* Some tensors, end to end, on the GPU if any of them is. If they already lie so, `flat` is the
 * user's own memory and `tensors` is empty. */
typedef struct hs_flat_buffer {
    float *flat;
    size_t count;
    hs_device *device;
    hs_arena *arena;
    hs_layout tensors, copies;
    hs_tensor_info *infos; /* of each member */
    size_t tensor_count;
    bool is_gradient;

    hs_layout per_tensor; /* of gradients: a table for each member alone; `far` lists them all */

    const struct hs_flat_buffer *whole; /* NULL, or the one of which this is a slice */
    size_t skipped;                     /* the entries of its first member that a slice lacks */
} hs_flat_buffer;

/* The store owns its memory, and tells of a want of it. */
hearsay_status hs_flat_buffer_open(hs_flat_buffer *, hs_arena *, const hs_flat_tensor *, size_t n,
                                   const char *what);

/* Makes it a vector of gradients, whose members can be read one by one. */
hearsay_status hs_flat_buffer_make_gradients(hs_flat_buffer *, const hs_flat_tensor *);

/* A slice has no tensors: its `flat` lies in the whole's, which must be read and written for it. */
hs_flat_buffer hs_flat_buffer_slice(const hs_flat_buffer *, hs_range);

/* Every use of `flat` goes between these two. They bring it up to date, and then the tensors, and
 * they order the work against the program's stream. */
void hs_flat_buffer_flatten(const hs_flat_buffer *);
hearsay_status hs_flat_buffer_unflatten(const hs_flat_buffer *);
/* In place of the write, if `flat` has not changed. */
hearsay_status hs_flat_buffer_release(const hs_flat_buffer *);

/* Reads one member of the gradients, which begins at `first`. The program's stream has filled it.
 */
void hs_flat_buffer_flatten_tensor(const hs_flat_buffer *, size_t index, size_t first);

/* All that a write would change, kept on the vector's device until it is restored. */
hearsay_status hs_flat_buffer_save(const hs_flat_buffer *, float **saved);
/* It releases `*saved` and makes it NULL. If that is NULL already, it does nothing. */
hearsay_status hs_flat_buffer_restore(const hs_flat_buffer *, float **saved);
