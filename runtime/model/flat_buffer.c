#include "runtime/model/flat_buffer.h"

#include "base/error.h"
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

static hs_segment *keep(hs_arena *arena, hs_device *device, const hs_segment *table, size_t length)
{
    size_t bytes = length * sizeof *table;
    hs_segment *kept = hs_arena_allocate(arena, device, bytes, "the table of tensors");
    if (kept)
        device->copy(device, kept, table, bytes);
    return kept;
}

/* Lists the members' data or their copies. `room` has space for two segments for each. */
static hs_layout draft(const hs_flat_buffer *v, const hs_flat_tensor *members, size_t n,
                       bool copies, hs_segment *room)
{
    hs_layout layout = {.table = room, .far = room + n};
    size_t first = 0;
    for (const hs_flat_tensor *m = members; m < members + n; first += m++->count) {
        hs_segment s = {copies ? m->copy : m->data, first, m->count,
                        copies ? m->copy_type : m->type};
        if (s.data && v->device->copy_engine && !is_on_gpu(v->arena, s.data)) {
            append(layout.far, &layout.far_length, s);
            s.data = NULL;
        }
        append(layout.table, &layout.length, s);
    }
    return layout;
}

static hearsay_status settle(const hs_flat_buffer *v, hs_layout drafted, hs_layout *layout)
{
    if (drafted.length > 1 || drafted.table->data) {
        layout->table = keep(v->arena, v->device, drafted.table, drafted.length);
        layout->length = drafted.length;
    }
    if (drafted.far_length == 0)
        return HEARSAY_OK;
    layout->far = keep(v->arena, v->arena->cpu, drafted.far, drafted.far_length);
    layout->far_length = drafted.far_length;
    return v->arena->exhausted ? HEARSAY_OK : hs_arena_pin_bounce_buffer(v->arena);
}

hearsay_status hs_flat_buffer_open(hs_flat_buffer *v, hs_arena *arena,
                                   const hs_flat_tensor *members, size_t n, const char *what)
{
    *v = (hs_flat_buffer){.device = arena->cpu, .arena = arena, .tensor_count = n};
    for (const hs_flat_tensor *m = members; m < members + n; m++) {
        v->count += m->count;
        if (is_on_gpu(arena, m->data) || is_on_gpu(arena, m->copy))
            v->device = arena->gpu;
    }
    if (n == 0)
        return HEARSAY_OK;
    v->infos = hs_arena_allocate(arena, arena->cpu, n * sizeof *v->infos, "the table of tensors");
    for (size_t i = 0; v->infos && i < n; i++)
        v->infos[i] = (hs_tensor_info){members[i].name, members[i].count, members[i].rows};
    hs_segment *room = hs_allocate(2 * n, sizeof *room, "the table of tensors");
    if (!room)
        return HEARSAY_ERROR_SYSTEM;
    hearsay_status status = HEARSAY_OK;
    hs_layout tensors = draft(v, members, n, false, room);
    if (is_flat_already(v, &tensors)) {
        v->flat = tensors.table->data;
    } else {
        v->flat = hs_arena_allocate(arena, v->device, v->count * sizeof(float), what);
        status = settle(v, tensors, &v->tensors);
    }
    if (status == HEARSAY_OK)
        status = settle(v, draft(v, members, n, true, room), &v->copies);
    free(room);
    return status;
}

static bool is_empty(const hs_layout *layout)
{
    return layout->length + layout->far_length == 0;
}

hearsay_status hs_flat_buffer_make_gradients(hs_flat_buffer *v, const hs_flat_tensor *members)
{
    size_t n = v->tensor_count;
    v->is_gradient = true;
    if (is_empty(&v->tensors))
        return HEARSAY_OK;
    hs_segment *each = hs_allocate(n, sizeof *each, "the table of tensors");
    if (!each)
        return HEARSAY_ERROR_SYSTEM;
    for (size_t i = 0; i < n; i++)
        each[i] = (hs_segment){members[i].data, 0, members[i].count, members[i].type};
    v->singly.table = keep(v->arena, v->device, each, n);
    if (v->tensors.far_length > 0)
        v->singly.far = keep(v->arena, v->arena->cpu, each, n);
    free(each);
    return HEARSAY_OK;
}

/* A matrix that is cut between two rows stays one. */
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
        size_t first = hs_max(at, range.first);
        size_t end = hs_min(at + v->infos[i].count, range.first + range.count);
        if (first >= end)
            continue;
        slice.skipped += first - at;
        slice.infos[slice.tensor_count++] = clip(v->infos[i], (hs_range){first - at, end - first});
    }
    return slice;
}

/* ---- Between the tensors and a flat vector ---- */

/* The part of a far segment that starts `done` entries in, as a table for the store's chunk. */
static hs_segment chunk_of(const hs_segment *s, size_t done)
{
    return (hs_segment){(char *)s->data + done * hs_width(s->type), 0,
                        hs_min(HS_BOUNCE_ENTRIES, s->count - done), s->type};
}

static void gather_far(const hs_flat_buffer *v, const hs_segment *far, float *flat)
{
    hs_device *cpu = v->arena->cpu;
    for (size_t done = 0; done < far->count; done += HS_BOUNCE_ENTRIES) {
        hs_segment s = chunk_of(far, done);
        cpu->flatten(cpu, v->arena->chunk, s.count, &s, 1);
        v->device->copy(v->device, flat + far->first + done, v->arena->chunk,
                        s.count * sizeof(float));
    }
}

static void gather(const hs_flat_buffer *v, const hs_layout *layout, float *flat)
{
    hs_device *device = v->device;
    if (layout->table)
        device->flatten(device, flat, v->count, layout->table, layout->length);
    if (layout->far_length > 0)
        device->wait(device); /* the program's stream may still be filling them */
    for (size_t i = 0; i < layout->far_length; i++)
        gather_far(v, &layout->far[i], flat);
}

static hearsay_status scatter(const hs_flat_buffer *v, const hs_layout *layout, const float *flat)
{
    hs_device *device = v->device, *cpu = v->arena->cpu;
    if (layout->table)
        device->unflatten(device, flat, v->count, layout->table, layout->length);
    for (size_t i = 0; i < layout->far_length; i++) {
        for (size_t done = 0; done < layout->far[i].count; done += HS_BOUNCE_ENTRIES) {
            hs_segment s = chunk_of(&layout->far[i], done);
            HS_TRY(device->copy(device, v->arena->chunk, flat + layout->far[i].first + done,
                                s.count * sizeof(float)));
            cpu->unflatten(cpu, v->arena->chunk, s.count, &s, 1);
        }
    }
    return HEARSAY_OK;
}

static void follow(const hs_flat_buffer *v)
{
    if (v->device->copy_engine)
        v->device->copy_engine->wait_stream(v->device, v->arena->cuda_stream);
}

/* Tensors that are used in place have nothing to show. */
static hs_timeline *timeline_of(const hs_flat_buffer *v)
{
    return is_empty(&v->tensors) && is_empty(&v->copies) ? NULL : v->arena->timeline;
}

void hs_flat_buffer_flatten(const hs_flat_buffer *v)
{
    hs_timeline_begin(timeline_of(v), HS_PROGRAM_TRACK, "flatten");
    follow(v);
    gather(v, &v->tensors, v->flat);
    hs_timeline_end(timeline_of(v), HS_PROGRAM_TRACK);
}

void hs_flat_buffer_flatten_tensor(const hs_flat_buffer *v, size_t member, size_t first)
{
    const hs_layout *singly = &v->singly;
    if (singly->far && !is_on_gpu(v->arena, singly->far[member].data))
        gather_far(v, &singly->far[member], v->flat + first);
    else if (singly->table)
        v->device->flatten(v->device, v->flat + first, v->infos[member].count,
                           &singly->table[member], 1);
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

/* The copies are saved too, since the program may round them in a way of its own. */
hearsay_status hs_flat_buffer_save(const hs_flat_buffer *v, float **saved)
{
    size_t bytes = v->count * sizeof(float);
    *saved = v->device->allocate(v->device, is_empty(&v->copies) ? bytes : 2 * bytes,
                                 "this rank's own model, during an evaluation");
    if (!*saved)
        return HEARSAY_ERROR_SYSTEM;
    follow(v);
    gather(v, &v->tensors, *saved);
    gather(v, &v->copies, *saved + v->count);
    return is_empty(&v->tensors) ? v->device->copy(v->device, *saved, v->flat, bytes) : HEARSAY_OK;
}

hearsay_status hs_flat_buffer_restore(const hs_flat_buffer *v, float **saved)
{
    if (!*saved)
        return HEARSAY_OK;
    hs_device *device = v->device;
    device->wait(device); /* a mean that failed may still be coming up */
    follow(v);
    if (is_empty(&v->tensors))
        device->copy(device, v->flat, *saved, v->count * sizeof(float));
    scatter(v, &v->tensors, *saved);
    scatter(v, &v->copies, *saved + v->count);
    device->release(device, *saved);
    *saved = NULL;
    return device->wait(device);
}
