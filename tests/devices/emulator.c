/* Tests that the CUDA emulator is as strict as the other tests assume, by running a small kernel
 * with each of several deliberate faults. */
#include "base/siphash.h"
#include "tests/devices/emulator_faults.h"
#include "tests/support/process.h"
#include "tests/support/rank.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/resource.h>

SUITE(emulator, SLOW, .init = enter_scratch);

/* `argument` is a fault of the kernel, by number, or one of the host, by name. */
RANK_PROGRAM(reverse_on_the_emulator)
{
    static unsigned host[REVERSALS * REVERSED], *out;
    cudaStream_t streams[2];
    cudaEvent_t event;
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    signal(SIGSEGV, SIG_DFL); /* in place of a sanitizer's report */
    REQUIRE(!cudaMalloc((void **)&out, sizeof host) && !cudaEventCreateWithFlags(&event, 0));
    for (int i = 0; i < 2; i++)
        REQUIRE(!cudaStreamCreateWithPriority(&streams[i], cudaStreamNonBlocking, 0));
    REQUIRE(!launch_reversal(strcmp(argument, "host pointer") ? out : host,
                             (fault)strtol(argument, NULL, 10), streams[0]));
    REQUIRE(!cudaEventRecord(event, streams[0]));
    REQUIRE(strcmp(argument, "no event") == 0 || !cudaStreamWaitEvent(streams[1], event, 0));
    REQUIRE(!cudaMemcpyAsync(host, out, sizeof host, cudaMemcpyDefault, streams[1]));
    REQUIRE(strcmp(argument, "no wait") == 0 || !cudaStreamSynchronize(streams[1]));
    const unsigned *result = strcmp(argument, "host read") ? host : out;
    int wrong = 0;
    for (unsigned i = 0; i < HS_COUNT(host); i++)
        wrong += result[i] != REVERSED - 1 - i % REVERSED;
    printf(wrong ? "%d wrong, with the hash %" PRIx64 "\n" : "right\n", wrong,
           hs_siphash((uint64_t[]){0, 0}, host, sizeof host));
}

static process reverse(const char *fault_name, int seed)
{
    return shell("HEARSAY_TEST_SEED=%d exec %s '%s'", seed, rank_command("reverse_on_the_emulator"),
                 fault_name);
}

Test(emulator, each_injected_fault_is_detected_and_the_correct_program_passes)
{
    const char *cases[][2] = {
        {format("%d", NO_FAULT), "right"},
        {format("%d", NO_BARRIER), " wrong"},
        {format("%d", BARRIER_IN_A_BRANCH), "that others never reach"},
        {format("%d", TWO_BARRIERS), "are at two barriers"},
        {format("%d", SHUFFLE_IN_A_BRANCH), "that others never reach"},
        {format("%d", UNWRITTEN_SHARED_MEMORY), "64 wrong"},
        {"no event", "1024 wrong"},
        {"no wait", " wrong"},
#if !defined(__clang__) && __GNUC__ >= 11 /* other compilers cannot tell a pointer from padding */
        {"host pointer", "a pointer to the memory of the host"},
#endif
    };
    for (size_t i = 0; i < HS_COUNT(cases); i++)
        expect_text(reverse(cases[i][0], 1).output, cases[i][1]);
    cr_expect_eq(reverse("host read", 1).status, 128 + SIGSEGV);
}

Test(emulator, the_seed_decides_the_schedule)
{
    const char *race = format("%d", NO_BARRIER), *first = reverse(race, 1).output;
    cr_expect_str_eq(reverse(race, 1).output, first);
    bool differs = false;
    for (int seed = 2; seed < 6; seed++)
        differs |= strcmp(reverse(race, seed).output, first) != 0;
    cr_expect(differs);
}
