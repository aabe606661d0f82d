/* Blocking copies between any array of the program's, strided or not and on either device, and
 * packed host memory in logical order. Call hs_arena_await_program before a series of them. */
#pragma once

#include "runtime/model/arena.h"
#include "runtime/model/tensor.h"

/* Whether the array is contiguous host memory, so that the caller may use `data` directly. */
bool hs_array_is_packed(const hs_arena *, const hs_array *);

/* `packed` holds only the entries of the range, in the array's own type and at any alignment. */
hearsay_status hs_array_read(hs_arena *, const hs_array *, hs_range, void *packed);
hearsay_status hs_array_write(hs_arena *, const hs_array *, hs_range, const void *packed);
