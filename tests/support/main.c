/* Runs Criterion, or with `--rank NAME [ARGUMENT]` one rank of a test. */
#include "tests/support/rank.h"

#include <criterion/criterion.h>
#include <ftw.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place)
{
    return remove(path);
}

/* The tests may themselves run in a Slurm job, or in a shell set up for an experiment. */
static void clear_launch_variables(void)
{
    for (char **entry = environ; *entry;) {
        char name[128];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(*entry, "="), *entry);
        bool ours = strncmp(name, "HEARSAY_", 8) == 0 && strncmp(name, "HEARSAY_TEST_", 13) != 0;
        if ((ours || strncmp(name, "SLURM_", 6) == 0) && getenv(name))
            unsetenv(name);
        else
            entry++;
    }
}

int main(int argc, char **argv)
{
    if (argc > 2 && strcmp(argv[1], "--rank") == 0) {
        rank_program *program = find_rank_program(argv[2]);
        REQUIRE(program);
        setvbuf(stdout, NULL, _IOLBF, 0);
        alarm(300);
        program(argc > 3 ? argv[3] : "");
        return 0;
    }
    char root[] = "/tmp/hearsay-tests-XXXXXX";
    REQUIRE(mkdtemp(root));
    clear_launch_variables();
    unsetenv("FI_PROVIDER");
    /* At its first connection rxm fills 4096 buffers. With their shadow that is 500 MB for each
     * rank, and seconds in which it cannot keep a deadline. */
    if (SANITIZERS[0] != '\0' || getenv("HEARSAY_TEST_RANKS"))
        setenv("FI_OFI_RXM_MSG_RX_SIZE", "64", 0);
    setenv("HEARSAY_TEST_ROOT", root, 1);
    setenv("LSAN_OPTIONS", "print_suppressions=0:suppressions=" SOURCE_DIR "/tests/leaks.supp", 0);
    struct criterion_test_set *tests = criterion_initialize();
    int failed = criterion_handle_args(argc, argv, true) && !criterion_run_all_tests(tests);
    criterion_finalize(tests);
    nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    return failed;
}
