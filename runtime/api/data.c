/* hearsay_deal, which splits a data set into shares and orders a share's samples for a training
 * epoch. It does not communicate: every rank puts the whole set in the same order, and keeps its
 * own share of that order.
 *
 * A resumed run relies on getting the orders that it had before, so no random draw here may ever
 * change. */
#include "base/beta.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/thread.h"

#include <hearsay/data.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    size_t *at, count;
} list;

/* A Fisher-Yates shuffle. It uses count − 1 numbers of the random sequence `seed`, from number
 * `drawn` on. */
static void shuffle(list l, uint64_t seed, uint64_t drawn)
{
    for (size_t left = l.count; left > 1; left--) {
        size_t chosen = hs_random(seed, drawn++) % left, sample = l.at[chosen];
        l.at[chosen] = l.at[left - 1];
        l.at[left - 1] = sample;
    }
}

/* ---- Sorting ---- */

static size_t digit(int64_t label, int64_t least, int shift)
{
    return ((uint64_t)label - (uint64_t)least) >> shift & 255;
}

/* A stable radix sort, with a pass for each byte of the labels' range. */
static hearsay_status sort_by_label(list l, const int64_t *labels)
{
    size_t *sorted;
    HS_TRY(HS_ALLOCATE(sorted, l.count, "sorting a partition's samples"));
    int64_t least = labels[0], most = labels[0];
    for (size_t i = 1; i < l.count; i++) {
        least = labels[i] < least ? labels[i] : least;
        most = labels[i] > most ? labels[i] : most;
    }
    uint64_t range = (uint64_t)most - (uint64_t)least;
    for (int shift = 0; range > 0; shift += 8, range >>= 8) {
        size_t starts[257] = {0};
        for (size_t i = 0; i < l.count; i++)
            starts[digit(labels[i], least, shift) + 1]++;
        for (size_t d = 1; d < 256; d++)
            starts[d] += starts[d - 1];
        for (size_t i = 0; i < l.count; i++)
            sorted[starts[digit(labels[l.at[i]], least, shift)]++] = l.at[i];
        memcpy(l.at, sorted, l.count * sizeof *sorted);
    }
    free(sorted);
    return HEARSAY_OK;
}

/* ---- Splitting ---- */

/* Returns count·share/shares, without overflow. */
static size_t boundary(size_t count, size_t share, size_t shares)
{
    return count / shares * share + count % shares * share / shares;
}

static list split_evenly(list all, int share, int shares)
{
    size_t first = boundary(all.count, share, shares);
    return (list){all.at + first, boundary(all.count, share + 1, shares) - first};
}

/* Of m + n Dirichlet proportions, the first m add up to Beta(m·alpha, n·alpha), and each side is
 * Dirichlet again. So a share finds its part by halving, and draws nothing for the other half.
 * Boundaries are rounded at random, because otherwise the left-over samples of every class would go
 * to the same shares. */
static list split_unevenly(list l, int share, int shares, double alpha, uint64_t seed)
{
    while (shares > 1 && l.count > 0) {
        int lower = shares / 2, upper = shares - lower;
        double fraction = hs_beta(hs_random(seed, 0), lower * alpha, upper * alpha);
        double rounding = hs_random_uniform(hs_random(seed, 1), 0);
        size_t cut = hs_min((size_t)(fraction * (double)l.count + rounding), l.count);
        if (share < lower) {
            l.count = cut;
            shares = lower;
            seed = hs_random(seed, 2);
        } else {
            l = (list){l.at + cut, l.count - cut};
            share -= lower;
            shares = upper;
            seed = hs_random(seed, 3);
        }
    }
    return l;
}

/* Moves the share's part of each class to the front of `all`, which must be sorted by label. */
static list split_each_class(list all, const hearsay_partition *p, int share, uint64_t seed)
{
    hs_fenv saved = hs_thread_reset_fenv();
    double alpha = fmax(1e-100, fmin(p->alpha, 1e100)); /* beyond these nothing changes */
    list kept = {all.at, 0};
    for (size_t first = 0, end = 0; first < all.count; first = end) {
        while (end < all.count && p->labels[all.at[end]] == p->labels[all.at[first]])
            end++;
        list class = {all.at + first, end - first};
        shuffle(class, hs_random(seed, 2 * first), 0);
        list part = split_unevenly(class, share, p->shares, alpha, hs_random(seed, 2 * first + 1));
        memmove(kept.at + kept.count, part.at, part.count * sizeof *part.at);
        kept.count += part.count;
    }
    hs_thread_restore_fenv(&saved);
    return kept;
}

/* ---- One share's order ---- */

/* Each training epoch shuffles the order of the one before. The chain restarts after this many
 * epochs, which bounds the cost of a call. */
enum { EPOCHS_PER_CYCLE = 8 };

static void shuffle_for_epoch(list l, uint64_t epoch, uint64_t seed)
{
    for (uint64_t e = epoch - epoch % EPOCHS_PER_CYCLE; e <= epoch; e++)
        shuffle(l, seed, e * (l.count - 1));
}

/* `all` is scratch space for every sample's index. */
static hearsay_status select_share(const hearsay_partition *p, int share, int64_t epoch, list all,
                                   size_t *order, size_t *count)
{
    /* The seed is inverted, so that the sequence differs from those that other code draws from the
     * same seed. */
    uint64_t seed = ~p->seed, drawn = 0;
    for (size_t i = 0; i < all.count; i++)
        all.at[i] = i;
    if (p->labels)
        HS_TRY(sort_by_label(all, p->labels));
    if (p->split == HEARSAY_SHUFFLED) {
        shuffle(all, seed, drawn);
        drawn += all.count - 1;
    }
    list own = p->labels && p->split == HEARSAY_DIRICHLET
                   ? split_each_class(all, p, share, hs_random(seed, drawn++))
                   : split_evenly(all, share, p->shares);
    *count = own.count;
    if (order) {
        shuffle_for_epoch(own, (uint64_t)epoch, hs_random(seed, drawn) ^ (uint64_t)share << 32);
        memcpy(order, own.at, own.count * sizeof *order);
    }
    return HEARSAY_OK;
}

#define refuse(...) hs_fail(HEARSAY_ERROR_USAGE, "hearsay_deal: " __VA_ARGS__)

static hearsay_status check(const hearsay_partition *p, int share, int64_t epoch)
{
    for (size_t i = 0; i < HS_COUNT(p->reserved); i++)
        if (p->reserved[i] != 0)
            return refuse("a reserved field is set: zero the struct first, or update Hearsay");
    if ((unsigned)p->split > HEARSAY_DIRICHLET)
        return refuse("there is no split %d", (int)p->split);
    if (p->samples > (size_t)1 << 48)
        return refuse("the number of samples is negative or larger than any memory");
    if (p->shares < 0)
        return refuse("the number of shares is %d", p->shares);
    if (share < 0 || share >= p->shares)
        return refuse("the share is %d, but it must be from 0 to %d", share, p->shares - 1);
    if (epoch < 0)
        return refuse("the epoch is %" PRId64 ", but it must be at least 0", epoch);
    if (p->split != HEARSAY_SHUFFLED && p->samples > 0 && !p->labels)
        return refuse("%s needs labels",
                      p->split == HEARSAY_SORTED ? "HEARSAY_SORTED" : "HEARSAY_DIRICHLET");
    if (p->split == HEARSAY_DIRICHLET && !(p->alpha > 0))
        return refuse("alpha is %g, but it must be above 0", p->alpha);
    return HEARSAY_OK;
}

hearsay_status hearsay_deal(const hearsay_partition *partition, int share, int64_t epoch,
                            size_t *order, size_t *count)
{
    if (!partition || !count)
        return refuse("the %s is NULL", partition ? "count" : "partition");
    hearsay_partition p = *partition;
    p.shares = p.shares == 0 ? 1 : p.shares;
    HS_TRY(check(&p, share, epoch));
    if (p.samples == 0 || (!order && p.split != HEARSAY_DIRICHLET)) {
        *count = boundary(p.samples, share + 1, p.shares) - boundary(p.samples, share, p.shares);
        return HEARSAY_OK;
    }
    list all = {hs_allocate(p.samples, sizeof(size_t), "a partition's samples"), p.samples};
    hearsay_status status =
        all.at ? select_share(&p, share, epoch, all, order, count) : HEARSAY_ERROR_SYSTEM;
    free(all.at);
    return status;
}
