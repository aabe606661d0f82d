/* The program that tests/gpu-check builds and runs. It needs nothing but CUDA.
 *
 *     gpu-check parity [PATTERN]     the parity suite, or those of its tests that match
 *     gpu-check ranks PROGRAM SIZE   a RANK_PROGRAM of tests/gpu, on threads
 *     gpu-check bench COUNT [MS]     the table of speeds; MS is what torch.topk took
 */
#include "gpu/gpu.h"
#include "tests/devices/parity/support.h"
#include "tests/gpu/check/bench.h"
#include "tests/gpu/check/threads.h"

#include <fnmatch.h>
#include <setjmp.h>

static struct {
    const char *name;
    kernel_test *body;
} tests[128];
static size_t test_count;
static jmp_buf test_over;

typedef enum { PASSED, FAILED, SKIPPED } outcome;

void kernel_register(const char *name, kernel_test *body)
{
    REQUIRE(test_count < HS_COUNT(tests));
    tests[test_count].name = name;
    tests[test_count++].body = body;
}

void kernel_stop(bool failed, const char *why)
{
    printf("%s: %s\n", failed ? "FAILED" : "skipped", why);
    longjmp(test_over, failed ? FAILED : SKIPPED);
}

static outcome run_test(kernel_test *body)
{
    switch (setjmp(test_over)) {
    case FAILED:
        return FAILED;
    case SKIPPED:
        return SKIPPED;
    default:
        kernel_run_on_gpu(body);
        return PASSED;
    }
}

static int run_parity(const char *pattern)
{
    int counts[3] = {0};
    for (size_t i = 0; i < test_count; i++) {
        if (fnmatch(pattern, tests[i].name, FNM_EXTMATCH) != 0)
            continue;
        outcome result = run_test(tests[i].body);
        if (result != PASSED)
            printf("  in %s\n", tests[i].name);
        counts[result]++;
    }
    printf("%d passed, %d failed, %d skipped\n", counts[PASSED], counts[FAILED], counts[SKIPPED]);
    return counts[FAILED] > 0 || counts[PASSED] == 0;
}

int main(int argc, char **argv)
{
    const char *command = argc > 1 ? argv[1] : "";
    setvbuf(stdout, NULL, _IOLBF, 0);
    hs_device *keeper; /* keeps the CUDA context alive between tests */
    ok(hs_gpu_open(&keeper, 0));
    int status = 0;
    if (strcmp(command, "parity") == 0)
        status = run_parity(argc > 2 ? argv[2] : "*");
    else if (strcmp(command, "ranks") == 0 && argc == 4)
        run_ranks(find_rank_program(argv[2]), (int)strtol(argv[3], NULL, 10));
    else if (strcmp(command, "bench") == 0 && argc > 2)
        print_speeds(strtoul(argv[2], NULL, 10), argc > 3 ? strtod(argv[3], NULL) : 0);
    else
        rank_fails("usage: see the top of " __FILE__);
    hs_gpu_close(keeper);
    return status;
}
