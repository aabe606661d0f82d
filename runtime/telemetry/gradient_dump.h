/* run.dump: writes a rank's own gradients, before any averaging, as NumPy files for debugging. A
 * tensor goes to FOLDER/gradients/step-STEP/rank-RANK/NAME.npy, always as float32. */
#pragma once

#include "runtime/config/config.h"
#include "runtime/model/model.h"

/* Fails if run.dump matches no tensor that has a gradient. */
hearsay_status hs_gradient_dump_check(const hs_config *, const hs_model *);

/* Writes the gradients that run.dump matches into the run's `folder`. A file that cannot be written
 * draws a warning, and training goes on. */
hearsay_status hs_gradient_dump_write(const hs_config *, hs_model *, const char *folder,
                                      int64_t step, const hs_logger *);
