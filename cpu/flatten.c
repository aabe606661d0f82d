/* Flatten and unflatten on the CPU: copies between the user's tensors and a flat float32 vector. */
#include "base/memory.h"
#include "cpu/isa.h"

typedef struct {
    float *flat;
    const hs_segment *table;
    size_t n;
    void (*move)(float *flat, char *data, size_t count, hearsay_type);
} job;

static void widen(float *flat, char *data, size_t count, hearsay_type type)
{
    if (!data) {
        memset(flat, 0, count * sizeof *flat);
    } else if (type == HEARSAY_FLOAT32) {
        memcpy(flat, data, count * sizeof *flat);
    } else {
        for (size_t i = 0; i < count; i++) {
            uint16_t half;
            memcpy(&half, data + i * sizeof half, sizeof half);
            flat[i] = hs_widen(half, type);
        }
    }
}

static void narrow(float *flat, char *data, size_t count, hearsay_type type)
{
    if (data && type == HEARSAY_FLOAT32) {
        memcpy(data, flat, count * sizeof *flat);
    } else if (data) {
        for (size_t i = 0; i < count; i++) {
            uint16_t half = hs_narrow(flat[i], type);
            memcpy(data + i * sizeof half, &half, sizeof half);
        }
    }
}

static void move_range(const void *self, size_t first, size_t end)
{
    const job *j = self;
    for (const hs_segment *s = hs_find_segment(j->table, j->table + j->n, first); first < end;
         s++) {
        size_t count = hs_min(end, s->first + s->count) - first;
        char *data = s->data ? (char *)s->data + (first - s->first) * hs_width(s->type) : NULL;
        j->move(j->flat + first, data, count, s->type);
        first += count;
    }
}

void hs_cpu_flatten(hs_device *device, float *flat, size_t count, const hs_segment *table, size_t n)
{
    if (count > 0)
        hs_cpu_run(device, move_range, &(job){flat, table, n, widen}, count);
}

void hs_cpu_unflatten(hs_device *device, const float *flat, size_t count, const hs_segment *table,
                      size_t n)
{
    if (count > 0)
        hs_cpu_run(device, move_range, &(job){(float *)flat, table, n, narrow}, count);
}
