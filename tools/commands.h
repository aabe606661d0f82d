/* The subcommands of `hearsay`. Each takes the words after its name, and returns the exit status.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>

enum { HS_EXIT_USAGE = 2 };

int hs_run_command(int count, char **words);
int hs_check_command(int count, char **words);
int hs_bench_command(int count, char **words);
int hs_simulate_command(int count, char **words);
int hs_inspect_command(int count, char **words);
int hs_export_command(int count, char **words);
int hs_sweep_command(int count, char **words);
int hs_report_command(int count, char **words);
int hs_doctor_command(int count, char **words);
int hs_options_command(int count, char **words);

/* Prints the complaint and where help is. Returns HS_EXIT_USAGE. */
int hs_usage_error(const char *format, ...) HS_PRINTF(1);

/* Reads the value of -n, which may be NULL, or complains. */
bool hs_read_rank_count(const char *text, int *ranks);
