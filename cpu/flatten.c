/* Copies on the CPU between the user's tensors and packed memory, such as a flat float32 vector. */
#include "base/memory.h"
#include "cpu/cpu.h"
#include "cpu/isa.h"

/* One direction's copy of an array's entries. `packed` begins with entry `first`. */
typedef struct {
    const hs_isa *isa;
    bool packs;
    char *packed;
    hearsay_type as;
    hs_array array;
    size_t first;
} transfer;

/* Moves entries that are contiguous on both sides. A run that fits the cache is about to be used.
 */
static void move_run(const transfer *t, char *packed, char *data, size_t count)
{
    enum { CACHED_BYTES = 1 << 20 };
    hearsay_type type = t->array.type;
    size_t bytes = count * hs_element_bytes(type);
    if (t->as == type && bytes <= CACHED_BYTES)
        hs_copy_cached(t->packs ? packed : data, t->packs ? data : packed, bytes);
    else if (t->as == type)
        memcpy(t->packs ? packed : data, t->packs ? data : packed, bytes);
    else if (t->packs)
        t->isa->widen(packed, data, count, type);
    else
        t->isa->narrow(data, packed, count, type);
}

/* ---- Strided arrays ---- */

/* A part of an array's two innermost dimensions. Steps count bytes. */
typedef struct {
    char *data;
    size_t row_step, column_step;
} matrix;

/* A constant `width` turns the memcpy into one load and one store. The columns go in strips, so
 * that a transposed matrix uses each cache line for several rows before it is evicted. */
static inline __attribute__((always_inline)) void copy_elements(matrix to, matrix from, size_t rows,
                                                                size_t columns, size_t width)
{
    enum { STRIP = 16 };
    for (size_t first = 0; first < columns; first += STRIP)
        for (size_t i = 0, end = hs_min(first + STRIP, columns); i < rows; i++)
            for (size_t j = first; j < end; j++)
                memcpy(to.data + i * to.row_step + j * to.column_step,
                       from.data + i * from.row_step + j * from.column_step, width);
}

static void copy_matrix(matrix to, matrix from, size_t rows, size_t columns, size_t width)
{
    if (to.column_step == from.column_step)
        for (size_t i = 0; i < rows; i++)
            memcpy(to.data + i * to.row_step, from.data + i * from.row_step, columns * width);
    else if (width == 1)
        copy_elements(to, from, rows, columns, 1);
    else if (width == 2)
        copy_elements(to, from, rows, columns, 2);
    else if (width == 4)
        copy_elements(to, from, rows, columns, 4);
    else
        copy_elements(to, from, rows, columns, 8);
}

/* Copies with no conversion. Each turn takes a part of one row, or many whole rows. */
static void copy_strided(const transfer *t, char *packed, hs_range range)
{
    enum { MOST_ROWS = 256 };
    const hs_strides *s = &t->array.strides;
    size_t width = hs_element_bytes(t->array.type), length = s->lengths[0];
    size_t height = hs_max(s->lengths[1], 1);
    for (size_t at = range.first, end = at + range.count; at < end;) {
        size_t columns = hs_min(length - at % length, end - at);
        size_t rows =
            columns < length ? 1 : hs_min(height - at / length % height, (end - at) / length);
        rows = hs_min(rows, MOST_ROWS);
        matrix dense = {packed + (at - range.first) * width, columns * width, width};
        matrix strided = {hs_array_entry(&t->array, at), s->strides[1] * width,
                          s->strides[0] * width};
        copy_matrix(t->packs ? dense : strided, t->packs ? strided : dense, rows, columns, width);
        at += rows * columns;
    }
}

/* 16-bit entries are converted a buffer at a time, where they are contiguous. */
static void convert_strided(const transfer *t, char *packed, hs_range range)
{
    uint16_t halves[8192];
    for (size_t done = 0; done < range.count; done += HS_COUNT(halves)) {
        hs_range part = {range.first + done, hs_min(HS_COUNT(halves), range.count - done)};
        if (t->packs)
            copy_strided(t, (char *)halves, part);
        move_run(t, packed + done * sizeof(float), (char *)halves, part.count);
        if (!t->packs)
            copy_strided(t, (char *)halves, part);
    }
}

/* ---- One array ---- */

static void move_entries(const void *self, size_t first, size_t end)
{
    const transfer *t = self;
    char *packed = t->packed + first * hs_element_bytes(t->as);
    hs_range range = {t->first + first, end - first};
    if (!hs_array_is_strided(&t->array))
        move_run(t, packed, hs_array_entry(&t->array, range.first), range.count);
    else if (t->as == t->array.type)
        copy_strided(t, packed, range);
    else
        convert_strided(t, packed, range);
}

void hs_cpu_pack_array(hs_device *device, void *packed, hearsay_type as, const hs_array *array,
                       hs_range range)
{
    transfer t = {hs_cpu_of(device)->isa, true, packed, as, *array, range.first};
    if (range.count > 0)
        hs_cpu_run(device, move_entries, &t, range.count);
}

void hs_cpu_unpack_array(hs_device *device, const void *packed, hearsay_type as,
                         const hs_array *array, hs_range range)
{
    transfer t = {hs_cpu_of(device)->isa, false, (char *)packed, as, *array, range.first};
    if (range.count > 0)
        hs_cpu_run(device, move_entries, &t, range.count);
}

void hs_cpu_widen(float *out, const void *data, size_t count, hearsay_type type)
{
    hs_cpu_pack_array(hs_cpu_fastest(), out, HEARSAY_FLOAT32,
                      &(hs_array){(void *)data, type, count}, (hs_range){0, count});
}

void hs_cpu_narrow(void *out, const float *data, size_t count, hearsay_type type)
{
    hs_cpu_unpack_array(hs_cpu_fastest(), data, HEARSAY_FLOAT32, &(hs_array){out, type, count},
                        (hs_range){0, count});
}

/* ---- A table of segments ---- */

typedef struct {
    const hs_isa *isa;
    bool packs;
    float *flat;
    size_t first; /* the entry that `flat` begins with */
    const hs_segment *table;
    size_t n;
} job;

static void move_segments(const void *self, size_t done, size_t end)
{
    const job *j = self;
    transfer t = {j->isa, j->packs, .as = HEARSAY_FLOAT32};
    const hs_segment *s = hs_find_segment(j->table, j->table + j->n, j->first + done);
    for (; done < end; s++) {
        size_t skipped = j->first + done - s->first, count = hs_min(end - done, s->count - skipped);
        t.array.type = s->type;
        if (s->data)
            move_run(&t, (char *)(j->flat + done), (char *)s->data + skipped * hs_width(s->type),
                     count);
        else if (j->packs)
            memset(j->flat + done, 0, count * sizeof(float));
        done += count;
    }
}

void hs_cpu_flatten(hs_device *device, float *flat, hs_range range, const hs_segment *table,
                    size_t n)
{
    job j = {hs_cpu_of(device)->isa, true, flat, range.first, table, n};
    if (range.count > 0)
        hs_cpu_run(device, move_segments, &j, range.count);
}

void hs_cpu_unflatten(hs_device *device, const float *flat, hs_range range, const hs_segment *table,
                      size_t n)
{
    job j = {hs_cpu_of(device)->isa, false, (float *)flat, range.first, table, n};
    if (range.count > 0)
        hs_cpu_run(device, move_segments, &j, range.count);
}
