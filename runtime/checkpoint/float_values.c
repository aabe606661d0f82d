#include "runtime/checkpoint/float_values.h"

#include "base/memory.h"
#include "cpu/cpu.h"

#include <stdlib.h>

static void convert(void *out, const float *values, size_t count, hearsay_type type)
{
    if (type != HEARSAY_FLOAT64)
        hs_cpu_narrow(out, values, count, type);
    for (size_t i = 0; type == HEARSAY_FLOAT64 && i < count; i++)
        ((double *)out)[i] = values[i];
}

hearsay_status hs_float_values_write(hs_arena *arena, const hearsay_tensor *t, hs_range range,
                                     const float *values)
{
    enum { CHUNK = 1 << 20 };
    hs_array data = hs_tensor_array(t, HS_DATA), master = hs_tensor_array(t, HS_MASTER);
    if (master.data)
        HS_TRY(hs_array_write(arena, &master, range, values));
    if (t->type == HEARSAY_FLOAT32)
        return hs_array_write(arena, &data, range, values);
    void *chunk = hs_allocate(hs_min(CHUNK, range.count), hs_element_bytes(t->type), "rounding");
    hearsay_status status = chunk ? HEARSAY_OK : HEARSAY_ERROR_SYSTEM;
    for (size_t done = 0; done < range.count && status == HEARSAY_OK; done += CHUNK) {
        hs_range part = {range.first + done, hs_min(CHUNK, range.count - done)};
        convert(chunk, values + done, part.count, t->type);
        status = hs_array_write(arena, &data, part, chunk);
    }
    free(chunk);
    return status;
}
