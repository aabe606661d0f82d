/* Tests hearsay_deal, which splits a data set over ranks, and the beta variates behind its
 * Dirichlet split: exact coverage, fixed orders, and distributions checked over many seeds. */
#include "base/beta.h"
#include "base/random.h"
#include "tests/support/process.h"

#include <fenv.h>
#include <float.h>
#include <hearsay/data.h>
#include <limits.h>
#include <math.h>

SUITE(data_split, QUICK);

enum { MAX_SAMPLES = 4000 };

static int64_t labels[MAX_SAMPLES];
static size_t order[MAX_SAMPLES + 1];

/* Puts a share's samples into `order`, and returns their number. */
static size_t deal(hearsay_partition p, int share, int64_t epoch)
{
    size_t count = SIZE_MAX, dealt = SIZE_MAX;
    bool sound = hearsay_deal(&p, share, epoch, NULL, &count) == HEARSAY_OK && count <= p.samples;
    if (sound) {
        order[count] = SIZE_MAX;
        sound = hearsay_deal(&p, share, epoch, order, &dealt) == HEARSAY_OK;
    }
    if (!sound || dealt != count || order[count] != SIZE_MAX)
        cr_assert_fail("%zu, then %zu samples: %s", count, dealt, hearsay_last_error());
    return count;
}

static uint64_t hash_share(hearsay_partition p, int share, int64_t epoch)
{
    uint64_t hash = 0;
    for (size_t i = 0, count = deal(p, share, epoch); i < count; i++)
        hash = hs_random(hash, order[i]);
    return hash;
}

static const int64_t *classes(int count)
{
    for (int i = 0; i < MAX_SAMPLES; i++)
        labels[i] = i % count;
    return labels;
}

static hearsay_partition any_partition(uint64_t seed, hearsay_split split)
{
    static const double alphas[] = {DBL_TRUE_MIN, 1e-9, 0.05, 1, 30, 1e17, DBL_MAX, INFINITY};
    static const int64_t odd[] = {INT64_MIN, INT64_MAX, -1, 0, 255, 256, 1LL << 40};
    hearsay_partition p = {hs_random(seed, 0) % (seed % 4 ? 300 : 5),
                           1 + (int)(hs_random(seed, 1) % 13),
                           split,
                           seed,
                           split == HEARSAY_SHUFFLED && seed % 2 ? NULL : labels,
                           alphas[hs_random(seed, 2) % HS_COUNT(alphas)]};
    for (size_t i = 0; i < p.samples; i++) {
        uint64_t r = hs_random(seed, 3 + i);
        labels[i] = seed % 3 == 0 ? odd[r % HS_COUNT(odd)] : (int64_t)(seed % 3 == 1 ? r % 5 : r);
    }
    return p;
}

Test(data_split, every_sample_is_in_exactly_one_share_in_every_epoch)
{
    for (uint64_t seed = 0; seed < 900; seed++) {
        hearsay_partition p = any_partition(seed / 3, (hearsay_split)(seed % 3));
        int owners[MAX_SAMPLES] = {0}; /* share + 1; −1 once seen in the later epoch too */
        size_t total = 0, wrong = 0;
        for (int share = 0; share < p.shares; share++) {
            size_t count = deal(p, share, 0);
            for (size_t i = 0; i < count; i++) {
                wrong += order[i] >= p.samples || owners[order[i]] != 0;
                owners[order[i] % MAX_SAMPLES] = share + 1;
            }
            wrong += deal(p, share, seed % 2 ? INT64_MAX : (int64_t)seed) != count;
            for (size_t i = 0; i < count; i++) {
                wrong += owners[order[i] % MAX_SAMPLES] != share + 1;
                owners[order[i] % MAX_SAMPLES] = -1;
            }
            wrong += p.split != HEARSAY_DIRICHLET && count - p.samples / p.shares > 1;
            total += count;
        }
        cr_assert(wrong == 0 && total == p.samples, "seed %d", (int)seed);
    }
}

Test(data_split, sorted_shares_follow_the_labels)
{
    for (uint64_t seed = 0; seed < 100; seed++) {
        hearsay_partition p = any_partition(seed, HEARSAY_SORTED);
        int64_t highest = INT64_MIN;
        size_t wrong = 0;
        for (int share = 0; share < p.shares; share++) {
            int64_t before = highest;
            for (size_t i = 0, count = deal(p, share, 3); i < count; i++) {
                wrong += labels[order[i]] < before;
                highest = labels[order[i]] > highest ? labels[order[i]] : highest;
            }
        }
        cr_assert_eq(wrong, 0, "seed %d", (int)seed);
    }
}

Test(data_split, every_sample_is_equally_likely_at_every_position)
{
    /* Varies the seed for the first of three shares, and the epoch for a single share. */
    int seen[2][6][6] = {0};
    for (int trial = 0; trial < 3000; trial++) {
        for (size_t i = 0, count = deal((hearsay_partition){6, 3, .seed = trial}, 0, 0); i < count;
             i++)
            seen[0][i][order[i]]++;
        for (size_t i = 0, count = deal((hearsay_partition){6}, 0, trial); i < count; i++)
            seen[1][i][order[i]]++;
    }
    for (int i = 0; i < 36; i++) {
        cr_expect_float_eq(seen[0][i % 2][i / 6], 500, 90);
        cr_expect_float_eq(seen[1][i % 6][i / 6], 500, 90);
    }
}

/* A run that resumes under a later version, or on another machine, must get the same orders. */
Test(data_split, the_orders_are_fixed_whatever_the_rounding_mode)
{
    const uint64_t expected[] = {0x8abd249f68d8a600, 0xa7c1489ceca269a8, 0x1b5f18f97183a9aa};
    const int modes[] = {FE_TONEAREST, FE_UPWARD, FE_TOWARDZERO};
    for (int i = 0; i < 9; i++) {
        hearsay_partition p = {MAX_SAMPLES, 5, (hearsay_split)(i % 3), 7, classes(40), 0.25};
        fesetround(modes[i / 3]);
        uint64_t hash = hs_random(hash_share(p, 1, 4), hash_share(p, 4, 21));
        cr_expect_eq(fegetround(), modes[i / 3]);
        cr_expect_eq(hash, expected[i % 3], "split %d: %#lx", i % 3, hash);
    }
    fesetround(FE_TONEAREST);
    double sum = 0;
    for (uint64_t seed = 0; seed < 1000; seed++)
        sum += hs_beta(seed, 0.3, 2);
    cr_expect_eq(sum, 0x1.19e6ad6285b0fp+7, "%a", sum);
}

Test(data_split, beta_variates_follow_their_distribution)
{
    /* These have a closed form: x^a for Beta(a, 1), and the arcsine law for Beta(1/2, 1/2). */
    enum { DRAWS = 20000, BINS = 20 };
    const double shapes[][2] = {{0.02, 1}, {1, 1}, {2.5, 1}, {1e6, 1}, {0.5, 0.5}};
    for (size_t i = 0; i < HS_COUNT(shapes); i++) {
        double a = shapes[i][0], b = shapes[i][1], bins[BINS + 1] = {0}, chi_squared = 0;
        for (uint64_t draw = 0; draw < DRAWS; draw++) {
            double x = hs_beta(hs_random(i, draw), a, b);
            bins[(int)(BINS * (b == 1 ? pow(x, a) : asin(sqrt(x)) / M_PI_2))]++;
        }
        for (int bin = 0; bin < BINS; bin++)
            chi_squared += pow(bins[bin] - (double)DRAWS / BINS, 2) * BINS / DRAWS;
        cr_expect_lt(chi_squared, 50, "Beta(%g, %g): %g", a, b, chi_squared);
    }
}

Test(data_split, proportions_have_the_dirichlet_mean_and_variance)
{
    enum { SHARES = 5, CLASSES = 20, SEEDS = 60, EACH = MAX_SAMPLES / CLASSES };
    const double alphas[] = {1e-300, 0.1, 1, 10};
    for (size_t i = 0; i < SHARES * HS_COUNT(alphas); i++) {
        hearsay_partition p = {MAX_SAMPLES, SHARES,           HEARSAY_DIRICHLET,
                               0,           classes(CLASSES), alphas[i % 4]};
        double mean = 0, variance = 0, even = 1.0 / SHARES;
        for (p.seed = 0; p.seed < SEEDS; p.seed++) {
            double got[CLASSES] = {0};
            for (size_t j = 0, count = deal(p, (int)i / 4, 0); j < count; j++)
                got[labels[order[j]]] += 1.0 / EACH;
            for (int c = 0; c < CLASSES; c++) {
                mean += got[c] / (SEEDS * CLASSES);
                variance += pow(got[c] - even, 2) / (SEEDS * CLASSES);
            }
        }
        double expected = even * (1 - even) / (SHARES * p.alpha + 1);
        cr_expect_float_eq(mean, even, 4 * sqrt(expected / (SEEDS * CLASSES)));
        cr_expect_float_eq(variance / expected, 1, 0.2, "alpha %g: %g", p.alpha, variance);
    }
}

Test(data_split, the_extremes_of_alpha_keep_a_class_whole_or_spread_it_evenly)
{
    const double alphas[] = {DBL_TRUE_MIN, 1e-12, 1e12, 1e17, 1e30, DBL_MAX, INFINITY};
    for (size_t i = 0; i < 7 * HS_COUNT(alphas); i++) {
        hearsay_partition p = {MAX_SAMPLES, 7, HEARSAY_DIRICHLET, 1, classes(10), alphas[i / 7]};
        int got[10] = {0};
        for (size_t j = 0, count = deal(p, (int)i % 7, 0); j < count; j++)
            got[labels[order[j]]]++;
        for (int c = 0; c < 10; c++)
            cr_expect(p.alpha < 1 ? got[c] % 400 == 0 : fabs(got[c] - 400.0 / 7) < 2,
                      "alpha %g gives %d", p.alpha, got[c]);
    }
}

Test(data_split, classes_of_one_sample_favour_no_share)
{
    hearsay_partition p = {MAX_SAMPLES, 5, HEARSAY_DIRICHLET, 1, classes(MAX_SAMPLES), INFINITY};
    for (int share = 0; share < p.shares; share++)
        cr_expect_float_eq((double)deal(p, share, 0), 800, 100);
}

Test(data_split, the_number_of_shares_may_be_int_max)
{
    cr_expect_eq(deal((hearsay_partition){10, INT_MAX}, INT_MAX - 1, 0), 1);
    cr_expect_eq(deal((hearsay_partition){10, INT_MAX, HEARSAY_DIRICHLET, 0, labels, 1}, 5, 0), 0);
    size_t count;
    hearsay_partition huge = {(size_t)1 << 48, 1 << 30};
    cr_assert_eq(hearsay_deal(&huge, huge.shares - 1, 0, NULL, &count), HEARSAY_OK);
    cr_expect_eq(count, 1 << 18);
}

Test(data_split, bad_input_is_named_and_changes_nothing)
{
    const struct {
        const char *message;
        hearsay_partition p;
        int share, epoch;
    } cases[] = {
        {"a reserved field", {9, .reserved[3] = 1}},
        {"no split 3", {9, 2, (hearsay_split)3}},
        {"number of samples is negative", {(size_t)-9}},
        {"number of shares is -1", {9, -1}},
        {"the share is 1, but it must be from 0 to 0", {9}, 1},
        {"the share is -1", {9, 2}, -1},
        {"the epoch is -1", {9}, 0, -1},
        {"HEARSAY_SORTED needs labels", {9, 2, HEARSAY_SORTED}},
        {"HEARSAY_DIRICHLET needs labels", {9, 2, HEARSAY_DIRICHLET, .alpha = 1}},
        {"alpha is 0,", {9, 2, HEARSAY_DIRICHLET, 0, labels}},
        {"alpha is -1,", {9, 2, HEARSAY_DIRICHLET, 0, labels, -1}},
        {"alpha is nan,", {9, 2, HEARSAY_DIRICHLET, 0, labels, NAN}},
    };
    size_t count = 77;
    for (size_t i = 0; i < HS_COUNT(cases); i++) {
        cr_expect_eq(hearsay_deal(&cases[i].p, cases[i].share, cases[i].epoch, order, &count),
                     HEARSAY_ERROR_USAGE);
        expect_text(hearsay_last_error(), cases[i].message);
    }
    cr_expect_eq(hearsay_deal(NULL, 0, 0, order, &count), HEARSAY_ERROR_USAGE);
    expect_text(hearsay_last_error(), "the partition is NULL");
    cr_expect_eq(hearsay_deal(&(hearsay_partition){9}, 0, 0, order, NULL), HEARSAY_ERROR_USAGE);
    expect_text(hearsay_last_error(), "the count is NULL");
    cr_expect_eq(count, 77);
}
