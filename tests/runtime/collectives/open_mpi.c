/* Runs the same random integer collectives through Hearsay and through Open MPI
 * (tests/peers/open_mpi.c), and compares the hashes of the results that each rank prints. */
#include "tests/support/collective_batch.h"
#include "tests/support/process.h"
#include "tests/support/rank.h"

#include <stdlib.h>

SUITE(open_mpi, SLOW, .init = enter_scratch);

enum { CASES = 108 };

/* Open MPI uses only shared memory and loopback. Its AVX reductions are off, because they saturate
 * a sum of bytes where C wraps. */
#define MPIRUN                                                                                     \
    "mpirun --allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1 "       \
    "--mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo --mca op ^avx"

RANK_PROGRAM(print_integer_results)
{
    uint64_t seed = strtoull(argument, NULL, 10);
    batch b = open_batch(open_session("algorithm.name=none run.log=quiet"), ON_HOST, seed);
    collective_case cases[CASES];
    for (int i = 0; i < CASES; i++)
        cases[i] = draw_integer_case(seed, i, hearsay_size(b.h));
    b.prints = true;
    run_batch(&b, cases, CASES);
    close_batch(&b);
}

Test(open_mpi, integer_collectives_give_open_mpis_results)
{
    if (shell("command -v mpicc && mpirun --version | grep 'Open MPI'").status != 0)
        cr_skip_test("Open MPI and its mpicc are not installed");
    process built = shell("cd " SOURCE_DIR " && mpicc -O1 -I. -Iinclude tests/peers/open_mpi.c "
                          "tests/support/random_collective.c -o $OLDPWD/open-mpi");
    cr_assert_eq(built.status, 0, "%s", built.output);
    const char *seed = getenv("HEARSAY_TEST_SEED") ? getenv("HEARSAY_TEST_SEED") : "0";
    job j = run_job((job){"print_integer_results", 3, .argument = seed});
    process theirs = shell(MPIRUN " -n %d ./open-mpi %s %d", j.size, seed, CASES);
    cr_assert_eq(theirs.status, 0, "%s", theirs.output);
    for (int rank = 0; rank < j.size; rank++) {
        cr_expect_geq(strlen(j.ranks[rank].output), 60 * CASES / 2);
        process compared = shell("diff %s mpi.%d", j.ranks[rank].log, rank);
        expect_success(compared);
    }
}
