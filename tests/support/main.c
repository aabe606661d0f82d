/* The entry point of the test program.
 *
 *   hearsay-tests [--suites SELECTION] [CRITERION'S OPTIONS]   runs the tests
 *   hearsay-tests --rank NAME [ARGUMENT]                       runs one rank of a test
 *
 * A selection names properties that suites declare (see suite.h). Selecting no test is an error.
 */
#include "base/memory.h"
#include "tests/support/rank.h"
#include "tests/support/suite.h"

#include <criterion/internal/ordered-set.h>
#include <criterion/options.h>
#include <fnmatch.h>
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

static void append_to_variable(const char *name, const char *item)
{
    const char *before = getenv(name);
    char *after;
    REQUIRE(asprintf(&after, "%s%s%s", before ? before : "", before ? ":" : "", item) > 0);
    setenv(name, after, 1);
    free(after);
}

/* Has every process that the tests start load tests/support/preload.c. ASan wants to be loaded
 * first, but it misses nothing behind that library. */
static void preload_in_every_process(void)
{
    append_to_variable("LD_PRELOAD", BUILD_DIR "/tests/libpreload.so");
    append_to_variable("ASAN_OPTIONS", "verify_asan_link_order=0");
}

enum { ANY_TIER = QUICK | SLOW | NEEDS_CLUSTER };

/* Returns the properties, of which a suite needs one to be selected. */
static unsigned parse_selection(const char *name)
{
    static const struct {
        const char *name;
        unsigned properties;
    } selections[] = {{"quick", QUICK},
                      {"local", QUICK | SLOW},
                      {"cluster", NEEDS_CLUSTER},
                      {"threaded", THREADED}};
    for (size_t i = 0; i < HS_COUNT(selections); i++)
        if (strcmp(name, selections[i].name) == 0)
            return selections[i].properties;
    rank_fails("--suites takes quick, local, cluster or threaded, not '%s'", name);
}

static unsigned declared_properties(const struct criterion_suite *suite)
{
    unsigned properties = suite->data && suite->data->data ? *(unsigned *)suite->data->data : 0;
    unsigned tier = properties & ANY_TIER;
    if (tier != QUICK && tier != SLOW && tier != NEEDS_CLUSTER)
        rank_fails("the suite %s must declare one tier: see tests/support/suite.h", suite->name);
    return properties;
}

/* Counts as Criterion's --filter will, which takes extended globs. */
static size_t count_matching_tests(const struct criterion_suite_set *set)
{
    const char *filter = criterion_options.pattern;
    size_t count = 0;
    FOREACH_SET (struct criterion_test *test, set->tests) {
        if (test->data->disabled)
            rank_fails("%s is disabled, which no report would show: call cr_skip_test instead",
                       test->data->identifier_);
        count += !filter || fnmatch(filter, test->data->identifier_, FNM_EXTMATCH) == 0;
    }
    return count;
}

static void select_suites(struct criterion_test_set *tests, unsigned wanted)
{
    size_t selected = 0;
    FOREACH_SET (struct criterion_suite_set *set, tests->suites) {
        unsigned properties = declared_properties(&set->suite);
        if (!set->tests)
            rank_fails("the suite %s has no test", set->suite.name);
        if (properties & wanted)
            selected += count_matching_tests(set);
        else
            set->suite.data->disabled = true;
    }
    if (selected == 0)
        rank_fails("no test is selected");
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
    unsigned wanted = ANY_TIER;
    if (argc > 2 && strcmp(argv[1], "--suites") == 0) {
        wanted = parse_selection(argv[2]);
        argv[2] = argv[0];
        argv += 2;
        argc -= 2;
    }
    struct criterion_test_set *tests = criterion_initialize();
    if (!criterion_handle_args(argc, argv, true)) {
        criterion_finalize(tests);
        return 0;
    }
    select_suites(tests, wanted);

    char root[] = "/tmp/hearsay-tests-XXXXXX";
    REQUIRE(mkdtemp(root));
    clear_launch_variables();
    unsetenv("FI_PROVIDER");
    /* At its first connection rxm fills 4096 buffers of 16 KB. With their shadow that is 500 MB for
     * each rank, and seconds in which it cannot keep a deadline. The plain build keeps them. */
    if (SANITIZERS[0] != '\0' || getenv("HEARSAY_TEST_RANKS")) {
        setenv("FI_OFI_RXM_MSG_RX_SIZE", "64", 0);
        setenv("FI_OFI_RXM_BUFFER_SIZE", "2048", 0);
    }
    preload_in_every_process();
    setenv("HEARSAY_TEST_ROOT", root, 1);
    setenv("LSAN_OPTIONS", "print_suppressions=0:suppressions=" SOURCE_DIR "/tests/leaks.supp", 0);
    int failed = !criterion_run_all_tests(tests);
    criterion_finalize(tests);
    nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    return failed;
}
