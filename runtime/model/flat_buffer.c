#include "runtime/model/flat_buffer.h"

#include "base/floats.h"
#include "base/memory.h"
#include "gpu/gpu.h"

#include <stdlib.h>

/* ---- Laying out ---- */

static bool is_on_gpu(const hs_arena *arena, const void *memory)
{
    return arena->gpu && memory && hs_gpu_of(memory) >= 0;
}

static bool continues(hs_segment s, hs_segment next)
{
    if (!s.data || !next.data)
        return s.data == next.data;
    return s.first + s.count == next.first && s.type == next.type &&
           (char *)s.data + s.count * hs_width(s.type) == next.data;
}

static void append(hs_segment *table, size_t *length, hs_segment s)
{
    if (*length > 0 && continues(table[*length - 1], s))
        table[*length - 1].count += s.count;
    else
        table[(*length)++] = s;
}

static bool is_flat_already(const hs_flat_buffer *v, const hs_layout *layout)
{
    const hs_segment *s = layout->table;
    return layout->length == 1 && s->data && s->type == HEARSAY_FLOAT32 &&
           (uintptr_t)s->data % sizeof(float) == 0 &&
           (!v->device->copy_engine || hs_gpu_is_one_allocation(s->data, s->count * sizeof(float)));
}

static hs_segment *copy_table(hs_arena *arena, hs_device *device, const hs_segment *table,
                              size_t length)
{
    size_t bytes = length * sizeof *table;
    hs_segment *kept = hs_arena_allocate(arena, device, bytes, "the table of tensors");
    if (kept)
        device->copy(device, kept, table, bytes);
    return kept;
}

/* Lists the segments of the tensors' data, or of their 16-bit copies. `scratch` has room for 2n
 * segments. */
static hs_layout plan_layout(const hs_flat_buffer *v, const hs_flat_tensor *inputs, size_t n,
                             bool copies, hs_segment *scratch)
{
    hs_layout layout = {.table = scratch, .host = scratch + n};
    size_t first = 0;
    for (const hs_flat_tensor *t = inputs; t < inputs + n; first += t++->count) {
        hs_segment s = {copies ? t->copy : t->data, first, t->count,
                        copies ? t->copy_type : t->type};
        if (s.data && v->device->copy_engine && !is_on_gpu(v->arena, s.data)) {
            append(layout.host, &layout.host_length, s);
            s.data = NULL;
        }
        append(layout.table, &layout.length, s);
    }
    return layout;
}

static hearsay_status store_layout(const hs_flat_buffer *v, hs_layout planned, hs_layout *layout)
{
    if (planned.length > 1 || planned.table->data) {
        layout->table = copy_table(v->arena, v->device, planned.table, planned.length);
        layout->length = planned.length;
    }
    if (planned.host_length == 0)
        return HEARSAY_OK;
    layout->host = copy_table(v->arena, v->arena->cpu, planned.host, planned.host_length);
    layout->host_length = planned.host_length;
    return v->arena->exhausted ? HEARSAY_OK : hs_arena_pin_bounce_buffer(v->arena);
}

hearsay_status hs_flat_buffer_open(hs_flat_buffer *v, hs_arena *arena, const hs_flat_tensor *inputs,
                                   size_t n, const char *what)
{
    *v = (hs_flat_buffer){.device = arena->cpu, .arena = arena, .tensor_count = n};
    for (const hs_flat_tensor *t = inputs; t < inputs + n; t++) {
        v->count += t->count;
        if (is_on_gpu(arena, t->data) || is_on_gpu(arena, t->copy))
            v->device = arena->gpu;
    }
    if (n == 0)
        return HEARSAY_OK;
    v->infos = hs_arena_allocate(arena, arena->cpu, n * sizeof *v->infos, "the table of tensors");
    for (size_t i = 0; v->infos && i < n; i++)
        v->infos[i] = (hs_tensor_info){inputs[i].name, inputs[i].count, inputs[i].rows};
    hs_segment *scratch;
    HS_TRY(HS_ALLOCATE(scratch, 2 * n, "the table of tensors"));
    hearsay_status status = HEARSAY_OK;
    hs_layout tensors = plan_layout(v, inputs, n, false, scratch);
    if (is_flat_already(v, &tensors)) {
        v->flat = tensors.table->data;
    } else {
        v->flat = hs_arena_allocate(arena, v->device, v->count * sizeof(float), what);
        status = store_layout(v, tensors, &v->tensors);
    }
    if (status == HEARSAY_OK)
        status = store_layout(v, plan_layout(v, inputs, n, true, scratch), &v->copies);
    free(scratch);
    return status;
}

static bool is_empty(const hs_layout *layout)
{
    return layout->length + layout->host_length == 0;
}

hearsay_status hs_flat_buffer_make_gradients(hs_flat_buffer *v, const hs_flat_tensor *inputs)
{
    size_t n = v->tensor_count;
    v->is_gradient = true;
    if (is_empty(&v->tensors))
        return HEARSAY_OK;
    hs_segment *each;
    HS_TRY(HS_ALLOCATE(each, n, "the table of tensors"));
    for (size_t i = 0; i < n; i++)
        each[i] = (hs_segment){inputs[i].data, 0, inputs[i].count, inputs[i].type};
    v->per_tensor.table = copy_table(v->arena, v->device, each, n);
    if (v->tensors.host_length > 0)
        v->per_tensor.host = copy_table(v->arena, v->arena->cpu, each, n);
    free(each);
    return HEARSAY_OK;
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

/* The part of a host segment that starts `done` entries in and fits the bounce buffer, as a
 * one-segment table. */
static hs_segment bounce_segment(const hs_segment *s, size_t done)
{
    return (hs_segment){(char *)s->data + done * hs_width(s->type), 0,
                        hs_min(HS_BOUNCE_ENTRIES, s->count - done), s->type};
}

static void gather_host(const hs_flat_buffer *v, const hs_segment *host, float *flat)
{
    hs_device *cpu = v->arena->cpu;
    for (size_t done = 0; done < host->count; done += HS_BOUNCE_ENTRIES) {
        hs_segment s = bounce_segment(host, done);
        cpu->flatten(cpu, v->arena->bounce, s.count, &s, 1);
        v->device->copy(v->device, flat + host->first + done, v->arena->bounce,
                        s.count * sizeof(float));
    }
}

static void gather(const hs_flat_buffer *v, const hs_layout *layout, float *flat)
{
    hs_device *device = v->device;
    if (layout->table)
        device->flatten(device, flat, v->count, layout->table, layout->length);
    if (layout->host_length > 0)
        device->wait(device); /* the program's stream may still be writing the host tensors */
    for (size_t i = 0; i < layout->host_length; i++)
        gather_host(v, &layout->host[i], flat);
}

static hearsay_status scatter(const hs_flat_buffer *v, const hs_layout *layout, const float *flat)
{
    hs_device *device = v->device, *cpu = v->arena->cpu;
    if (layout->table)
        device->unflatten(device, flat, v->count, layout->table, layout->length);
    for (size_t i = 0; i < layout->host_length; i++) {
        for (size_t done = 0; done < layout->host[i].count; done += HS_BOUNCE_ENTRIES) {
            hs_segment s = bounce_segment(&layout->host[i], done);
            HS_TRY(device->copy(device, v->arena->bounce, flat + layout->host[i].first + done,
                                s.count * sizeof(float)));
            cpu->unflatten(cpu, v->arena->bounce, s.count, &s, 1);
        }
    }
    return HEARSAY_OK;
}

static void wait_for_program(const hs_flat_buffer *v)
{
    if (v->device->copy_engine)
        v->device->copy_engine->wait_stream(v->device, v->arena->cuda_stream);
}

/* Tensors that are used in place are not copied, so they get no span on the timeline. */
static hs_timeline *timeline_of(const hs_flat_buffer *v)
{
    return is_empty(&v->tensors) && is_empty(&v->copies) ? NULL : v->arena->timeline;
}

void hs_flat_buffer_flatten(const hs_flat_buffer *v)
{
    hs_timeline_begin(timeline_of(v), HS_PROGRAM_TRACK, "flatten");
    wait_for_program(v);
    gather(v, &v->tensors, v->flat);
    hs_timeline_end(timeline_of(v), HS_PROGRAM_TRACK);
}

void hs_flat_buffer_flatten_tensor(const hs_flat_buffer *v, size_t index, size_t first)
{
    const hs_layout *per_tensor = &v->per_tensor;
    if (per_tensor->host && !is_on_gpu(v->arena, per_tensor->host[index].data))
        gather_host(v, &per_tensor->host[index], v->flat + first);
    else if (per_tensor->table)
        v->device->flatten(v->device, v->flat + first, v->infos[index].count,
                           &per_tensor->table[index], 1);
}

hearsay_status hs_flat_buffer_unflatten(const hs_flat_buffer *v)
{
    hs_timeline_begin(timeline_of(v), HS_PROGRAM_TRACK, "unflatten");
    HS_TRY(scatter(v, &v->tensors, v->flat));
    HS_TRY(scatter(v, &v->copies, v->flat));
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
    *saved = v->device->allocate(v->device, is_empty(&v->copies) ? bytes : 2 * bytes,
                                 "this rank's own model, during an evaluation");
    if (!*saved)
        return HEARSAY_ERROR_SYSTEM;
    wait_for_program(v);
    gather(v, &v->tensors, *saved);
    gather(v, &v->copies, *saved + v->count);
    return is_empty(&v->tensors) ? v->device->copy(v->device, *saved, v->flat, bytes) : HEARSAY_OK;
}

hearsay_status hs_flat_buffer_restore(const hs_flat_buffer *v, float **saved)
{
    if (!*saved)
        return HEARSAY_OK;
    hs_device *device = v->device;
    device->wait(device); /* the upload of a mean that failed may still be in flight */
    wait_for_program(v);
    if (is_empty(&v->tensors))
        device->copy(device, v->flat, *saved, v->count * sizeof(float));
    scatter(v, &v->tensors, *saved);
    scatter(v, &v->copies, *saved + v->count);
    device->release(device, *saved);
    *saved = NULL;
    return device->wait(device);
}
