/* Checking a sparse vector that a peer has sent. */
#include "tests/parity/support.h"

enum { COUNT = 2 * HS_BLOCK + 700, BLOCKS = 3, K = 606 };

typedef struct {
    uint64_t starts[BLOCKS + 1];
    uint16_t offsets[K];
} indices;

static bool is_sound(const indices *m)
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

/* What is found sound is also decoded, between guard zones. */
static bool check(hs_device *device, const indices *m)
{
    uint32_t damaged = !is_sound(m);
    kernel_buffer starts = kernel_input(device, m->starts, sizeof m->starts, 0);
    kernel_buffer offsets = kernel_input(device, m->offsets, sizeof m->offsets, 0);
    kernel_buffer values = kernel_input(device, NULL, K * sizeof(float), 0);
    kernel_buffer verdict = kernel_output(device, &(uint32_t){0}, sizeof damaged, 0);
    hs_sparse q = {starts.data, values.data, offsets.data};
    device->check_sparse(device, q, K, COUNT, verdict.data);
    kernel_expect_bytes(verdict, &damaged, "the verdict");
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
    indices sound = {{0, K - 6, K - 6, K}};
    for (size_t i = 0; i < K; i++)
        sound.offsets[i] = (uint16_t)(i < K - 6 ? 2 * i : 699 - 2 * (K - 1 - i));
    CHECK(!check(device, &sound));
    int refused = 0, tried = 0;
    for (size_t bit = 0; bit < 64 * (BLOCKS + 1); bit++, tried++) {
        kernel_case("bit %zu of the starts", bit);
        indices m = sound;
        m.starts[bit / 64] ^= UINT64_C(1) << bit % 64;
        refused += check(device, &m);
    }
    const size_t places[] = {0, 1, 255, 256, 257, 512, K - 7, K - 6, K - 1};
    const int changes[] = {-2, -1, 1, 2, 3, 30000};
    for (size_t i = 0; i < HS_COUNT(places); i++)
        for (size_t j = 0; j < HS_COUNT(changes); j++, tried++) {
            kernel_case("offset %zu changed by %d", places[i], changes[j]);
            indices m = sound;
            m.offsets[places[i]] += changes[j];
            refused += check(device, &m);
        }
    CHECK(refused > tried / 2 && refused < tried);
}
