/* Tests, on every device, the validation of a sparse vector from a peer and the packing of its
 * offsets. */
#include "tests/devices/parity/support.h"

SUITE(kernels_sparse, QUICK);

enum { COUNT = 2 * HS_BLOCK + 700, BLOCKS = 3, K = 606 };

typedef struct {
    uint64_t starts[BLOCKS + 1];
    uint16_t offsets[K];
} indices;

static bool is_valid(const indices *m)
{
    size_t entry = 0, least = 0;
    for (size_t block = 0; block < BLOCKS; block++) {
        if (m->starts[block] != entry)
            return false;
        for (; entry < m->starts[block + 1]; entry++) {
            size_t index = entry < K ? block * HS_BLOCK + m->offsets[entry] : COUNT;
            if (index < least || index >= COUNT)
                return false;
            least = index + 1;
        }
    }
    return m->starts[BLOCKS] == K && entry == K;
}

/* Returns whether the indices are damaged. Valid ones are also decoded, between guard zones. */
static bool check(hs_device *device, const indices *m)
{
    uint32_t damaged = !is_valid(m);
    kernel_buffer starts = kernel_input(device, m->starts, sizeof m->starts, 0);
    kernel_buffer offsets = kernel_input(device, m->offsets, sizeof m->offsets, 0);
    kernel_buffer values = kernel_input(device, NULL, K * sizeof(float), 0);
    kernel_buffer flag = kernel_output(device, &(uint32_t){0}, sizeof damaged, 0);
    hs_sparse q = {starts.data, values.data, offsets.data};
    device->check_sparse(device, q, K, COUNT, flag.data);
    kernel_expect_bytes(flag, &damaged, "the damage flag");
    if (!damaged) {
        kernel_buffer sum = kernel_output(device, NULL, COUNT * sizeof(float), 0);
        device->add_sparse(device, sum.data, COUNT, 1e30F, q);
        kernel_release(sum, "the sum");
    }
    kernel_release(starts, "the starts");
    kernel_release(offsets, "the offsets");
    kernel_release(values, "the values");
    return damaged;
}

KERNEL_TEST(kernels_sparse, damage_is_found_wherever_it_would_matter)
{
    indices valid = {{0, K - 6, K - 6, K}};
    for (size_t i = 0; i < K; i++)
        valid.offsets[i] = (uint16_t)(i < K - 6 ? 2 * i : 699 - 2 * (K - 1 - i));
    CHECK(!check(device, &valid));
    int refused = 0, tried = 0;
    for (size_t bit = 0; bit < 64 * (BLOCKS + 1); bit++, tried++) {
        kernel_case("bit %zu of the starts", bit);
        indices m = valid;
        m.starts[bit / 64] ^= UINT64_C(1) << bit % 64;
        refused += check(device, &m);
    }
    const size_t places[] = {0, 1, 255, 256, 257, 512, K - 7, K - 6, K - 1};
    const int changes[] = {-2, -1, 1, 2, 3, 30000};
    for (size_t i = 0; i < HS_COUNT(places); i++)
        for (size_t j = 0; j < HS_COUNT(changes); j++, tried++) {
            kernel_case("offset %zu changed by %d", places[i], changes[j]);
            indices m = valid;
            m.offsets[places[i]] += changes[j];
            refused += check(device, &m);
        }
    CHECK(refused > tried / 2 && refused < tried);
}

static void pack_and_unpack(hs_device *device, size_t count, size_t every)
{
    kernel_case("one in %zu of %zu", every, count);
    size_t bounds = hs_blocks(count) + 1, k = 0;
    uint64_t *starts = kernel_host_memory(bounds, sizeof *starts);
    uint16_t *offsets = kernel_host_memory(count, sizeof *offsets);
    uint32_t *high = kernel_host_memory(hs_high_words(count, count), sizeof *high);
    uint8_t *low = kernel_host_memory(count, 1);
    for (size_t i = 0; i < count; starts[i++ / HS_BLOCK + 1] = k) {
        if (i == count - 1 || (hs_random(count, i) % every == 0 && i / HS_BLOCK != 1)) {
            high[(i / 256 + k) / 32] |= 1U << (i / 256 + k) % 32;
            low[k] = (uint8_t)i;
            offsets[k++] = (uint16_t)i;
        }
    }
    kernel_buffer d_starts = kernel_input(device, starts, bounds * sizeof *starts, 0);
    kernel_buffer given = kernel_input(device, offsets, k * sizeof *offsets, 2);
    kernel_buffer again = kernel_output(device, NULL, k * sizeof *offsets, 2);
    kernel_buffer d_high = kernel_output(device, NULL, hs_high_words(k, count) * sizeof *high, 4);
    kernel_buffer d_low = kernel_output(device, NULL, k, 1);
    hs_packed packed = {d_high.data, d_low.data, k, count};
    hs_sparse unpacked = {d_starts.data, NULL, again.data};

    /* First on junk, which must stay within bounds. */
    device->unpack_offsets(device, unpacked, packed);
    device->pack_offsets(device, packed, (hs_sparse){d_starts.data, NULL, given.data});
    device->unpack_offsets(device, unpacked, packed);

    kernel_expect_bytes(d_high, high, "the high bits");
    kernel_expect_bytes(d_low, low, "the low bytes");
    kernel_expect_bytes(again, offsets, "the offsets");
    kernel_release(d_starts, "the starts");
    kernel_release(given, "the offsets");
    void *all[] = {starts, offsets, high, low};
    for (size_t i = 0; i < HS_COUNT(all); i++)
        free(all[i]);
}

KERNEL_TEST(kernels_sparse, offsets_are_packed_at_every_density)
{
    const size_t densities[] = {1, 3, 100, 100000};
    for (size_t i = 0; i <= kernel_size_count; i++)
        for (size_t j = 0; j < HS_COUNT(densities); j++)
            pack_and_unpack(device, i < kernel_size_count ? kernel_sizes[i] : 3 * HS_BLOCK + 7,
                            densities[j]);
}
