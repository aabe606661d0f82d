/* A writer of TensorBoard's event files, which metrics.c mirrors its records into. A file is a
 * series of Event messages (see TensorBoard's event.proto), each framed as a TFRecord. The few
 * fields that scalars need are encoded by hand, so that the library links no protocol buffers. */
#pragma once

#include "base/log.h"

#include <stdbool.h>

/* A zeroed hs_tensorboard writes nothing. */
typedef struct {
    bool is_open;
    int file;
    const hs_logger *logger;
} hs_tensorboard;

/* Starts a new event file in the folder, and tells readers to forget what earlier files hold from
 * `step` on. On failure it returns false, with the reason in errno. */
bool hs_tensorboard_open(hs_tensorboard *, const char *folder, int64_t step, const hs_logger *);
void hs_tensorboard_close(hs_tensorboard *);

enum { HS_MAX_TAG = 255, HS_MAX_SCALARS = 8 };

typedef struct {
    const char *tag;
    double value;
} hs_scalar;

/* Writes up to HS_MAX_SCALARS scalars as one event, in one write. A file that cannot be written
 * draws one warning, and is closed. */
void hs_tensorboard_write(hs_tensorboard *, int64_t step, const hs_scalar *, size_t count);
