/* Gives a floating-point tensor of the program's new values, which come as float32. */
#pragma once

#include "runtime/model/array_copy.h"

/* Rounds the values to the tensor's type, and puts them unrounded in its master copy if it has one.
 * `values` holds only the range. Call hs_arena_await_program first. */
hearsay_status hs_float_values_write(hs_arena *, const hearsay_tensor *, hs_range,
                                     const float *values);
