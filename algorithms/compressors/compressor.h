/* Compressors turn a difference of two vectors into a message whose size is known beforehand. */
#pragma once

#include "base/device.h"

/* The narrow codings also serve as a dense round's wire. */
typedef enum {
    HS_TOPK,
    HS_SIGN,
    HS_BF16,
    HS_FP16,
    HS_INT8,
    HS_RANDOMK,
    HS_QSGD,
    HS_GAUSSIANK,
    HS_SIDCO,
    HS_LOWRANK, /* which makes no message: see lowrank.h */
    HS_UNCOMPRESSED,
    HS_PLUGIN_METHOD
} hs_method;

static inline bool hs_method_is_quantized(hs_method method)
{
    return method == HS_BF16 || method == HS_FP16 || method == HS_INT8;
}

static inline bool hs_method_has_threshold(hs_method method)
{
    return method == HS_GAUSSIANK || method == HS_SIDCO;
}

static inline hs_quantization hs_quantization_of(hs_method method)
{
    return method == HS_BF16 ? HS_AS_BF16 : method == HS_FP16 ? HS_AS_FP16 : HS_AS_INT8;
}

static const double HS_WARMUP_DENSITY = 0.25;

/* Of the built-in ones, ending in NULL. */
extern const char *const hs_method_names[];

typedef struct {
    hs_method method;
    double density;
} hs_tensor_compressor;

typedef struct {
    hs_method method;
    double density;
    /* The vector is compressed in consecutive parts of these lengths, none of them 0. */
    const size_t *parts;
    size_t part_count;
    const hs_tensor_compressor *per_part; /* NULL, or each part's own in place of the two above */
    double warmup; /* from 0, to 1 for a density of at least HS_WARMUP_DENSITY; geometric between */
    uint32_t levels;
    int stages;
    uint64_t *selected; /* NULL, or a count to which hs_compressor_compress adds the entries that it
                           keeps */
    uint64_t seed;
    hs_device *device;
    void *scratch; /* hs_compressor_scratch_bytes on that device */

    /* For HS_PLUGIN_METHOD. */
    const hearsay_compressor *plugin;
    const double *option;
    void *on_host; /* as much again in the host's memory, or the scratch itself */
} hs_compressor;

static inline bool hs_compressor_is_sparse(const hs_compressor *c)
{
    return c->method == HS_TOPK || c->method == HS_RANDOMK || hs_method_has_threshold(c->method) ||
           (c->method == HS_PLUGIN_METHOD && c->plugin && c->plugin->sparse);
}

/* Messages and scratch are aligned to 8 bytes. Only the first hs_compressor_message_bytes of a
 * message's room travel. */
size_t hs_compressor_message_bytes(const hs_compressor *);
size_t hs_compressor_message_capacity(const hs_compressor *);
size_t hs_compressor_scratch_bytes(const hs_compressor *);

/* message = C(x − base) */
void hs_compressor_compress(const hs_compressor *, const float *x, const float *base,
                            void *message);

/* out += weight·message */
void hs_compressor_add(const hs_compressor *, float *out, float weight, void *message);

/* out = 0 where a part under top-k has an entry. */
void hs_compressor_clear_selected(const hs_compressor *, float *out, void *message);

/* Fills in the rest of a message that has arrived. Sets *damaged, on the device, to 1 unless it is
 * safe to decode. */
void hs_compressor_receive(const hs_compressor *, void *message, uint32_t *damaged);

/* The numbers of a part that begins at byte *at of the message, which is moved on to the next.
 * If the part decodes to an entry that is not finite, then one of these is not. */
hs_float_layout hs_compressor_float_layout(const hs_compressor *, size_t part, size_t *at);

/* A step towards the neighbours that feedback through this compressor can keep up with. */
double hs_compressor_safe_gain(const hs_compressor *);
