/* The report's two forms. */
#pragma once

#include "runtime/report/history.h"

/* One page of HTML, which needs no other file and runs no script. */
hearsay_status hs_write_page(hs_text *, const hs_history *, size_t count);

/* A row for each point of each curve, and for each rank's totals. */
void hs_write_csv(hs_text *, const hs_history *, size_t count);
