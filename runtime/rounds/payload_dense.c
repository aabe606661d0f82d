/* The dense payloads, which travel as float32 or quantized (dense_vector.h).
 *
 * The work is done chunk by chunk, inside the collective and on whichever thread advances it. So a
 * chunk is still in the cache when it leaves, and when it is merged.
 */
#include "runtime/rounds/round_kind.h"

static void quantize(hs_rounds *r, hs_dense *d, const char *residual, hearsay_base base)
{
    if (r->config->payload == HS_PAYLOAD_QUANTIZED)
        hs_dense_quantize(d, &r->model->arena, hs_quantization_of(r->config->compressor.method));
    hs_payload_add_feedback(r, d, residual, base);
}

/* ---- The model, or the algorithm's state ---- */

static void send_chunk(void *self, size_t first, size_t count)
{
    hs_rounds *r = self;
    hs_algorithm_state *a = &r->algorithm;
    hs_range range = hs_dense_entries(&a->sent, first, count);
    hs_timeline_begin(r->model->arena.timeline, HS_ROUND_TRACK, "send");
    if (!a->plan.declared.background) /* A background round has called `send` already. */
        hs_algorithm_send(a, range);
    hs_dense_encode(&a->sent, range);
    hs_timeline_end(r->model->arena.timeline, HS_ROUND_TRACK);
}

static void merge_chunk(void *self, size_t first, size_t count, void *const *received)
{
    hs_rounds *r = self;
    hs_algorithm_state *a = &r->algorithm;
    hs_range range = hs_dense_entries(&a->sent, first, count);
    hs_timeline_begin(r->model->arena.timeline, HS_ROUND_TRACK, "merge");
    if (!r->config->uses_graph) /* Neighbours' blocks are decoded by add_neighbours. */
        hs_dense_decode(&a->sent, range);
    hs_algorithm_merge(a, range, received);
    hs_timeline_end(r->model->arena.timeline, HS_ROUND_TRACK);
}

hs_collective hs_payload_dense_collective(hs_rounds *r)
{
    hs_collective c = hs_dense_collective(&r->algorithm.sent, r->config->plan.exchange);
    c.self = r;
    c.prepare = send_chunk;
    c.merge = merge_chunk;
    return r->config->uses_graph ? hs_algorithm_with_neighbours(&r->algorithm, c) : c;
}

static hearsay_status open_model(hs_rounds *r)
{
    quantize(r, &r->algorithm.sent, "residual", r->config->plan.base);
    return HEARSAY_OK;
}

static hearsay_status reserve_model(hs_rounds *r)
{
    return hs_payload_reserve(r, HS_ROUND_STREAM, hs_payload_dense_collective(r));
}

static hearsay_status send_model(hs_rounds *r, bool nonblocking)
{
    return hs_payload_transfer(r, hs_payload_dense_collective(r), nonblocking);
}

const hs_payload_interface hs_payload_dense = {open_model, reserve_model, send_model};

/* ---- The gradients. Every experiment reserves their mean, for its warm-up steps ---- */

static void encode_gradients(void *self, size_t first, size_t count)
{
    hs_rounds *r = self;
    hs_timeline_begin(r->model->arena.timeline, HS_DEFAULT_TRACK, "send");
    hs_loss_scale_encode(r, hs_dense_entries(&r->gradients, first, count));
    hs_timeline_end(r->model->arena.timeline, HS_DEFAULT_TRACK);
}

static void decode_gradients(void *self, size_t first, size_t count, void *const *received)
{
    hs_rounds *r = self;
    hs_range range = hs_dense_entries(&r->gradients, first, count);
    hs_timeline_begin(r->model->arena.timeline, HS_DEFAULT_TRACK, "merge");
    hs_loss_scale_decode(r, range);
    hs_timeline_end(r->model->arena.timeline, HS_DEFAULT_TRACK);
}

hs_collective hs_payload_dense_gradients_collective(hs_rounds *r)
{
    hs_collective c = hs_dense_collective(&r->gradients, HEARSAY_EXCHANGE_MEAN);
    c.self = r;
    c.prepare = encode_gradients;
    c.merge = decode_gradients;
    c.backwards = true;
    return c;
}

static hearsay_status open_gradients(hs_rounds *r)
{
    quantize(r, &r->gradients, "gradient_residual", HEARSAY_BASE_NONE);
    return HEARSAY_OK;
}

static hearsay_status send_gradients(hs_rounds *r, bool nonblocking)
{
    hs_collective c = hs_payload_dense_gradients_collective(r);
    c.no_contribution = r->call.finished;
    return hs_engine_run(r->engine, HS_DEFAULT_STREAM, &c);
}

const hs_payload_interface hs_payload_dense_gradients = {open_gradients, .send = send_gradients};
