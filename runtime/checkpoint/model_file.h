/* Opens a safetensors file that any program may have written. Where people often have another file
 * in its place, the error says what that file is and how to get the right one. */
#pragma once

#include "runtime/checkpoint/safetensors.h"

typedef struct {
    int file;
    size_t data_at;
    hs_safetensors_header header;
} hs_model_file;

/* An error is a clause that speaks of the file as "it". Call hs_model_file_close whatever the
 * result. */
hearsay_status hs_model_file_open(hs_model_file *, const char *path);
void hs_model_file_close(hs_model_file *);

/* Reads a range of a tensor's elements, as they are stored. */
hearsay_status hs_model_file_read(const hs_model_file *, const hs_tensor_entry *, hs_range,
                                  void *to);
