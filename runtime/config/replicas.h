/* topology.replica_size and topology.sharded. A replica's ranks are consecutive. */
#pragma once

#include "runtime/config/config.h"

/* Whether the size cannot be known until the ranks have met. */
bool hs_config_replicas_are_nodes(const hs_config *);

/* Before the plan. The setting becomes the number that it stands for. */
hearsay_status hs_config_size_replicas(hs_config *, int ranks, const char *const *hosts);

/* After the plan: refuses what cannot go with replicas of several ranks. */
hearsay_status hs_config_check_replicas(const hs_config *);
