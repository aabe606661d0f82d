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
} hs_member;

typedef struct {
    const char *name;
    size_t count, rows;
} hs_label;

/* Entries of a vector. */
typedef struct {
    size_t first, count;
} hs_range;

/* Where a vector's entries lie in the user's memory. */
typedef struct {
    hs_segment *table; /* on the vector's device, for the memory that its kernels reach; or NULL */
    size_t length;
    hs_segment *far; /* the host's memory, in a vector on the GPU */
    size_t far_length;
} hs_layout;

/* Some tensors, end to end, on the GPU if any of them is. If they already lie so, `flat` is the
 * user's own memory and `tensors` is empty. */
typedef struct hs_vector {
    float *flat;
    size_t count;
    hs_device *device;
    hs_store *store;
    hs_layout tensors, copies;
    hs_label *labels; /* of each member */
    size_t label_count;
    bool is_gradient;

    hs_layout singly; /* of gradients: a table for each member alone; `far` lists them all */

    const struct hs_vector *whole; /* NULL, or the one of which this is a slice */
    size_t skipped;                /* the entries of its first member that a slice lacks */
} hs_vector;

/* The store owns its memory, and tells of a want of it. */
hearsay_status hs_vector_open(hs_vector *, hs_store *, const hs_member *, size_t n,
                              const char *what);

/* Makes it a vector of gradients, whose members can be read one by one. */
hearsay_status hs_vector_make_gradients(hs_vector *, const hs_member *);

/* A slice has no tensors: its `flat` lies in the whole's, which must be read and written for it. */
hs_vector hs_vector_slice(const hs_vector *, hs_range);

/* Every use of `flat` goes between these two. They bring it up to date, and then the tensors, and
 * they order the work against the program's stream. */
void hs_vector_read(const hs_vector *);
hearsay_status hs_vector_write(const hs_vector *);
/* In place of the write, if `flat` has not changed. */
hearsay_status hs_vector_leave(const hs_vector *);

/* Reads one member of the gradients, which begins at `first`. The program's stream has filled it.
 */
void hs_vector_read_member(const hs_vector *, size_t member, size_t first);

/* All that a write would change, kept on the vector's device until it is restored. */
hearsay_status hs_vector_save(const hs_vector *, float **saved);
/* It releases `*saved` and makes it NULL. If that is NULL already, it does nothing. */
hearsay_status hs_vector_restore(const hs_vector *, float **saved);
