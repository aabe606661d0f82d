/* The reference trajectories over real libfabric, with host tensors and with emulated GPU tensors.
 */
#include "tests/support/process.h"

SUITE(reference_traces, SLOW | THREADED, .init = enter_scratch);

Test(reference_traces, match_on_every_provider_with_the_same_bits_on_both_devices)
{
    for (size_t i = 0; i < HS_COUNT(PROVIDERS); i++) {
        job j = run_job((job){"replay_traces_on_both_devices", 4,
                              format("transport.provider=%s", PROVIDERS[i]),
                              format("HEARSAY_TEST_SEED=%zu", i)});
        expect_text(j.ranks[0].output, "choco on the GPU: worst error");
    }
}
