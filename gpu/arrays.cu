/* Copies on the GPU between a range of one array, which may be strided, and packed memory. The
 * array's description is a kernel parameter, so no table is uploaded first. Neighbouring threads
 * take neighbouring entries of the packed side. */
#include "gpu/threads.cuh"

enum { ITEMS = 4 }; /* entries for each thread */

template <typename Word> DEVICE void copy_word(unsigned char *to, const unsigned char *from)
{
    store_word(to, load_word<Word>(from));
}

/* If the types differ, one is float32 and the other has 16 bits. */
DEVICE void move_entry(unsigned char *to, hearsay_type to_type, const unsigned char *from,
                       hearsay_type from_type)
{
    size_t width = hs_element_bytes(to_type);
    if (to_type != from_type && to_type == HEARSAY_FLOAT32)
        store_word(to, hs_bits(hs_widen(load_word<uint16_t>(from), from_type)));
    else if (to_type != from_type)
        store_word(to, hs_narrow(hs_from_bits(load_word<uint32_t>(from)), to_type));
    else if (width == 4)
        copy_word<uint32_t>(to, from);
    else if (width == 2)
        copy_word<uint16_t>(to, from);
    else if (width == 8)
        copy_word<uint64_t>(to, from);
    else
        *to = *from;
}

static __global__ void move_array(bool packs, unsigned char *packed, hearsay_type as,
                                  const hs_array array, hs_range range)
{
    for (unsigned item = 0; item < ITEMS; item++) {
        size_t i = ((size_t)blockIdx.x * ITEMS + item) * THREADS + threadIdx.x;
        if (i >= range.count)
            return;
        unsigned char *entry = (unsigned char *)hs_array_entry(&array, range.first + i);
        unsigned char *place = packed + i * hs_element_bytes(as);
        if (packs)
            move_entry(place, as, entry, array.type);
        else
            move_entry(entry, array.type, place, as);
    }
}

static void launch_move(hs_device *device, bool packs, void *packed, hearsay_type as,
                        const hs_array *array, hs_range range)
{
    size_t blocks = hs_divide_up(range.count, (size_t)ITEMS * THREADS);
    LAUNCH(device, move_array, blocks, packs, (unsigned char *)packed, as, *array, range);
}

void hs_gpu_pack_array(hs_device *device, void *packed, hearsay_type as, const hs_array *array,
                       hs_range range)
{
    launch_move(device, true, packed, as, array, range);
}

void hs_gpu_unpack_array(hs_device *device, const void *packed, hearsay_type as,
                         const hs_array *array, hs_range range)
{
    launch_move(device, false, (void *)packed, as, array, range);
}
