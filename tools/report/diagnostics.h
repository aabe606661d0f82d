/* What a run's metrics show to be wrong, in sentences. */
#pragma once

#include "tools/report/run_data.h"

/* Appends one line for each. Names in it are as the user gave them, but for line breaks. */
void hs_find_troubles(const hs_run_data *, hs_text *);

/* The seconds that the program itself took. */
double hs_own_seconds(const hs_rank_totals *);
