/* Declares a suite of tests, with the properties by which tests/support/main.c selects suites.
 *
 * Every suite is declared once, in the file that holds its tests, and belongs to exactly one tier.
 * The test program refuses to run if a suite breaks this rule.
 */
#pragma once

#include <criterion/criterion.h>

enum {
    /* The tiers. */
    QUICK = 1 << 0, /* takes a few seconds at most, and is part of `make quick` */
    SLOW = 1 << 1,  /* any other suite that needs only this machine */
    /* Needs the hosts of tests/cluster, and so root. No sanitizer runs this tier. */
    NEEDS_CLUSTER = 1 << 2,

    /* The progress thread matters, so the suite runs again with ranks that are built for TSan. */
    THREADED = 1 << 3,
};

/* SUITE(name, SLOW | THREADED, .init = enter_scratch), with any of the options of TestSuite. */
#define SUITE(name, ...) SUITE_WITH_OPTIONS(name, __VA_ARGS__, .disabled = false)
#define SUITE_WITH_OPTIONS(name, properties, ...)                                                  \
    TestSuite(name, .data = &(unsigned){properties}, __VA_ARGS__)

/* A skip must have a message. Without one it looks like a test that was not selected, and so would
 * escape the check of tests/skips. */
#undef cr_skip_test
#define cr_skip_test criterion_skip_test

/* clang-tidy sees an assertion as a single branch. Criterion's own macro has several more, on which
 * the analyser would spend the paths that it should follow through the test. */
#ifdef __clang_analyzer__
#undef cr_assert_impl
#define cr_assert_impl(fail, condition, unused, kind, texts, ...)                                  \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            cr_asprintf(NULL, "x" __VA_ARGS__);                                                    \
            fail();                                                                                \
        }                                                                                          \
    } while (0)
#endif
