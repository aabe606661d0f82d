#include "algorithms/compressor.h"

#include "algorithms/hosted.h"
#include "base/memory.h"

#include <math.h>

const char *const hs_method_names[] = {[HS_TOPK] = "topk",
                                       [HS_SIGN] = "sign",
                                       [HS_BF16] = "bf16",
                                       [HS_FP16] = "fp16",
                                       [HS_INT8] = "int8",
                                       [HS_UNCOMPRESSED] = "none",
                                       NULL};

/* One part of a message: its entries, what travels, and what is kept beside that. */
typedef struct {
    size_t count;
    char *sent, *kept;
    size_t index;
} part;

typedef struct {
    size_t (*bytes)(const hs_compressor *, size_t count);
    size_t (*scratch)(const hs_compressor *, size_t count);
    void (*compress)(const hs_compressor *, hs_difference, part);
    void (*add)(const hs_compressor *, float *out, float weight, part);
    hs_span (*numbers)(const hs_compressor *, size_t count);
    /* For a method that may have indices. */
    size_t (*kept_bytes)(const hs_compressor *, size_t count);
    void (*receive)(const hs_compressor *, part, uint32_t *damaged);
} method;

/* ---- Top-k: the blocks' starts, then k values, then their offsets, packed if that is shorter ----
 */

static size_t k_of(const hs_compressor *c, size_t count)
{
    return hs_max(1, (size_t)round(c->density * (double)count));
}

static size_t offset_bytes(const hs_compressor *c, size_t count)
{
    size_t k = k_of(c, count);
    return hs_min(hs_high_words(k, count) * sizeof(uint32_t) + k, k * sizeof(uint16_t));
}

/* The plain offsets, if packed ones travel. */
static size_t topk_kept_bytes(const hs_compressor *c, size_t count)
{
    size_t plain = k_of(c, count) * sizeof(uint16_t);
    return offset_bytes(c, count) < plain ? plain : 0;
}

static hs_sparse as_sparse(const hs_compressor *c, part p)
{
    hs_sparse q = {.starts = (uint64_t *)p.sent};
    q.values = (float *)(q.starts + hs_blocks(p.count) + 1);
    q.offsets = topk_kept_bytes(c, p.count) ? (uint16_t *)p.kept
                                            : (uint16_t *)(q.values + k_of(c, p.count));
    return q;
}

static hs_packed as_packed(const hs_compressor *c, part p)
{
    size_t k = k_of(c, p.count);
    uint32_t *high = (uint32_t *)(as_sparse(c, p).values + k);
    return (hs_packed){high, (uint8_t *)(high + hs_high_words(k, p.count)), k, p.count};
}

static size_t topk_bytes(const hs_compressor *c, size_t count)
{
    return (hs_blocks(count) + 1) * sizeof(uint64_t) + k_of(c, count) * sizeof(float) +
           offset_bytes(c, count);
}

static size_t topk_scratch(const hs_compressor *c, size_t count)
{
    return c->device->topk_scratch(count, k_of(c, count));
}

static void topk_compress(const hs_compressor *c, hs_difference v, part p)
{
    c->device->topk(c->device, v, k_of(c, v.count), as_sparse(c, p), c->scratch);
    if (topk_kept_bytes(c, p.count))
        c->device->pack_offsets(c->device, as_packed(c, p), as_sparse(c, p));
}

static void topk_add(const hs_compressor *c, float *out, float weight, part p)
{
    c->device->add_sparse(c->device, out, p.count, weight, as_sparse(c, p));
}

static hs_span topk_numbers(const hs_compressor *c, size_t count)
{
    return (hs_span){(hs_blocks(count) + 1) * sizeof(uint64_t), k_of(c, count) * sizeof(float)};
}

static void topk_receive(const hs_compressor *c, part p, uint32_t *damaged)
{
    if (topk_kept_bytes(c, p.count))
        c->device->unpack_offsets(c->device, as_sparse(c, p), as_packed(c, p));
    c->device->check_sparse(c->device, as_sparse(c, p), k_of(c, p.count), p.count, damaged);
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

static void sign_compress(const hs_compressor *c, hs_difference v, part p)
{
    c->device->sign(c->device, v, as_signs(p.sent), c->scratch);
}

static void sign_add(const hs_compressor *c, float *out, float weight, part p)
{
    c->device->add_signs(c->device, out, p.count, weight, as_signs(p.sent));
}

static hs_span first_number(const hs_compressor *c, size_t count)
{
    return (hs_span){0, sizeof(float)};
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

static void narrow_compress(const hs_compressor *c, hs_difference v, part p)
{
    c->device->encode(c->device, (hs_encoding){hs_coding_of(c->method), p.sent, v});
}

static void narrow_add(const hs_compressor *c, float *out, float weight, part p)
{
    c->device->decode(c->device, (hs_decoding){hs_coding_of(c->method), out, out, weight, p.sent},
                      p.count);
}

static hs_span narrow_numbers(const hs_compressor *c, size_t count)
{
    return hs_span_of_packets(hs_coding_of(c->method), hs_packets(count));
}

/* ---- A plug-in's ---- */

static void hosted_compress(const hs_compressor *c, hs_difference v, part p)
{
    hs_hosted_compress(c, v, p.index, p.sent);
}

static void hosted_add(const hs_compressor *c, float *out, float weight, part p)
{
    hs_hosted_add(c, out, p.count, weight, p.sent);
}

static void hosted_receive(const hs_compressor *c, part p, uint32_t *damaged)
{
    hs_hosted_check(c, p.count, p.sent, damaged);
}

/* ---- A message: what travels of each part, then what is kept, each padded to 8 bytes ---- */

static const method methods[] = {
    [HS_TOPK] = {topk_bytes, topk_scratch, topk_compress, topk_add, topk_numbers, topk_kept_bytes,
                 topk_receive},
    [HS_SIGN] = {sign_bytes, sign_scratch, sign_compress, sign_add, first_number},
    [HS_BF16] = {narrow_bytes, narrow_scratch, narrow_compress, narrow_add, narrow_numbers},
    [HS_FP16] = {narrow_bytes, narrow_scratch, narrow_compress, narrow_add, narrow_numbers},
    [HS_INT8] = {narrow_bytes, narrow_scratch, narrow_compress, narrow_add, narrow_numbers},
    [HS_HOSTED] = {hs_hosted_bytes, hs_hosted_scratch, hosted_compress, hosted_add, first_number,
                   .receive = hosted_receive},
};

typedef size_t measure(const hs_compressor *, size_t count);

static size_t padded(const hs_compressor *c, measure *bytes, size_t i)
{
    return bytes ? hs_round_up(bytes(c, c->parts[i]), 8) : 0;
}

static size_t total(const hs_compressor *c, measure *bytes)
{
    size_t sum = 0;
    for (size_t i = 0; i < c->part_count; i++)
        sum += padded(c, bytes, i);
    return sum;
}

size_t hs_message_bytes(const hs_compressor *c)
{
    return total(c, methods[c->method].bytes);
}

size_t hs_message_room(const hs_compressor *c)
{
    return hs_message_bytes(c) + total(c, methods[c->method].kept_bytes);
}

size_t hs_scratch_bytes(const hs_compressor *c)
{
    size_t bytes = 0;
    for (size_t i = 0; i < c->part_count; i++)
        bytes = hs_max(bytes, methods[c->method].scratch(c, c->parts[i]));
    return bytes;
}

/* Steps from the part before, or for i = 0 from the message. */
static part part_at(const hs_compressor *c, size_t i, part before, char *message)
{
    if (i == 0)
        return (part){c->parts[0], message, message + hs_message_bytes(c)};
    return (part){c->parts[i], before.sent + padded(c, methods[c->method].bytes, i - 1),
                  before.kept + padded(c, methods[c->method].kept_bytes, i - 1), i};
}

void hs_compress(const hs_compressor *c, const float *x, const float *base, void *message)
{
    part p = {0};
    for (size_t i = 0, first = 0; i < c->part_count; first += c->parts[i++]) {
        p = part_at(c, i, p, message);
        methods[c->method].compress(c, (hs_difference){x + first, base + first, p.count}, p);
    }
}

void hs_add_decoded(const hs_compressor *c, float *out, float weight, void *message)
{
    part p = {0};
    for (size_t i = 0, first = 0; i < c->part_count; first += c->parts[i++]) {
        p = part_at(c, i, p, message);
        methods[c->method].add(c, out + first, weight, p);
    }
}

void hs_receive_message(const hs_compressor *c, void *message, uint32_t *damaged)
{
    part p = {0};
    for (size_t i = 0; methods[c->method].receive && i < c->part_count; i++) {
        p = part_at(c, i, p, message);
        methods[c->method].receive(c, p, damaged);
    }
}

hs_span hs_numbers_of_part(const hs_compressor *c, size_t i, size_t *at)
{
    hs_span span = methods[c->method].numbers(c, c->parts[i]);
    span.at += *at;
    *at += padded(c, methods[c->method].bytes, i);
    return span;
}

/* Under top-k an entry waits about 1/density rounds for its turn, and is pushed the same way
 * throughout. Ranks agree fastest at about twice the density, and overshoot from four times. */
double hs_safe_gain(const hs_compressor *c)
{
    return hs_is_narrow(c->method) ? 1 : hs_is_sparse(c) ? fmin(2 * c->density, 0.5) : 0.2;
}
