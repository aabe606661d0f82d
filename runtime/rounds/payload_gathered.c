/* A gathered exchange: the algorithm's `send` makes a message, every rank gets all n messages
 * (message_sum.h), and `merge` adds each entry's mean over the ranks that sent it.
 *
 * While the messages fit one wave, they are all at hand when `merge` runs, and the means never
 * exist as a vector. A larger job adds each wave to a vector of sums and a vector of counts. Either
 * way nothing changes x or the shared state until all messages have come and passed their checks.
 */
#include "cpu/cpu.h"
#include "runtime/rounds/payload.h"

_Static_assert((int)HS_MAX_WAVE <= (int)HS_MAX_TILED_SET, "a wave is merged by one kernel");

static bool has_many_waves(const hs_rounds *r)
{
    return r->algorithm.rank_map->count > HS_MAX_WAVE;
}

/* A job that can be joined may have few ranks at first. */
static hearsay_status reserve(hs_rounds *r)
{
    const hs_dense *d = &r->algorithm.sent;
    if (has_many_waves(r) && !r->sums_and_counts)
        r->sums_and_counts = hs_arena_allocate(
            &r->model->arena, d->device, 2 * d->count * sizeof(float), "the sum of the messages");
    HS_TRY(hs_arena_status(&r->model->arena, r->config->algorithm->name));
    return hs_message_sum_reserve(&r->message_sum, r->engine,
                                  hs_compressor_message_bytes(&r->messages.compressor));
}

static hearsay_status send(hs_rounds *r, bool nonblocking)
{
    hs_algorithm_state *a = &r->algorithm;
    size_t count = a->whole.count;
    hs_message_terms terms = {0};
    r->is_unmerged = true;
    hs_payload_begin_span(r, "compress");
    hs_algorithm_send(a, a->sent.fragment);
    if (has_many_waves(r) && count > 0) {
        float *sums = r->sums_and_counts;
        a->sent.device->clear(a->sent.device, sums, 2 * count * sizeof(float));
        terms = (hs_message_terms){sums, count, .weight = 1, .counts = sums + count};
    }
    hs_payload_end_span(r, &r->compression_seconds);
    return hs_payload_transfer(r, hs_message_sum_begin(&r->message_sum, terms), nonblocking);
}

typedef struct {
    hs_algorithm_state *algorithm;
    hs_message_set gathered;
} merge_job;

static void merge_span(const void *job, const hs_span *span)
{
    const merge_job *j = job;
    hs_algorithm_merge_gathered(j->algorithm, span, &j->gathered);
}

/* On the host a span is short, so all of the rule's operations on it find it in the cache. */
static void merge_range(const void *job, size_t first, size_t end)
{
    enum { HOST_SPAN = 1 << 14 };
    const hs_algorithm_state *a = ((const merge_job *)job)->algorithm;
    hs_compressor_visit_spans(a->compressor, (hs_range){first, end - first},
                              a->sent.device->copy_engine ? a->whole.count : HOST_SPAN, merge_span,
                              job);
}

static hearsay_status merge(hs_rounds *r)
{
    hs_algorithm_state *a = &r->algorithm;
    hs_message_sum *sum = &r->message_sum;
    void *messages[HS_MAX_WAVE];
    HS_TRY(hs_message_sum_finish(sum));
    for (int i = 0; !has_many_waves(r) && i < a->rank_map->count; i++)
        messages[i] = hs_waves_message(&sum->waves, i);
    merge_job job = {a, {a->rank_map->count, messages, sum->terms.sum, sum->terms.counts}};
    if (a->sent.device->copy_engine)
        merge_range(&job, 0, a->whole.count);
    else
        hs_cpu_share(a->sent.device, merge_range, &job, a->whole.count);
    return HEARSAY_OK;
}

static hearsay_status take_back(hs_rounds *r)
{
    return hs_algorithm_take_back(&r->algorithm);
}

const hs_payload_interface hs_payload_gathered = {hs_payload_messages_open, reserve, send, merge,
                                                  .take_back = take_back};
