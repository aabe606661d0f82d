#include "runtime/rounds/dense_vector.h"

#include "base/memory.h"
#include "cpu/cpu.h"
#include "runtime/model/nonfinite.h"

hs_range hs_fragment_of(size_t count, int64_t fragment, int64_t fragments)
{
    size_t first = count * (size_t)fragment / (size_t)fragments;
    return (hs_range){first, count * (size_t)(fragment + 1) / (size_t)fragments - first};
}

hs_wire hs_wire_for(const hs_flat_buffer *vector, float *v)
{
    return (hs_wire){vector->device, v, vector->count, {0, vector->count}, vector};
}

void hs_wire_narrow(hs_wire *w, hs_arena *arena, hs_quantization quantization)
{
    w->quantization = quantization;
    w->blocks = hs_arena_allocate(arena, w->device,
                                  hs_quant_blocks(w->count) * hs_quant_block_bytes(quantization),
                                  "the narrow message");
}

void hs_wire_feed_back(hs_wire *w, hs_arena *arena, hearsay_base base, float *first_state)
{
    size_t bytes = w->count * sizeof(float);
    w->residual = hs_arena_allocate(arena, w->device, bytes, "the error feedback");
    w->keeps_base = base == HEARSAY_BASE_LAST_RESULT;
    if (w->keeps_base)
        w->base = hs_arena_allocate(arena, w->device, bytes, "the last agreed model");
    else if (base == HEARSAY_BASE_FIRST_STATE)
        w->base = first_state;
}

static void reduce(const void *wire, hs_reduce_args f, bool mean)
{
    const hs_wire *w = wire;
    float divisor = mean && f.ranks > 0 ? (float)f.ranks : 1;
    if (w)
        hs_cpu_sum_quantized(w->quantization, f.out, f.parts, f.n, divisor, f.count);
    else if (hs_cpu_sum(f.out, (const float *const *)f.parts, f.n, divisor, f.count) && f.is_finite)
        *f.is_finite = true;
}

static void fold_sum(const void *wire, hs_reduce_args f)
{
    reduce(wire, f, false);
}

static void fold_mean(const void *wire, hs_reduce_args f)
{
    reduce(wire, f, true);
}

static hearsay_status validate(void *wire, hs_outgoing out)
{
    const hs_wire *w = wire;
    hs_float_layout span = w->blocks ? hs_quant_float_layout(w->quantization, out.count)
                                     : (hs_float_layout){0, out.count * sizeof(float)};
    if (span.stride > 0 && out.copy)
        memcpy(out.copy, out.data, span.bytes);
    if (span.stride > 0 ? hs_nonfinite_is_absent(span, out.data, 0, span.bytes)
                        : hs_cpu_is_finite(out.data, span.bytes, span.type, out.copy))
        return HEARSAY_OK;
    return hs_nonfinite_fail(w->guarded, w->v);
}

static float *from(float *vector, hs_range r)
{
    return vector ? vector + r.first : NULL;
}

hs_collective hs_wire_collective(hs_wire *w, hearsay_exchange exchange)
{
    hs_collective c = {exchange >= HEARSAY_EXCHANGE_NEIGHBOURS ? HS_NEIGHBOUR_EXCHANGE
                                                               : HS_ALLREDUCE,
                       from(w->v, w->part),
                       w->part.count,
                       sizeof(float),
                       .device = w->device,
                       .validate = w->guarded ? validate : NULL,
                       .validate_context = w,
                       .reduce = exchange == HEARSAY_EXCHANGE_SUM ? fold_sum : fold_mean,
                       .reduces_incrementally = true};
    if (w->blocks) {
        c.data = w->blocks;
        c.count = hs_quant_blocks(w->part.count);
        c.width = hs_quant_block_bytes(w->quantization);
        c.reduce_context = w;
        c.reduces_incrementally = false;
    }
    return c;
}

hs_collective hs_wire_broadcast(hs_wire *w)
{
    hs_collective c = hs_wire_collective(w, HEARSAY_EXCHANGE_MEAN);
    c.type = HS_BROADCAST;
    return c;
}

hs_range hs_wire_entries(const hs_wire *w, size_t first, size_t count)
{
    if (!w->blocks)
        return (hs_range){w->part.first + first, count};
    return (hs_range){w->part.first + first * HS_QUANT_BLOCK,
                      hs_min(count * HS_QUANT_BLOCK, w->part.count - first * HS_QUANT_BLOCK)};
}

void *hs_wire_packets(const hs_wire *w, hs_range r)
{
    size_t before = (r.first - w->part.first) / HS_QUANT_BLOCK;
    return w->blocks ? (char *)w->blocks + before * hs_quant_block_bytes(w->quantization) : NULL;
}

void hs_wire_pack(const hs_wire *w, hs_range r)
{
    if (w->blocks)
        w->device->encode(w->device, (hs_encoding){w->quantization,
                                                   hs_wire_packets(w, r),
                                                   {w->v + r.first, from(w->base, r), r.count},
                                                   from(w->residual, r)});
}

void hs_wire_unpack(const hs_wire *w, hs_range r)
{
    if (!w->blocks)
        return;
    float *v = w->v + r.first, *base = from(w->base, r);
    w->device->decode(w->device, (hs_decoding){w->quantization, v, base, 1, hs_wire_packets(w, r)},
                      r.count);
    if (w->keeps_base)
        w->device->mix(w->device, &(hearsay_mix){base, .b = 1, .q = v}, 1, r.count);
}
