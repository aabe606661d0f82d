/* The names of the notices that ranks and their supervisor post. */
#include "transport/notices.h"
#include "base/random.h"
#include "tests/support/process.h"
#include "transport/transport.h"

SUITE(notices, QUICK, .init = enter_scratch);

static bool are_equal(hs_notice a, hs_notice b)
{
    return a.kind == b.kind && a.rank == b.rank && a.value == b.value && a.time == b.time;
}

static void count(void *counts, hs_notice n)
{
    cr_expect(are_equal(n, (hs_notice){n.kind, HS_MAX_RANKS - 1, 9, INT64_MAX - 1}));
    ((int *)counts)[n.kind]++;
}

Test(notices, each_kind_is_read_once_however_often_it_is_posted_and_other_files_are_not)
{
    int counts[HS_NOTICE_KINDS] = {0};
    for (int i = 0; i < 2 * HS_NOTICE_KINDS; i++)
        hs_notice_post(".", (hs_notice){i / 2, HS_MAX_RANKS - 1, 9, INT64_MAX - 1});
    expect_success(
        shell("touch exited exited.harmless lost.65536.0.0 lost.-1.0.0 lost.1.0 los.1.0.0 "
              "lost.1.0.0.0 lost.1.4294967296.0 .1.0.0"));
    hs_notices_read(".", count, counts);
    for (int kind = 0; kind < HS_NOTICE_KINDS; kind++)
        cr_expect_eq(counts[kind], 1);
}

Test(notices, a_mutated_name_is_refused_or_gives_a_notice_that_is_in_range)
{
    static const char bytes[] = "0123456789999..-+ ex\xff";
    int accepted = 0, wrong = 0;
    for (uint64_t seed = 0; seed < 100000; seed++) {
        hs_notice n = {seed % HS_NOTICE_KINDS, 60000, 2000000000, INT64_MAX / 2}, again;
        hs_path name = hs_notice_path("", n);
        for (uint64_t i = 0; i <= seed % 3; i++)
            name.text[1 + hs_random(seed, 2 * i) % 50] =
                bytes[hs_random(seed, 2 * i + 1) % sizeof bytes];
        if (!hs_notice_parse(name.text + 1, &n))
            continue;
        accepted++;
        wrong += n.kind >= HS_NOTICE_KINDS || n.rank < 0 || n.rank >= HS_MAX_RANKS || n.value < 0 ||
                 n.time < 0 || !hs_notice_parse(hs_notice_path("", n).text + 1, &again) ||
                 !are_equal(n, again);
    }
    cr_expect_gt(accepted, 1000);
    cr_expect_eq(wrong, 0);
}
