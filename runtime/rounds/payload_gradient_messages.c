/* The gradients as a compressor's messages. Each rank makes a message q, and all take
 * grad ← Σ q / n, summed in rank order over the n ranks that sent one.
 *
 * Hearsay compresses with error feedback, unless the algorithm's `send` makes q, as DGC's does.
 */
#include "cpu/cpu.h"
#include "runtime/model/nonfinite.h"
#include "runtime/rounds/payload.h"

#include <math.h>

/* A compressor need not notice a NaN, and the error feedback would keep it for ever. */
static hearsay_status check_finite(const hs_flat_buffer *v, const hs_messages *m, bool *is_finite)
{
    if (!v->device->copy_engine) {
        *is_finite = hs_cpu_is_finite(v->flat, v->count * sizeof(float), HEARSAY_FLOAT32, NULL);
        return HEARSAY_OK;
    }
    float norm;
    v->device->norm(v->device, (hs_difference){v->flat, NULL, v->count}, m->norm,
                    m->compressor.scratch);
    HS_TRY(v->device->copy(v->device, &norm, m->norm, sizeof norm));
    *is_finite = hs_is_finite(norm);
    return HEARSAY_OK;
}

/* Leaves the gradients at 0, ready for the sum. */
static void compress(hs_rounds *r)
{
    hs_dense *grad = &r->algorithm.sent;
    if (grad->residual) {
        hs_messages_compress_with_feedback(&r->messages, &(hs_dense){grad->device, r->grad->flat,
                                                                     .fragment = grad->fragment,
                                                                     .residual = grad->residual});
    } else {
        hs_algorithm_send(&r->algorithm, grad->fragment);
        grad->device->clear(grad->device, r->grad->flat, grad->count * sizeof(float));
    }
}

static void clear(const hs_flat_buffer *v)
{
    v->device->clear(v->device, v->flat, v->count * sizeof(float));
}

/* Gradients that have overflowed stay as they are, so that they overflow again if the mean breaks
 * and is repeated. Other gradients are then left at 0, since the residual has them. */
static hearsay_status gather(hs_rounds *r, uint32_t header)
{
    hs_messages *m = &r->messages;
    const hs_flat_buffer *v = r->grad;
    if (header != m->header)
        HS_TRY(v->device->copy(v->device, m->own - m->header_bytes, &header, sizeof header));
    m->header = header;
    if (header == HS_MESSAGE_ABSENT)
        clear(v);
    hs_message_terms terms = {header == HS_MESSAGE_OVERFLOWED ? NULL : v->flat, v->count,
                              .weight = 1};
    r->is_unmerged = true;
    hearsay_status status =
        hs_payload_transfer(r, hs_message_sum_begin(&r->message_sum, terms), false);
    if (status < 0 && hs_message_sum_has_begun(&r->message_sum))
        clear(v);
    return status;
}

/* Where all the messages together would be longer, the same sum goes by a dense all-reduce. */
static hearsay_status allreduce(hs_rounds *r, uint32_t header)
{
    hs_collective mean = hs_dense_collective(&r->gradients, HEARSAY_EXCHANGE_MEAN);
    mean.no_contribution = header == HS_MESSAGE_ABSENT;
    mean.hint = hs_payload_hint(r);
    if (header == HS_MESSAGE_PRESENT)
        hs_compressor_add(&r->messages.compressor, r->grad->flat, 1, r->messages.own);
    return hs_engine_run(r->engine, HS_DEFAULT_STREAM, &mean);
}

static hearsay_status send(hs_rounds *r, bool nonblocking)
{
    int64_t step = (r->call.half_step + 1) / 2;
    bool is_finite = true;
    hs_payload_select(r, (hs_schedule_entry){step, step - 1}, r->call.lr);
    hs_payload_begin_span(r, "compress");
    if (!r->call.finished)
        HS_TRY(check_finite(r->grad, &r->messages, &is_finite));
    if (!is_finite && r->gradients.checked)
        return hs_nonfinite_fail(r->grad, r->grad->flat);
    uint32_t header = r->call.finished ? HS_MESSAGE_ABSENT
                      : is_finite      ? HS_MESSAGE_PRESENT
                                       : HS_MESSAGE_OVERFLOWED;
    if (header == HS_MESSAGE_PRESENT)
        compress(r);
    hs_payload_end_span(r, &r->compression_seconds);
    HS_TRY(hs_algorithm_status(&r->algorithm));
    bool gathers = hs_messages_beat_allreduce(&r->messages, r->algorithm.rank_map->count);
    return gathers ? gather(r, header) : allreduce(r, header);
}

/* An overflow on any rank makes every rank's gradients NaN, so that all skip the step. */
static hearsay_status merge(hs_rounds *r)
{
    const hs_flat_buffer *v = r->grad;
    hs_message_sum *sum = &r->message_sum;
    HS_TRY(hs_message_sum_finish(sum));
    if (!sum->terms.sum)
        clear(v);
    float scale = sum->has_overflowed ? NAN : 1 / fmaxf(1, (float)sum->present);
    v->device->mix(v->device, &(hearsay_mix){v->flat, .b = scale, .q = v->flat}, 1, v->count);
    return HEARSAY_OK;
}

static hearsay_status reserve(hs_rounds *r)
{
    return hs_message_sum_reserve(&r->message_sum, r->engine, r->messages.capacity);
}

const hs_payload_interface hs_payload_gradient_messages = {hs_payload_messages_open, reserve, send,
                                                           merge};
