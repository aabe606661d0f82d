#include "runtime/model/nonfinite.h"

#include "base/memory.h"
#include "cpu/cpu.h"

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

/* In a vector that was computed from the tensors, an Inf may have become a NaN. So the message
 * tells the two apart only if `source` is the flat buffer itself. */
hearsay_status hs_nonfinite_fail(const hs_flat_buffer *v, const float *source)
{
    float chunk[4096];
    for (size_t first = 0; first < v->count; first += HS_COUNT(chunk)) {
        size_t count = hs_min(HS_COUNT(chunk), v->count - first);
        HS_TRY(v->device->copy(v->device, chunk, source + first, count * sizeof(float)));
        size_t index = find(chunk, count, HEARSAY_FLOAT32);
        if (index < count)
            return name_entry(v, first + index,
                              source == v->flat ? kind_of(chunk[index]) : "a NaN or an Inf");
    }
    return hs_fail(HEARSAY_ERROR_POISON,
                   "its tensors are finite, but overflow in what compression.method makes of them");
}
