#include "algorithms/compressor.h"

#include "base/memory.h"

#include <math.h>

const char *const hs_method_names[] = {[HS_TOPK] = "topk",
                                       [HS_SIGN] = "sign",
                                       [HS_BF16] = "bf16",
                                       [HS_FP16] = "fp16",
                                       [HS_INT8] = "int8",
                                       [HS_UNCOMPRESSED] = "none",
                                       NULL};

/* What a method does with one part of `count` entries. */
typedef struct {
    size_t (*bytes)(const hs_compressor *, size_t count);
    size_t (*scratch)(const hs_compressor *, size_t count);
    void (*compress)(const hs_compressor *, hs_difference, void *message);
    void (*add)(const hs_compressor *, float *out, size_t count, float weight, void *message);
    void (*check)(const hs_compressor *, size_t count, void *message, uint32_t *damaged);
} method;

/* ---- Top-k: the blocks' starts, then k values, then k offsets ---- */

static size_t kept(const hs_compressor *c, size_t count)
{
    return hs_max(1, (size_t)round(c->density * (double)count));
}

static hs_sparse as_sparse(const hs_compressor *c, size_t count, void *message)
{
    hs_sparse q = {.starts = message};
    q.values = (float *)(q.starts + hs_blocks(count) + 1);
    q.offsets = (uint16_t *)(q.values + kept(c, count));
    return q;
}

static size_t topk_bytes(const hs_compressor *c, size_t count)
{
    return (hs_blocks(count) + 1) * sizeof(uint64_t) +
           kept(c, count) * (sizeof(float) + sizeof(uint16_t));
}

static size_t topk_scratch(const hs_compressor *c, size_t count)
{
    return c->device->topk_scratch(count, kept(c, count));
}

static void topk_compress(const hs_compressor *c, hs_difference v, void *message)
{
    c->device->topk(c->device, v, kept(c, v.count), as_sparse(c, v.count, message), c->scratch);
}

static void topk_add(const hs_compressor *c, float *out, size_t count, float weight, void *message)
{
    c->device->add_sparse(c->device, out, count, weight, as_sparse(c, count, message));
}

static void topk_check(const hs_compressor *c, size_t count, void *message, uint32_t *damaged)
{
    c->device->check_sparse(c->device, as_sparse(c, count, message), kept(c, count), count,
                            damaged);
}

/* ---- Sign: the scale, then a bit for each entry ---- */

static hs_signs as_signs(void *message)
{
    return (hs_signs){message, (uint32_t *)message + 1};
}

static size_t sign_bytes(const hs_compressor *c, size_t count)
{
    return sizeof(float) + hs_divide_up(count, 32) * sizeof(uint32_t);
}

static size_t sign_scratch(const hs_compressor *c, size_t count)
{
    return c->device->sign_scratch(count);
}

static void sign_compress(const hs_compressor *c, hs_difference v, void *message)
{
    c->device->sign(c->device, v, as_signs(message), c->scratch);
}

static void sign_add(const hs_compressor *c, float *out, size_t count, float weight, void *message)
{
    c->device->add_signs(c->device, out, count, weight, as_signs(message));
}

/* ---- The narrow codings: packets ---- */

static size_t narrow_bytes(const hs_compressor *c, size_t count)
{
    return hs_packets(count) * hs_packet_bytes(hs_coding_of(c->method));
}

static size_t narrow_scratch(const hs_compressor *c, size_t count)
{
    return 0;
}

static void narrow_compress(const hs_compressor *c, hs_difference v, void *message)
{
    c->device->encode(c->device, (hs_encoding){hs_coding_of(c->method), message, v});
}

static void narrow_add(const hs_compressor *c, float *out, size_t count, float weight,
                       void *message)
{
    c->device->decode(c->device, (hs_decoding){hs_coding_of(c->method), out, out, weight, message},
                      count);
}

/* ---- A message is its parts' messages, each padded to 8 bytes ---- */

static const method methods[] = {
    [HS_TOPK] = {topk_bytes, topk_scratch, topk_compress, topk_add, topk_check},
    [HS_SIGN] = {sign_bytes, sign_scratch, sign_compress, sign_add, NULL /* it holds no index */},
    [HS_BF16] = {narrow_bytes, narrow_scratch, narrow_compress, narrow_add},
    [HS_FP16] = {narrow_bytes, narrow_scratch, narrow_compress, narrow_add},
    [HS_INT8] = {narrow_bytes, narrow_scratch, narrow_compress, narrow_add},
};

static size_t part_bytes(const hs_compressor *c, size_t part)
{
    return hs_round_up(methods[c->method].bytes(c, c->parts[part]), 8);
}

size_t hs_message_bytes(const hs_compressor *c)
{
    size_t bytes = 0;
    for (size_t i = 0; i < c->part_count; i++)
        bytes += part_bytes(c, i);
    return bytes;
}

size_t hs_scratch_bytes(const hs_compressor *c)
{
    size_t bytes = 0;
    for (size_t i = 0; i < c->part_count; i++)
        bytes = hs_max(bytes, methods[c->method].scratch(c, c->parts[i]));
    return bytes;
}

void hs_compress(const hs_compressor *c, const float *x, const float *base, void *message)
{
    char *at = message;
    for (size_t i = 0, first = 0; i < c->part_count; first += c->parts[i++]) {
        methods[c->method].compress(c, (hs_difference){x + first, base + first, c->parts[i]}, at);
        at += part_bytes(c, i);
    }
}

void hs_add_decoded(const hs_compressor *c, float *out, float weight, void *message)
{
    char *at = message;
    for (size_t i = 0, first = 0; i < c->part_count; first += c->parts[i++]) {
        methods[c->method].add(c, out + first, c->parts[i], weight, at);
        at += part_bytes(c, i);
    }
}

void hs_check_message(const hs_compressor *c, void *message, uint32_t *damaged)
{
    char *at = message;
    for (size_t i = 0; methods[c->method].check && i < c->part_count; at += part_bytes(c, i++))
        methods[c->method].check(c, c->parts[i], at, damaged);
}

/* Under top-k an entry waits about 1/density rounds for its turn, and is pushed the same way
 * throughout. Ranks agree fastest at about twice the density, and overshoot from four times. */
double hs_safe_gain(const hs_compressor *c)
{
    return hs_is_narrow(c->method) ? 1 : c->method == HS_SIGN ? 0.2 : fmin(2 * c->density, 0.5);
}
