#include "runtime/model/array_copy.h"

#include "base/memory.h"

enum { SCRATCH_BYTES = HS_BOUNCE_ENTRIES * sizeof(float) };

bool hs_array_is_packed(const hs_arena *arena, const hs_array *a)
{
    return !hs_array_is_strided(a) &&
           (a->count == 0 || hs_arena_device_of(arena, a->data) == arena->cpu);
}

/* Only a kernel can follow strides on the GPU, so the entries pass through scratch memory there. */
static hearsay_status copy_strided_on_gpu(hs_arena *arena, const hs_array *a, hs_range range,
                                          char *packed, bool reads)
{
    hs_device *gpu = arena->gpu;
    if (!arena->gpu_scratch)
        arena->gpu_scratch = hs_arena_allocate(arena, gpu, SCRATCH_BYTES, "a transfer buffer");
    if (!arena->gpu_scratch)
        return HEARSAY_ERROR_SYSTEM;
    size_t width = hs_element_bytes(a->type), most = SCRATCH_BYTES / width;
    for (size_t done = 0; done < range.count; done += most) {
        hs_range part = {range.first + done, hs_min(most, range.count - done)};
        if (reads) {
            gpu->pack_array(gpu, arena->gpu_scratch, a->type, a, part);
            HS_TRY(gpu->copy(gpu, packed + done * width, arena->gpu_scratch, part.count * width));
        } else {
            HS_TRY(gpu->copy(gpu, arena->gpu_scratch, packed + done * width, part.count * width));
            gpu->unpack_array(gpu, arena->gpu_scratch, a->type, a, part);
        }
    }
    return reads ? HEARSAY_OK : gpu->wait(gpu);
}

static hearsay_status copy(hs_arena *arena, const hs_array *a, hs_range range, char *packed,
                           bool reads)
{
    if (range.count == 0)
        return HEARSAY_OK;
    hs_device *device = hs_arena_device_of(arena, a->data);
    if (!hs_array_is_strided(a)) {
        char *data = hs_array_entry(a, range.first);
        return device->copy(device, reads ? packed : data, reads ? data : packed,
                            range.count * hs_element_bytes(a->type));
    }
    if (device != arena->cpu)
        return copy_strided_on_gpu(arena, a, range, packed, reads);
    if (reads)
        device->pack_array(device, packed, a->type, a, range);
    else
        device->unpack_array(device, packed, a->type, a, range);
    return HEARSAY_OK;
}

hearsay_status hs_array_read(hs_arena *arena, const hs_array *a, hs_range range, void *packed)
{
    return copy(arena, a, range, packed, true);
}

hearsay_status hs_array_write(hs_arena *arena, const hs_array *a, hs_range range,
                              const void *packed)
{
    return copy(arena, a, range, (char *)packed, false);
}
