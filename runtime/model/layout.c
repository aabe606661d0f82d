#include "runtime/model/layout.h"

#include "base/floats.h"
#include "base/memory.h"

typedef struct {
    hs_array array;
    size_t first; /* its place in the vector */
    bool bounces; /* it is on the host, and the vector is on the GPU */
} placed_array;

struct hs_layout {
    hs_arena *arena;
    hs_device *device;
    size_t n;
    bool is_stale; /* the members below, since an array has changed */

    hs_segment *planned, *table; /* on the host, and the same on the device */
    size_t length;               /* 0 if every array is copied apart */
    bool any_apart, any_bounces;

    placed_array arrays[];
};

hs_layout *hs_layout_open(hs_arena *arena, hs_device *device, size_t n)
{
    static const char what[] = "the table of tensors";
    hs_layout *l = hs_arena_allocate(arena, arena->cpu, sizeof *l + n * sizeof *l->arrays, what);
    hs_segment *planned = hs_arena_allocate(arena, arena->cpu, n * sizeof *planned, what);
    hs_segment *table =
        device->copy_engine ? hs_arena_allocate(arena, device, n * sizeof *table, what) : planned;
    if (!table)
        return NULL;
    *l = (hs_layout){arena, device, n, true, planned, table};
    return l;
}

hearsay_status hs_layout_set(hs_layout *l, size_t index, const hs_array *array)
{
    placed_array *p = &l->arrays[index];
    if (p->array.data == array->data && p->array.type == array->type &&
        p->array.count == array->count &&
        memcmp(&p->array.strides, &array->strides, sizeof array->strides) == 0)
        return HEARSAY_OK;
    bool bounces = array->data && l->device->copy_engine &&
                   hs_arena_device_of(l->arena, array->data) != l->device;
    if (bounces)
        HS_TRY(hs_arena_pin_bounce_buffer(l->arena));
    *p = (placed_array){*array, index > 0 ? p[-1].first + p[-1].array.count : 0, bounces};
    l->is_stale = true;
    return HEARSAY_OK;
}

/* ---- The table ---- */

/* Whether the array is copied by itself, and not by the table. */
static bool is_apart(const placed_array *p)
{
    return p->array.data && (p->bounces || hs_array_is_strided(&p->array));
}

static bool continues(hs_segment s, hs_segment next)
{
    if (!s.data || !next.data)
        return s.data == next.data;
    return s.type == next.type && (char *)s.data + s.count * hs_width(s.type) == next.data;
}

void hs_layout_refresh(hs_layout *l)
{
    if (!l->is_stale)
        return;
    size_t length = 0, apart = 0;
    l->is_stale = l->any_bounces = false;
    for (const placed_array *p = l->arrays; p < l->arrays + l->n; p++) {
        hs_segment s = {is_apart(p) ? NULL : p->array.data, p->first, p->array.count,
                        p->array.type};
        if (length > 0 && continues(l->planned[length - 1], s))
            l->planned[length - 1].count += s.count;
        else
            l->planned[length++] = s;
        apart += is_apart(p);
        l->any_bounces |= p->bounces;
    }
    l->any_apart = apart > 0;
    l->length = apart < l->n ? length : 0;
    if (l->table != l->planned)
        l->device->copy(l->device, l->table, l->planned, l->length * sizeof *l->table);
}

static size_t entries_of(const hs_layout *l)
{
    return l->arrays[l->n - 1].first + l->arrays[l->n - 1].array.count;
}

/* ---- Copying ---- */

/* The entries of the range, from `done` on, that fit the bounce buffer. */
static hs_range next_bounce(hs_range range, size_t done)
{
    return (hs_range){range.first + done, hs_min(HS_BOUNCE_ENTRIES, range.count - done)};
}

void hs_layout_gather_part(const hs_layout *l, size_t index, hs_range range, float *vector)
{
    const placed_array *p = &l->arrays[index];
    const hs_array *array = &p->array;
    hs_device *device = l->device, *cpu = l->arena->cpu;
    float *part = vector + p->first + range.first;
    if (!array->data)
        device->clear(device, part, range.count * sizeof *part);
    else if (!p->bounces)
        device->pack_array(device, part, HEARSAY_FLOAT32, array, range);
    for (size_t done = 0; p->bounces && done < range.count; done += HS_BOUNCE_ENTRIES) {
        hs_range next = next_bounce(range, done);
        cpu->pack_array(cpu, l->arena->bounce, HEARSAY_FLOAT32, array, next);
        device->copy(device, part + done, l->arena->bounce, next.count * sizeof *part);
    }
}

hearsay_status hs_layout_scatter_part(const hs_layout *l, size_t index, hs_range range,
                                      const float *vector)
{
    const placed_array *p = &l->arrays[index];
    const hs_array *array = &p->array;
    hs_device *device = l->device, *cpu = l->arena->cpu;
    const float *part = vector + p->first + range.first;
    if (array->data && !p->bounces)
        device->unpack_array(device, part, HEARSAY_FLOAT32, array, range);
    for (size_t done = 0; p->bounces && done < range.count; done += HS_BOUNCE_ENTRIES) {
        hs_range next = next_bounce(range, done);
        HS_TRY(device->copy(device, l->arena->bounce, part + done, next.count * sizeof *part));
        cpu->unpack_array(cpu, l->arena->bounce, HEARSAY_FLOAT32, array, next);
    }
    return HEARSAY_OK;
}

void hs_layout_gather(const hs_layout *l, float *vector)
{
    hs_device *device = l->device;
    if (l->length > 0)
        device->flatten(device, vector, entries_of(l), l->table, l->length);
    if (l->any_bounces)
        device->wait(device); /* the program's stream may still be writing the host tensors */
    for (size_t i = 0; l->any_apart && i < l->n; i++)
        if (is_apart(&l->arrays[i]))
            hs_layout_gather_part(l, i, (hs_range){0, l->arrays[i].array.count}, vector);
}

hearsay_status hs_layout_scatter(const hs_layout *l, const float *vector)
{
    if (l->length > 0)
        l->device->unflatten(l->device, vector, entries_of(l), l->table, l->length);
    for (size_t i = 0; l->any_apart && i < l->n; i++)
        if (is_apart(&l->arrays[i]))
            HS_TRY(hs_layout_scatter_part(l, i, (hs_range){0, l->arrays[i].array.count}, vector));
    return HEARSAY_OK;
}
