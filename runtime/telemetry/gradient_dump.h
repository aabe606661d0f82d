/* A rank's own gradients, before any mean, as NumPy files under run.output. */
#pragma once

#include "runtime/config/config.h"
#include "runtime/model/model.h"

/* Fails if run.dump matches no tensor that has a gradient. */
hearsay_status hs_gradient_dump_check(const hs_config *, const hs_model *);

/* Writes those that it matches, in the run's `folder`. A file that cannot be written draws a
 * warning, and training goes on. */
hearsay_status hs_gradient_dump_write(const hs_config *, const hs_model *, const char *folder,
                                      int64_t step, const hs_logger *);
