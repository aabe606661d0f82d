/* Log lines on standard error, prefixed with the rank. The library never writes to standard
 * output. */
#pragma once

#include "base/error.h"

typedef enum { HS_QUIET, HS_WARNING, HS_INFO } hs_level;

typedef struct {
    hs_level level; /* the most verbose level that is shown */
    int rank;       /* or -1, outside a job */
} hs_logger;

void hs_log(const hs_logger *logger, hs_level level, const char *format, ...) HS_PRINTF(3);
