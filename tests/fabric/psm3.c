/* Tests with the real psm3 provider, from the libfabric that Intel ships with its MPI. Without RDMA
 * adapters it runs over TCP, but not on loopback, so the ranks run on hosts of tests/cluster. */
#include "base/files.h"
#include "tests/support/cluster.h"
#include "tests/support/rank.h"

#include <stdlib.h>
#include <unistd.h>

#define INTEL BUILD_DIR "/psm3/lib/libfabric"

static void set_up(void)
{
    if (access(INTEL "/prov/libpsm3-fi.so", F_OK) != 0)
        cr_skip_test("Intel's psm3 is not installed: run `make test-tools`");
    cluster_up("2", false);
}

SUITE(psm3, NEEDS_CLUSTER, .init = set_up, .fini = cluster_down);

RANK_PROGRAM(train_and_list_listeners)
{
    toy t = start_toy(open_session("algorithm.name=allreduce"), 300000);
    run_toy(&t, 8);
    printf("hash=%u\n", (unsigned)hash_toy(&t));
    REQUIRE(system("ss --listening --tcp --numeric --no-header") == 0); // NOLINT(cert-env33-c)
    ok(hearsay_finish(t.h));
    close_toy(&t);
}

/* Returns rank 0's output. */
static const char *train(const char *provider, const char *environment)
{
    static int runs;
    cr_assert(hs_make_folder(format("run.%d", ++runs)));
    process ranks[2];
    for (int rank = 0; rank < 2; rank++)
        ranks[rank] = start(
            CLUSTER " on node%02d env LD_LIBRARY_PATH=" INTEL " FI_PROVIDER_PATH=" INTEL
                    "/prov HEARSAY_RANK=%d HEARSAY_SIZE=2 "
                    "HEARSAY_RENDEZVOUS=$PWD/run.%d HEARSAY_SET=transport.provider=%s %s %s",
            rank + 1, rank, runs, provider, environment, rank_command("train_and_list_listeners"));
    for (int rank = 0; rank < 2; rank++) {
        await(&ranks[rank]);
        expect_success(ranks[rank]);
    }
    return ranks[0].output;
}

Test(psm3, auto_passes_it_over_on_ethernet_and_by_name_it_gives_the_bits_of_tcp)
{
    const char *automatic = train("auto", ""), *named = train("psm3", "");
    expect_text(automatic, "connected by provider tcp,");
    expect_text(named, "connected by provider psm3, interface eth0");
    cr_expect_eq(number_after(named, "hash="), number_after(automatic, "hash="));
}

Test(psm3, no_name_server_listens_on_all_addresses_unless_the_user_asks_for_one)
{
    const char *output = train("psm3", "");
    cr_expect_null(strstr(output, " 0.0.0.0:"), "%s", output);
    expect_text(train("psm3", "FI_PSM3_NAME_SERVER=1"), " 0.0.0.0:");
}
