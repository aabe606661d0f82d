#include "tests/support/host_rank.h"

#include "tests/support/cluster.h"

process start_on_host(int host, int rank, int size, const char *program, const char *settings)
{
    return start("HEARSAY_RANK=%d HEARSAY_SIZE=%d HEARSAY_ADDRESS=node01:29500 "
                 "HEARSAY_TOKEN=secret HEARSAY_SET='%s' exec " CLUSTER " on node%02d %s",
                 rank, size, settings, host + 1, rank_command(program));
}
