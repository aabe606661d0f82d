#include "runtime/rounds/round_ops.h"

#include "cpu/cpu.h"

#include <math.h>

static hs_round_view *view_of(const hearsay_round *round)
{
    return (hs_round_view *)round;
}

/* A merge that only sets x to a vector need not load x. Returns whether this mix was such a one. */
static bool overwrites_x(const hs_round_view *v, const hearsay_mix *m)
{
    const hearsay_round *round = &v->round;
    if (!v->exceeds_cache || m->out != round->x || m->q == round->x || m->p || m->r || m->b != 1)
        return false;
    hs_piece x = v->scattered ? hs_piece_locate(v->scattered, v->span->range, NULL)
                              : (hs_piece){.entries = round->x};
    if (!x.is_copy)
        hs_cpu_copy_past_cache(x.entries, m->q, round->count);
    return !x.is_copy;
}

static void mix(const hearsay_round *round, const hearsay_mix *mixes, int n)
{
    const hs_round_view *v = view_of(round);
    for (int i = 0; i < n; i++)
        if (!hs_round_view_require(
                v, mixes[i].out && (mixes[i].q || hs_round_mix_is_zero(&mixes[i])),
                "gave a mix whose out or q is NULL, as is state that it has not declared, and "
                "x in a background `merge`"))
            return;
    if (n == 1 && overwrites_x(v, mixes))
        return;
    for (int first = 0, end; first < n; first = end) {
        for (end = first; end < n && end - first < HS_MAX_MIXES && mixes[end].q;)
            end++;
        if (end > first && v->scattered)
            hs_pieces_mix(v->scattered, v->span ? v->span->range : (hs_range){0, round->count},
                          mixes + first, end - first);
        else if (end > first)
            v->device->mix(v->device, mixes + first, end - first, round->count);
        else
            v->device->clear(v->device, mixes[end++].out, round->count * sizeof(float));
    }
}

/* ---- Wv − v, as Σ w_ij (v_j − v) + (the row's sum − 1)·v ----
 * Summing differences keeps equal models equal, though the weights are rounded.
 */

static void add_vectors(hs_round_view *v, float *out, float weight)
{
    const hs_links *l = v->links;
    float *sum = v->received[0];
    hearsay_mix mixes[HS_MAX_MIXES + 1];
    int n = 0;
    for (int j = 0; !v->is_summed && j < l->degree; j++) {
        mixes[n++] =
            (hearsay_mix){sum, 1, j > 0 ? sum : NULL, l->weights[j], v->received[j], v->own};
        if (n == HS_MAX_MIXES) {
            mix(&v->round, mixes, n);
            n = 0;
        }
    }
    if (!v->is_summed && l->row_sum != 1)
        mixes[n++] = (hearsay_mix){sum, 1, sum, (float)(l->row_sum - 1), v->own, NULL};
    mixes[n++] = (hearsay_mix){out, 1, out, weight, sum, NULL};
    mix(&v->round, mixes, n);
    v->is_summed = true;
}

/* Both terms of a difference are rounded, so what one rank gives, another gets. */
static void add_blocks(const hs_round_view *v, float *out, float weight)
{
    const hs_links *l = v->links;
    hs_device *device = v->device;
    for (int j = 0; j < l->degree; j++)
        device->decode(device,
                       (hs_decoding){v->quantization, out, out, weight * l->weights[j],
                                     v->received[j], v->message},
                       v->round.count);
    if (l->row_sum != 1)
        device->decode(
            device,
            (hs_decoding){v->quantization, out, out, weight * (float)(l->row_sum - 1), v->message},
            v->round.count);
}

static void add_messages(const hs_round_view *v, float *out, float weight)
{
    const hs_links *l = v->links;
    float own = (float)(l->row_sum - 1);
    for (int j = 0; j < l->degree; j++) {
        hs_compressor_add(v->compressor, out, weight * l->weights[j], v->received[j]);
        own -= l->weights[j];
    }
    hs_compressor_add(v->compressor, out, weight * own, v->message);
}

/* Messages of the same entries are subtracted value by value, before they are decoded. */
static void add_masked(hs_round_view *v, float *out, float weight)
{
    for (int j = 0; j < v->links->degree; j++) {
        for (size_t part = 0, at = 0; !v->is_summed && part < v->compressor->part_count; part++) {
            hs_float_layout values = hs_compressor_float_layout(v->compressor, part, &at);
            float *theirs = (float *)((char *)v->received[j] + values.at);
            const float *own = (const float *)((char *)v->message + values.at);
            v->device->mix(v->device, &(hearsay_mix){theirs, .b = 1, .q = theirs, .r = own}, 1,
                           values.bytes / sizeof(float));
        }
        hs_compressor_add(v->compressor, out, weight * v->links->weights[j], v->received[j]);
    }
    v->is_summed = true;
}

static void add_neighbours(const hearsay_round *round, float *out, float weight)
{
    hs_round_view *v = view_of(round);
    if (!hs_round_view_require(
            v, v->links && out,
            "called add_neighbours on NULL, or outside a `merge` with neighbours") ||
        v->links->degree == 0)
        return;
    if (v->is_masked)
        add_masked(v, out, weight);
    else if (v->compressor)
        add_messages(v, out, weight);
    else if (v->message)
        add_blocks(v, out, weight);
    else
        add_vectors(v, out, weight);
}

/* ---- This rank's compressed message ---- */

static void compress(const hearsay_round *round, const float *vector, const float *base)
{
    hs_round_view *v = view_of(round);
    v->has_message = hs_round_view_require(
        v, v->compressor && !v->links && !v->span && vector && (base || v->is_masked),
        "called compress on NULL, or outside the `send` of a compressed exchange");
    if (v->has_message)
        hs_compressor_compress(
            v->compressor,
            hs_pieces_difference(v->scattered, (hs_range){0, round->count}, vector, base),
            v->message);
}

static void add_compressed(const hearsay_round *round, float *out, float weight)
{
    const hs_round_view *v = view_of(round);
    if (hs_round_view_require(v, v->compressor && v->has_message && out,
                              v->span
                                  ? "called add_compressed in the `merge` of a gathered exchange"
                                  : "called add_compressed on NULL, or before compress"))
        hs_compressor_add(v->compressor, out, weight, v->message);
}

static void clear_compressed(const hearsay_round *round, float *out)
{
    const hs_round_view *v = view_of(round);
    if (hs_round_view_require(v, v->compressor && v->has_message && out,
                              v->span
                                  ? "called clear_compressed in the `merge` of a gathered exchange"
                                  : "called clear_compressed on NULL, or before compress"))
        hs_compressor_clear_selected(v->compressor, out, v->message);
}

/* ---- A gathered exchange ---- */

static bool is_state(const hearsay_round *round, const float *vector)
{
    bool is_found = false;
    for (int i = 0; vector && i < HEARSAY_MAX_STATE; i++)
        is_found |= vector == round->state[i];
    return is_found;
}

/* Only the first operand of a difference can be scattered, and v − x is −(x − v) to the bit. */
static void compress_with_feedback(const hearsay_round *round, float *e, float decay,
                                   const float *vector, const float *base)
{
    hs_round_view *v = view_of(round);
    v->has_message =
        hs_round_view_require(v, v->is_gathered && !v->span && is_state(round, e) && vector && base,
                              "called compress_with_feedback on NULL, with an e that is not its "
                              "state, or outside the `send` of a gathered exchange");
    if (!v->has_message)
        return;
    bool swaps = base == round->x;
    v->fed = (hs_feedback_call){e, decay, vector, base};
    hs_compressor_compress_with_feedback(
        v->compressor,
        hs_pieces_difference(v->scattered, (hs_range){0, round->count}, swaps ? base : vector,
                             swaps ? vector : base),
        (hs_feedback){e, decay, swaps ? -1 : 1}, v->message);
}

/* After a decay of nearly 0 the old e is lost in the rounding, and the next round needs none. */
void hs_round_view_take_back(hs_round_view *v, hs_feedback_call fed)
{
    float growth = fabsf(fed.decay) > 0x1p-20F ? 1 / fed.decay : 1;
    hs_compressor_add(v->compressor, fed.e, 1, v->message);
    mix(&v->round, &(hearsay_mix){fed.e, growth, fed.e, -growth, fed.v, fed.base}, 1);
}

static void add_gathered(const hearsay_round *round, float *out, float weight)
{
    const hs_round_view *v = view_of(round);
    if (hs_round_view_require(
            v, v->span && out,
            "called add_gathered on NULL, or outside the `merge` of a gathered exchange"))
        hs_compressor_add_means(v->span, out, weight, v->gathered);
}

/* ---- The view ---- */

static float *edge(const hearsay_round *round, int index)
{
    const hs_round_view *v = view_of(round);
    bool exists = hs_round_view_require(v, index >= 0 && index < round->edge_count,
                                        "asked for an edge whose index is not below edge_count");
    return exists ? v->edges + (size_t)index * v->edge_stride : NULL;
}

hs_round_view hs_round_view_on(hs_device *device, const char **misuse)
{
    return (hs_round_view){{.mix = mix,
                            .add_neighbours = add_neighbours,
                            .compress = compress,
                            .add_compressed = add_compressed,
                            .clear_compressed = clear_compressed,
                            .edge = edge,
                            .compress_with_feedback = compress_with_feedback,
                            .add_gathered = add_gathered},
                           device,
                           misuse};
}
