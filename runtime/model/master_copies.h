/* Hearsay takes a tensor's values from its master copy. Many trainers fill that copy only in their
 * first update, and a run that started from it would start from zeros. */
#pragma once

#include "runtime/model/model.h"

/* At the start of a new run, fills each master copy that is all zeros from its 16-bit data, unless
 * that is all zeros too. The exception is a program whose data differs from the master copies that
 * it has filled, or is not finite: it leaves the data to Hearsay, and its zeros are meant. Either
 * way a warning goes to `logger`, unless that is NULL. */
hearsay_status hs_master_copies_fill(hs_model *, const hs_logger *logger);
