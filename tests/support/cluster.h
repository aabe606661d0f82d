/* Sets up and tears down a virtual cluster for a test: hosts in network namespaces, made by the
 * script tests/cluster. The test is skipped on a machine that cannot make them. */
#pragma once

#include "tests/support/process.h"

#define CLUSTER SOURCE_DIR "/tests/cluster"
#define ON_HEAD CLUSTER " on head "

/* `hosts` holds the arguments of `cluster up`, such as "4 100mbit". Also calls enter_scratch,
 * and puts this build's programs on PATH. */
void cluster_up(const char *hosts, bool with_slurm);
void cluster_down(void);
