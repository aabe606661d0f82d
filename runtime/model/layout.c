#include "runtime/model/layout.h"

#include "base/floats.h"
#include "base/memory.h"

#include <stdatomic.h>

typedef struct {
    hs_array array;
    size_t first; /* its place in the vector */
    bool bounces; /* it is on the host, and the vector is on the GPU */
} placed_array;

struct hs_layout {
    hs_arena *arena;
    hs_device *device;
    size_t n;
    atomic_bool is_stale; /* the members below, since an array has changed */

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
    if (p->array.count == 0 && index > 0) /* Later calls leave it alone, for a search's sake. */
        p->first = p[-1].first + p[-1].array.count;
    p->array = *array;
    p->bounces = bounces;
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
    l->any_bounces = false;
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
    l->is_stale = false;
}

bool hs_layout_has_host_arrays(const hs_layout *l)
{
    return l->any_bounces;
}

/* ---- Finding entries ---- */

static const placed_array *array_at(const hs_layout *l, size_t index)
{
    const placed_array *from = l->arrays;
    for (size_t n = l->n; n > 1; n -= n / 2)
        from += from[n / 2].first <= index ? n / 2 : 0;
    return from;
}

hs_run_in_place hs_layout_run_at(const hs_layout *l, size_t index)
{
    const placed_array *p = array_at(l, index);
    const hs_array *array = &p->array;
    if (!array->data || is_apart(p) || array->type != HEARSAY_FLOAT32 ||
        (uintptr_t)array->data % sizeof(float) != 0)
        return (hs_run_in_place){0};
    return (hs_run_in_place){(float *)array->data + (index - p->first),
                             p->first + array->count - index};
}

hs_range hs_range_in_tensor(hs_range range, hs_range tensor)
{
    size_t first = hs_max(range.first, tensor.first);
    size_t end = hs_min(range.first + range.count, tensor.first + tensor.count);
    return first < end ? (hs_range){first - tensor.first, end - first} : (hs_range){0};
}

/* ---- Copying ---- */

/* The entries of the range, from `done` on, that fit the bounce buffer. */
static hs_range next_bounce(hs_range range, size_t done)
{
    return (hs_range){range.first + done, hs_min(HS_BOUNCE_ENTRIES, range.count - done)};
}

/* In these two the range is of the array's own entries, and `part` holds only that range. */
static void gather_array(const hs_layout *l, const placed_array *p, hs_range range, float *part)
{
    const hs_array *array = &p->array;
    hs_device *device = l->device, *cpu = l->arena->cpu;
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

static void scatter_array(const hs_layout *l, const placed_array *p, hs_range range, float *part)
{
    const hs_array *array = &p->array;
    hs_device *device = l->device, *cpu = l->arena->cpu;
    if (array->data && !p->bounces)
        device->unpack_array(device, part, HEARSAY_FLOAT32, array, range);
    for (size_t done = 0; p->bounces && done < range.count; done += HS_BOUNCE_ENTRIES) {
        hs_range next = next_bounce(range, done);
        if (device->copy(device, l->arena->bounce, part + done, next.count * sizeof *part) < 0)
            return;
        cpu->unpack_array(cpu, l->arena->bounce, HEARSAY_FLOAT32, array, next);
    }
}

static void copy(const hs_layout *l, hs_range range, float *packed, bool gathers)
{
    hs_device *device = l->device;
    bool by_table = !l->is_stale && l->length > 0;
    if (by_table && gathers)
        device->flatten(device, packed, range, l->table, l->length);
    else if (by_table)
        device->unflatten(device, packed, range, l->table, l->length);
    if (range.count == 0 || (by_table && !l->any_apart))
        return;
    const placed_array *end = l->arrays + l->n;
    for (const placed_array *p = array_at(l, range.first);
         p < end && p->first < range.first + range.count; p++) {
        hs_range own = hs_range_in_tensor(range, (hs_range){p->first, p->array.count});
        if (!by_table || is_apart(p))
            (gathers ? gather_array : scatter_array)(l, p, own,
                                                     packed + (p->first + own.first - range.first));
    }
}

void hs_layout_gather(const hs_layout *l, hs_range range, float *packed)
{
    copy(l, range, packed, true);
}

void hs_layout_scatter(const hs_layout *l, hs_range range, const float *packed)
{
    copy(l, range, (float *)packed, false);
}
