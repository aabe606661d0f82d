/* checkpoint.init_from: gives a new run's model the values in an ordinary safetensors file. */
#pragma once

#include "base/log.h"
#include "runtime/model/model.h"

/* Loads every tensor but state, and but those that a pattern in `except` names. That is a list with
 * commas, or NULL. No tensor changes unless all names, shapes and types fit. The file is read a few
 * megabytes at a time. A slice is read from the file's whole tensor. On a rank other than 0, which
 * the logger tells, only slices are loaded and nothing is logged. */
hearsay_status hs_init_from(hs_model *, const char *path, const char *except, const hs_logger *);
