/* The gradients as a compressor's messages. Each rank makes a message q, and all take
 * grad ← Σ q / n, summed in rank order over the n ranks that sent one.
 *
 * Hearsay compresses with error feedback, unless the algorithm's `send` makes q, as DGC's does.
 */
#include "cpu/cpu.h"
#include "runtime/model/nonfinite.h"
#include "runtime/rounds/payload.h"

#include <math.h>

/* A message's header says whether a message follows. A rank that has finished sends none, and
 * neither does one whose gradients overflowed under loss scaling. */
enum { PRESENT, ABSENT, OVERFLOWED };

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

static hearsay_status gather(hs_rounds *r, uint32_t header)
{
    hs_messages *m = &r->messages;
    hs_device *device = r->grad->device;
    if (header != m->header)
        HS_TRY(device->copy(device, m->own - m->header_bytes, &header, sizeof header));
    m->header = header;
    hs_collective all = hs_payload_messages_collective(r);
    all.validate = header == PRESENT ? all.validate : NULL;
    r->is_unmerged = true;
    return hs_payload_transfer(r, all, false);
}

/* Where all the messages together would be longer, the same sum goes by a dense all-reduce. */
static hearsay_status allreduce(hs_rounds *r, uint32_t header)
{
    hs_collective mean = hs_dense_collective(&r->gradients, HEARSAY_EXCHANGE_MEAN);
    mean.no_contribution = header == ABSENT;
    if (header == PRESENT)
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
    uint32_t header = r->call.finished ? ABSENT : is_finite ? PRESENT : OVERFLOWED;
    if (header == PRESENT)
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
    const hs_rank_map *ranks = r->algorithm.rank_map;
    hs_messages *m = &r->messages;
    int own = ranks->dense_rank, present = 0;
    bool has_overflowed = false;
    if (m->header != PRESENT)
        v->device->clear(v->device, v->flat, v->count * sizeof(float));
    for (int from = 0; from < ranks->count; from++) {
        int j = from - (from > own);
        uint32_t header = m->header;
        if (from != own)
            HS_TRY(v->device->copy(v->device, &header, m->received[j], sizeof header));
        if (from != own && header == PRESENT)
            HS_TRY(hs_messages_receive(m, j, hs_rank_map_rank(ranks, from)));
        if (header == PRESENT)
            hs_compressor_add(&m->compressor, v->flat, 1,
                              from == own ? m->own : hs_messages_from(m, j));
        present += header == PRESENT;
        has_overflowed |= header == OVERFLOWED;
    }
    float scale = has_overflowed ? NAN : 1 / fmaxf(1, (float)present);
    v->device->mix(v->device, &(hearsay_mix){v->flat, .b = scale, .q = v->flat}, 1, v->count);
    return HEARSAY_OK;
}

static hearsay_status reserve(hs_rounds *r)
{
    hs_collective longest = hs_payload_messages_collective(r);
    longest.count = r->messages.capacity / longest.width;
    return hs_payload_reserve(r, HS_ROUND_STREAM, longest);
}

const hs_payload_interface hs_payload_gradient_messages = {hs_payload_messages_open, reserve, send,
                                                           merge};
