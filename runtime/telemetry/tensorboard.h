/* TensorBoard's event files: Event messages of its event.proto, each framed as a TFRecord. */
#pragma once

#include "base/log.h"

#include <stdbool.h>

/* A zeroed one writes nothing. */
typedef struct {
    bool is_open;
    int file;
    const hs_logger *logger;
} hs_tensorboard;

/* Adds a file to those of the folder, and has readers forget what they hold from that step on. On
 * failure it leaves the reason in errno. */
bool hs_tensorboard_open(hs_tensorboard *, const char *folder, int64_t step, const hs_logger *);
void hs_tensorboard_close(hs_tensorboard *);

enum { HS_LONGEST_TAG = 255, HS_MOST_SCALARS = 8 };

typedef struct {
    const char *tag;
    double value;
} hs_scalar;

/* In one write. A file that cannot be written draws one warning, and is closed. */
void hs_tensorboard_write(hs_tensorboard *, int64_t step, const hs_scalar *, size_t count);
