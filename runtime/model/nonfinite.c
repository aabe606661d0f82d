#include "runtime/model/nonfinite.h"

#include "base/memory.h"
#include "cpu/cpu.h"
#include "runtime/model/pieces.h"

bool hs_nonfinite_none_in(hs_float_layout layout, const void *chunk, size_t first, size_t bytes)
{
    size_t from = hs_max(layout.at, first), end = hs_min(layout.at + layout.bytes, first + bytes);
    if (layout.stride == 0)
        return from >= end || hs_cpu_is_finite((const char *)chunk + (from - first), end - from,
                                               layout.type, NULL);
    bool finite = true;
    for (size_t at = layout.at + hs_round_up(from - layout.at, layout.stride); at < end;
         at += layout.stride) {
        float number;
        memcpy(&number, (const char *)chunk + (at - first), sizeof number);
        finite &= hs_is_finite(number);
    }
    return finite;
}

static float entry_of(const void *data, size_t index, hearsay_type type)
{
    float wide = 0;
    uint16_t half = 0;
    memcpy(type == HEARSAY_FLOAT32 ? (void *)&wide : &half,
           (const char *)data + index * hs_width(type), hs_width(type));
    return type == HEARSAY_FLOAT32 ? wide : hs_widen(half, type);
}

static size_t find(const void *data, size_t count, hearsay_type type)
{
    size_t index = 0;
    while (index < count && hs_is_finite(entry_of(data, index, type)))
        index++;
    return index;
}

static const char *kind_of(float value)
{
    return hs_magnitude(value) > 0x7f800000U ? "a NaN" : "an Inf";
}

hearsay_status hs_nonfinite_fail_in(const char *tensor, const void *data, size_t count,
                                    hearsay_type type)
{
    size_t index = find(data, count, type);
    return hs_fail(HEARSAY_ERROR_POISON, "tensor '%s' has %s at index %zu", tensor,
                   kind_of(entry_of(data, index, type)), index);
}

static hearsay_status name_entry(const hs_flat_buffer *v, size_t index, const char *kind)
{
    const hs_tensor_info *info = v->infos;
    while (index >= info->count)
        index -= info++->count;
    index += info == v->infos ? v->skipped : 0;
    return hs_fail(HEARSAY_ERROR_POISON, "tensor '%s' has %s at index %zu%s", info->name, kind,
                   index,
                   v->is_gradient ? " of its gradient. If loss scaling makes these on purpose, "
                                    "call hearsay_set_loss_scale or set "
                                    "faults.loss_scaling = yes"
                                  : "");
}

/* The status stays HEARSAY_OK until an entry is named. In a vector that was computed from the
 * tensors an Inf may have become a NaN, so the message tells the two apart only for the tensors. */
typedef struct {
    const hs_flat_buffer *buffer;
    bool is_of_tensors;
    hearsay_status status;
} search;

static void search_on_host(search *s, const float *entries, hs_range range)
{
    size_t index = s->status == HEARSAY_OK ? find(entries, range.count, HEARSAY_FLOAT32) : SIZE_MAX;
    if (index < range.count)
        s->status = name_entry(s->buffer, range.first + index,
                               s->is_of_tensors ? kind_of(entries[index]) : "a NaN or an Inf");
}

static void search_piece(void *context, hs_piece piece)
{
    search *s = context;
    hs_device *device = s->buffer->device;
    float part[4096];
    for (size_t at = 0; s->status == HEARSAY_OK && at < piece.range.count; at += HS_COUNT(part)) {
        size_t count = hs_min(HS_COUNT(part), piece.range.count - at);
        s->status = device->copy(device, part, piece.entries + at, count * sizeof(float));
        search_on_host(s, part, (hs_range){piece.range.first + at, count});
    }
}

static hearsay_status conclude(const search *s)
{
    if (s->status < 0)
        return s->status;
    return hs_fail(HEARSAY_ERROR_POISON,
                   "its tensors are finite, but overflow in what compression.method makes of them");
}

hearsay_status hs_nonfinite_fail_in_pieces(const hs_flat_buffer *v, size_t from, const float *made,
                                           hs_range range)
{
    search s = {v, true};
    hs_pieces_visit(v, (hs_range){from, v->count - from}, false, search_piece, &s);
    if (made)
        search_on_host(&s, made, range);
    return conclude(&s);
}

hearsay_status hs_nonfinite_fail(const hs_flat_buffer *v, const float *source)
{
    if (!source)
        return hs_nonfinite_fail_in_pieces(v, 0, NULL, (hs_range){0});
    search s = {v, source == v->flat};
    search_piece(&s, (hs_piece){{0, v->count}, (float *)source});
    return conclude(&s);
}
