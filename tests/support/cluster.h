/* Hosts in network namespaces, by tests/cluster. A test is skipped where they cannot be made. */
#pragma once

#include "tests/support/process.h"

#define CLUSTER SOURCE_DIR "/tests/cluster"
#define ON_HEAD CLUSTER " on head "

/* `hosts` is as for `cluster up`, such as "4 100mbit". It enters a scratch folder too. */
void cluster_up(const char *hosts, bool with_slurm);
void cluster_down(void);
