/* The environment variables that Hearsay sets for libfabric, whose providers take their settings
 * from nowhere else. A variable that is set already keeps its value. The caller holds the mutex of
 * loader.h. */
#pragma once

#include <stdint.h>

/* Call this before libfabric is loaded. */
void hs_environment_prepare(int ranks);

/* Gives the providers that need one a key for the job. Only the first call for several ranks
 * counts. */
void hs_environment_name_job(const uint64_t job[2], int ranks);

/* Once the providers have started, removes the variables that only they read and that would be
 * wrong for a program that this process starts. */
void hs_environment_withdraw(void);
