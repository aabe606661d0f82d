/* A message's buffer holds the sent bytes of every part, followed by the local bytes of every part,
 * which are not sent. Each piece is padded to 8 bytes. */
#include "algorithms/compressors/builtin.h"
#include "base/memory.h"

#include <math.h>

/* An iterator over the parts. `c` is the compressor with the current part's method and density. */
typedef struct {
    const hs_compressor *whole;
    hs_compressor c;
    const hs_method_table *method;
    size_t index, first, count;
    size_t sent_at, local_at, sent_bytes, local_bytes;
} cursor;

static bool load_part(cursor *w)
{
    const hs_compressor *whole = w->whole;
    if (w->index == whole->part_count)
        return false;
    hs_tensor_compressor t = whole->per_part
                                 ? whole->per_part[w->index]
                                 : (hs_tensor_compressor){whole->method, whole->density};
    if (whole->warmup > 0 && t.density < HS_WARMUP_DENSITY)
        t.density *= pow(HS_WARMUP_DENSITY / t.density, whole->warmup);
    w->c.method = t.method;
    w->c.density = t.density;
    w->method = &hs_methods[t.method];
    w->count = whole->parts[w->index];
    w->sent_bytes = hs_round_up(w->method->bytes(&w->c, w->count), 8);
    w->local_bytes =
        w->method->local_bytes ? hs_round_up(w->method->local_bytes(&w->c, w->count), 8) : 0;
    return true;
}

static void next_part(cursor *w)
{
    w->index++;
    w->first += w->count;
    w->sent_at += w->sent_bytes;
    w->local_at += w->local_bytes;
}

#define FOR_PARTS(w, compressor, local_from)                                                       \
    for (cursor w = {compressor, *(compressor), .local_at = (local_from)}; load_part(&(w));        \
         next_part(&(w)))

static hs_message_part part_of(const cursor *w, char *message)
{
    return (hs_message_part){w->count, message + w->sent_at, message + w->local_at, w->index};
}

/* ---- Sizes ---- */

size_t hs_compressor_message_bytes(const hs_compressor *c)
{
    size_t bytes = 0;
    FOR_PARTS (w, c, 0)
        bytes += w.sent_bytes;
    return bytes;
}

size_t hs_compressor_message_capacity(const hs_compressor *c)
{
    size_t bytes = 0;
    FOR_PARTS (w, c, 0)
        bytes += w.sent_bytes + w.local_bytes;
    return bytes;
}

size_t hs_compressor_scratch_bytes(const hs_compressor *c)
{
    size_t bytes = 0;
    FOR_PARTS (w, c, 0)
        bytes = hs_max(bytes, w.method->scratch ? w.method->scratch(&w.c, w.count) : 0);
    return bytes;
}

/* ---- Work ---- */

void hs_compressor_compress(const hs_compressor *c, hs_difference whole, void *message)
{
    FOR_PARTS (w, c, hs_compressor_message_bytes(c)) {
        hs_difference v = hs_difference_part(whole, w.first, w.count);
        size_t selected = hs_compressor_is_sparse(&w.c) ? hs_compressor_k(&w.c, w.count) : w.count;
        w.method->compress(&w.c, v, part_of(&w, message));
        if (w.method->prune)
            selected = w.method->prune(&w.c, v, part_of(&w, message));
        if (c->selected)
            *c->selected += selected;
    }
}

void hs_compressor_add(const hs_compressor *c, float *out, float weight, void *message)
{
    FOR_PARTS (w, c, hs_compressor_message_bytes(c))
        w.method->add(&w.c, out + w.first, weight, part_of(&w, message));
}

void hs_compressor_clear_selected(const hs_compressor *c, float *out, void *message)
{
    FOR_PARTS (w, c, hs_compressor_message_bytes(c))
        if (w.method->clear)
            w.method->clear(&w.c, out + w.first, part_of(&w, message));
}

void hs_compressor_receive(const hs_compressor *c, void *message, uint32_t *damaged)
{
    FOR_PARTS (w, c, hs_compressor_message_bytes(c))
        if (w.method->receive)
            w.method->receive(&w.c, part_of(&w, message), damaged);
}

hs_float_layout hs_compressor_float_layout(const hs_compressor *c, size_t i, size_t *at)
{
    cursor w = {c, *c, .index = i};
    if (!load_part(&w))
        return (hs_float_layout){0};
    hs_float_layout layout = w.method->floats(&w.c, w.count);
    layout.at += *at;
    *at += w.sent_bytes;
    return layout;
}

/* Under top-k an entry waits about 1/density rounds to be sent, and is pushed the same way all that
 * time. Ranks agree fastest at a gain of about twice the density, and overshoot from four times.
 * Random-k needs a lower gain, since it does not pick an entry sooner for overshooting. */
double hs_compressor_safe_gain(const hs_compressor *c)
{
    if (c->method == HS_RANDOMK)
        return c->density / 2;
    if (hs_method_is_quantized(c->method) || c->method == HS_UNCOMPRESSED)
        return 1;
    return hs_compressor_is_sparse(c) ? fmin(2 * c->density, 0.5)
           : c->method == HS_QSGD     ? 0.05
                                      : 0.2;
}
