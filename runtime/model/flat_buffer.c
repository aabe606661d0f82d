#include "runtime/model/flat_buffer.h"

#include "base/memory.h"
#include "gpu/gpu.h"

/* ---- Laying out ---- */

static bool is_flat_already(const hs_flat_buffer *v, const hs_flat_tensor *inputs)
{
    const char *begin = inputs->values.data;
    uintptr_t next = (uintptr_t)begin;
    for (const hs_flat_tensor *t = inputs; t < inputs + v->tensor_count; t++) {
        if (t->is_movable || (uintptr_t)t->values.data != next ||
            t->values.type != HEARSAY_FLOAT32 || hs_array_is_strided(&t->values))
            return false;
        next += t->values.count * sizeof(float);
    }
    return (uintptr_t)begin % sizeof(float) == 0 &&
           (!v->device->copy_engine || hs_gpu_is_one_allocation(begin, v->count * sizeof(float)));
}

static hearsay_status open_layout(hs_layout **layout, const hs_flat_buffer *v,
                                  const hs_flat_tensor *inputs, bool of_copies)
{
    *layout = hs_layout_open(v->arena, v->device, v->tensor_count);
    for (size_t i = 0; *layout && i < v->tensor_count; i++)
        HS_TRY(hs_layout_set(*layout, i, of_copies ? &inputs[i].copy : &inputs[i].values));
    if (*layout)
        hs_layout_refresh(*layout);
    return HEARSAY_OK;
}

hearsay_status hs_flat_buffer_open(hs_flat_buffer *v, hs_arena *arena, hs_device *device,
                                   const hs_flat_tensor *inputs, size_t n, const char *what)
{
    *v = (hs_flat_buffer){.device = device, .arena = arena, .tensor_count = n};
    if (n == 0)
        return HEARSAY_OK;
    bool has_copies = false;
    for (const hs_flat_tensor *t = inputs; t < inputs + n; t++) {
        v->count += t->values.count;
        has_copies |= t->copy.data != NULL;
    }
    v->infos = hs_arena_allocate(arena, arena->cpu, n * sizeof *v->infos, "the table of tensors");
    for (size_t i = 0; v->infos && i < n; i++)
        v->infos[i] = (hs_tensor_info){inputs[i].name, inputs[i].values.count, inputs[i].rows};
    if (is_flat_already(v, inputs)) {
        v->flat = inputs->values.data;
    } else {
        v->flat = hs_arena_allocate(arena, device, v->count * sizeof(float), what);
        HS_TRY(open_layout(&v->tensors, v, inputs, false));
    }
    return has_copies ? open_layout(&v->copies, v, inputs, true) : HEARSAY_OK;
}

hearsay_status hs_flat_buffer_move(const hs_flat_buffer *v, size_t index, const hs_flat_tensor *t)
{
    HS_TRY(hs_layout_set(v->tensors, index, &t->values));
    return v->copies ? hs_layout_set(v->copies, index, &t->copy) : HEARSAY_OK;
}

hs_range hs_range_in_tensor(hs_range range, hs_range tensor)
{
    size_t first = hs_max(range.first, tensor.first);
    size_t end = hs_min(range.first + range.count, tensor.first + tensor.count);
    return first < end ? (hs_range){first - tensor.first, end - first} : (hs_range){0};
}

/* A matrix keeps its shape only if the range holds whole rows. */
static hs_tensor_info clip(hs_tensor_info whole, hs_range kept)
{
    size_t columns = whole.rows ? whole.count / whole.rows : 0;
    bool keeps_rows = columns > 0 && kept.first % columns == 0 && kept.count % columns == 0;
    return (hs_tensor_info){whole.name, kept.count, keeps_rows ? kept.count / columns : 0};
}

hs_flat_buffer hs_flat_buffer_slice(const hs_flat_buffer *v, hs_range range)
{
    hs_flat_buffer slice = {range.count ? v->flat + range.first : NULL,
                            range.count,
                            v->device,
                            v->arena,
                            .is_gradient = v->is_gradient,
                            .whole = v};
    slice.infos = hs_arena_allocate(v->arena, v->arena->cpu, v->tensor_count * sizeof *v->infos,
                                    "the table of tensors");
    size_t at = 0;
    for (size_t i = 0; slice.infos && i < v->tensor_count; at += v->infos[i++].count) {
        hs_range kept = hs_range_in_tensor(range, (hs_range){at, v->infos[i].count});
        slice.skipped += kept.first;
        if (kept.count > 0)
            slice.infos[slice.tensor_count++] = clip(v->infos[i], kept);
    }
    return slice;
}

/* ---- Between the tensors and a flat vector ---- */

static void gather(const hs_layout *layout, float *flat)
{
    if (layout)
        hs_layout_gather(layout, flat);
}

static hearsay_status scatter(const hs_layout *layout, const float *flat)
{
    return layout ? hs_layout_scatter(layout, flat) : HEARSAY_OK;
}

static void follow_moves(const hs_flat_buffer *v)
{
    if (v->tensors)
        hs_layout_refresh(v->tensors);
    if (v->copies)
        hs_layout_refresh(v->copies);
}

/* A new table is uploaded first, since the upload would otherwise wait for the program's stream. */
static void wait_for_program(const hs_flat_buffer *v)
{
    follow_moves(v);
    if (v->device->copy_engine)
        v->device->copy_engine->wait_stream(v->device, v->arena->cuda_stream);
}

/* Tensors that are used in place are not copied, so they get no span on the timeline. */
static hs_timeline *timeline_of(const hs_flat_buffer *v)
{
    return v->tensors || v->copies ? v->arena->timeline : NULL;
}

void hs_flat_buffer_flatten(const hs_flat_buffer *v)
{
    hs_timeline_begin(timeline_of(v), HS_PROGRAM_TRACK, "flatten");
    wait_for_program(v);
    gather(v->tensors, v->flat);
    hs_timeline_end(timeline_of(v), HS_PROGRAM_TRACK);
}

void hs_flat_buffer_flatten_part(const hs_flat_buffer *v, size_t index, hs_range range)
{
    if (v->tensors && range.count > 0)
        hs_layout_gather_part(v->tensors, index, range, v->flat);
}

void hs_flat_buffer_unflatten_part(const hs_flat_buffer *v, size_t index, hs_range range)
{
    if (v->tensors && range.count > 0)
        hs_layout_scatter_part(v->tensors, index, range, v->flat);
}

/* Gradients that were flattened one by one may have moved since the buffer was last flattened. */
hearsay_status hs_flat_buffer_unflatten(const hs_flat_buffer *v)
{
    hs_timeline_begin(timeline_of(v), HS_PROGRAM_TRACK, "unflatten");
    follow_moves(v);
    HS_TRY(scatter(v->tensors, v->flat));
    HS_TRY(scatter(v->copies, v->flat));
    hs_timeline_end(timeline_of(v), HS_PROGRAM_TRACK);
    return hs_flat_buffer_release(v);
}

hearsay_status hs_flat_buffer_release(const hs_flat_buffer *v)
{
    return v->device->copy_engine
               ? v->device->copy_engine->signal_stream(v->device, v->arena->cuda_stream)
               : HEARSAY_OK;
}

/* The 16-bit copies are saved too, since the program may round them differently from Hearsay. */
hearsay_status hs_flat_buffer_save(const hs_flat_buffer *v, float **saved)
{
    size_t bytes = v->count * sizeof(float);
    *saved = v->device->allocate(v->device, v->copies ? 2 * bytes : bytes,
                                 "this rank's own model, during an evaluation");
    if (!*saved)
        return HEARSAY_ERROR_SYSTEM;
    wait_for_program(v);
    gather(v->tensors, *saved);
    gather(v->copies, *saved + v->count);
    return v->tensors ? HEARSAY_OK : v->device->copy(v->device, *saved, v->flat, bytes);
}

hearsay_status hs_flat_buffer_restore(const hs_flat_buffer *v, float **saved)
{
    if (!*saved)
        return HEARSAY_OK;
    hs_device *device = v->device;
    device->wait(device); /* the upload of a mean that failed may still be in flight */
    wait_for_program(v);
    if (!v->tensors)
        device->copy(device, v->flat, *saved, v->count * sizeof(float));
    scatter(v->tensors, *saved);
    scatter(v->copies, *saved + v->count);
    device->release(device, *saved);
    *saved = NULL;
    return device->wait(device);
}
