/* The public calls of hearsay/batch_norm.h, each of which is one named collective.
 *
 * A rank's statistics are its count followed by its two arrays, in float64. The backward pass sums
 * the statistics with an all-reduce. In the forward pass, sums of x and x² would cancel where the
 * mean dwarfs the spread. So the statistics are all-gathered, and each member merges them in the
 * same order:
 *
 *     mean = Σ count_i·mean_i / total
 *     variance = Σ count_i·(variance_i + (mean_i − mean)²) / total
 */
#include "base/memory.h"
#include "base/thread.h"
#include "runtime/lifecycle/session.h"

#include <hearsay/batch_norm.h>
#include <stdlib.h>

typedef struct {
    const char *name; /* of the public function */
    hearsay_session *h;
    const hearsay_batch_norm *layer;
    size_t count;
    float *arrays[2];
    size_t *total;

    double *stats;
    float *floats; /* both arrays, on the host */
} call;

static size_t stats_length(const call *c)
{
    return 1 + 2 * c->layer->channels;
}

static void make_stats(call *c)
{
    c->stats[0] = (double)c->count;
    for (size_t i = 1; i < stats_length(c); i++)
        c->stats[i] = c->count > 0 ? c->floats[i - 1] : 0;
}

static hearsay_status exchange(call *c, hearsay_operation operation, hearsay_result *result)
{
    hearsay_collective collective = {operation,
                                     c->layer->name,
                                     c->stats,
                                     stats_length(c),
                                     HEARSAY_FLOAT64,
                                     .result = result,
                                     .ranks = c->layer->ranks,
                                     .rank_count = c->layer->rank_count};
    return hearsay_begin(c->h, &collective, NULL);
}

/* ---- Forward ---- */

/* An all-gather accepts any counts, so the channels are compared here. A lost member has sent
 * nothing. */
static hearsay_status check_lengths(call *c, const size_t *lengths)
{
    const int *ranks = c->layer->ranks;
    for (int i = 0; i < (ranks ? c->layer->rank_count : hearsay_size(c->h)); i++) {
        if (lengths[i] == 0 || lengths[i] == stats_length(c))
            continue;
        hs_set_error("the ranks disagree on the batch norm '%s': rank %d has %zu channels, but "
                     "rank %d has %zu",
                     c->layer->name, hearsay_rank(c->h), c->layer->channels, ranks ? ranks[i] : i,
                     lengths[i] / 2);
        return hs_engine_fail(c->h->engine, HEARSAY_ERROR_MISMATCH);
    }
    return HEARSAY_OK;
}

/* An empty batch's statistics are all zeros, and so is `whole` if every batch is empty. */
static void merge_stats(double *whole, const double *begin, const double *end, size_t channels)
{
    size_t length = 1 + 2 * channels;
    double total = 0;
    for (const double *batch = begin; batch < end; batch += length)
        total += batch[0];
    whole[0] = total;
    for (size_t i = 1; i <= channels && total > 0; i++) {
        double sum = 0, squares = 0;
        for (const double *batch = begin; batch < end; batch += length)
            sum += batch[0] * batch[i];
        double mean = sum / total;
        for (const double *batch = begin; batch < end; batch += length)
            squares += batch[0] * (batch[channels + i] + (batch[i] - mean) * (batch[i] - mean));
        whole[i] = mean;
        whole[channels + i] = squares / total;
    }
}

static hearsay_status forward(call *c)
{
    size_t *lengths;
    HS_TRY(HS_ALLOCATE(lengths, (size_t)hearsay_size(c->h), "a batch norm"));
    hearsay_result all = {.counts = lengths};
    hearsay_status status = exchange(c, HEARSAY_ALLGATHER, &all);
    if (status == HEARSAY_OK)
        status = check_lengths(c, lengths);
    if (status == HEARSAY_OK)
        merge_stats(c->stats, all.data, (double *)all.data + all.count, c->layer->channels);
    hearsay_free_result(c->h, &all);
    free(lengths);
    return status;
}

/* ---- Backward ---- */

static hearsay_status backward(call *c)
{
    hearsay_status status = exchange(c, HEARSAY_ALLREDUCE, NULL);
    if (status == HEARSAY_ERROR_CUT_SHORT)
        make_stats(c);
    for (size_t i = 1; i < stats_length(c) && c->stats[0] > 0; i++)
        c->stats[i] /= c->stats[0];
    return status;
}

/* ---- Both ---- */

static const char *find_mistake(const call *c)
{
    const hearsay_batch_norm *layer = c->layer;
    for (size_t i = 0; i < HS_COUNT(layer->reserved); i++)
        if (layer->reserved[i] != 0)
            return "it sets a reserved field: zero the struct first, or update Hearsay";
    if (layer->channels == 0 || layer->channels > (size_t)1 << 32)
        return "it must have from 1 to 2^32 channels";
    if (c->count > (size_t)1 << 48)
        return "the count is negative, or larger than any memory";
    if (!c->arrays[0] || !c->arrays[1])
        return "an array is NULL, but even an empty batch receives both";
    uintptr_t a = (uintptr_t)c->arrays[0], b = (uintptr_t)c->arrays[1];
    return (a < b ? b - a : a - b) < layer->channels * sizeof(float) ? "its arrays overlap" : NULL;
}

static hearsay_status refuse(const call *c, const char *mistake)
{
    return hs_fail(HEARSAY_ERROR_USAGE, "%s: the layer '%s': %s", c->name, c->layer->name, mistake);
}

static hearsay_status check(const call *c)
{
    HS_TRY(hs_session_check_call(c->h, c->name, HS_ANY_PHASE));
    HS_TRY(hs_session_check_process(c->h));
    if (!c->layer || !c->layer->name)
        return hs_fail(HEARSAY_ERROR_USAGE, "%s: the layer%s is NULL", c->name,
                       c->layer ? "'s name" : "");
    const char *mistake = find_mistake(c);
    return mistake ? refuse(c, mistake) : HEARSAY_OK;
}

/* Copies an empty batch's arrays too, so that bad pointers are refused before anything is sent. */
static hearsay_status read_stats(call *c)
{
    size_t channels = c->layer->channels;
    for (size_t i = 0; i < 2; i++) {
        hearsay_status status =
            hs_results_copy(&c->h->results, c->h->model.arena.cuda_stream, c->floats + i * channels,
                            c->arrays[i], channels * sizeof(float));
        if (status < 0)
            return status == HEARSAY_ERROR_USAGE ? refuse(c, hearsay_last_error()) : status;
    }
    make_stats(c);
    return HEARSAY_OK;
}

static hearsay_status write_stats(call *c)
{
    size_t channels = c->layer->channels;
    for (size_t i = 0; i < 2 * channels; i++)
        c->floats[i] = (float)c->stats[1 + i];
    for (size_t i = 0; i < 2; i++)
        HS_TRY(hs_results_copy(&c->h->results, c->h->model.arena.cuda_stream, c->arrays[i],
                               c->floats + i * channels, channels * sizeof(float)));
    if (c->total)
        *c->total = (size_t)c->stats[0];
    return HEARSAY_OK;
}

static hearsay_status replace_arrays(call *c, hearsay_status (*combine)(call *))
{
    HS_TRY(HS_ALLOCATE(c->stats, stats_length(c), "a batch norm"));
    HS_TRY(HS_ALLOCATE(c->floats, 2 * c->layer->channels, "a batch norm"));
    HS_TRY(read_stats(c));
    /* A collective that is cut short cannot be repeated. The outcome is then that of this rank's
     * own batch. */
    hearsay_status status = combine(c);
    return status < 0 && status != HEARSAY_ERROR_CUT_SHORT ? status : write_stats(c);
}

/* Computes with the default rounding and with subnormals, so that all ranks get the same bits
 * whatever their floating-point modes. */
static hearsay_status run(call c, hearsay_status (*combine)(call *))
{
    HS_TRY(check(&c));
    hs_fenv saved = hs_thread_reset_fenv();
    hearsay_status status = replace_arrays(&c, combine);
    hs_thread_restore_fenv(&saved);
    free(c.stats);
    free(c.floats);
    return status;
}

hearsay_status hearsay_batch_norm_forward(hearsay_session *h, const hearsay_batch_norm *layer,
                                          size_t count, float *mean, float *variance, size_t *total)
{
    return run((call){__func__, h, layer, count, {mean, variance}, total}, forward);
}

hearsay_status hearsay_batch_norm_backward(hearsay_session *h, const hearsay_batch_norm *layer,
                                           size_t count, float *of_dy, float *of_dy_xhat)
{
    return run((call){__func__, h, layer, count, {of_dy, of_dy_xhat}}, backward);
}
