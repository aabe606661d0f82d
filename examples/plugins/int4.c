/* Four bits for each entry: a multiple of 1/7 of the greatest magnitude in its block.
 * A message is each block's scale, and then the levels, two to a byte. */
#include <hearsay/algorithm.h>
#include <math.h>

enum { BLOCK };

static size_t blocks_of(const hearsay_part *part)
{
    return (part->count - 1) / (size_t)part->option[BLOCK] + 1;
}

static size_t bytes(const hearsay_part *part)
{
    return blocks_of(part) * sizeof(float) + (part->count + 1) / 2;
}

static void encode(const hearsay_part *part, const float *v, void *message)
{
    size_t block = (size_t)part->option[BLOCK];
    float *scales = message;
    uint8_t *levels = (uint8_t *)(scales + blocks_of(part));
    for (size_t first = 0; first < part->count; first += block, scales++) {
        size_t end = first + block < part->count ? first + block : part->count;
        for (size_t i = first; i < end; i++)
            *scales = fabsf(v[i]) / 7 > *scales ? fabsf(v[i]) / 7 : *scales;
        for (size_t i = first; i < end; i++) {
            float level = *scales >= 0x1p-126F ? v[i] / *scales : 0;
            levels[i / 2] |= (uint8_t)((int)(level + 8.5F) << 4 * (i % 2));
        }
    }
}

static bool decode(const hearsay_part *part, const void *message, float *v)
{
    size_t block = (size_t)part->option[BLOCK];
    const float *scales = message;
    const uint8_t *levels = (const uint8_t *)(scales + blocks_of(part));
    for (size_t first = 0; first < part->count; first += block, scales++)
        for (size_t i = first; i < first + block && i < part->count; i++)
            v[i] = *scales * (float)((levels[i / 2] >> 4 * (i % 2) & 15) - 8);
    return true;
}

const hearsay_compressor hearsay_plugin_compressor = {
    .version = HEARSAY_PLUGIN_VERSION,
    .name = "int4",
    .summary = "four bits for each entry, with a scale for each block",
    .options = {[BLOCK] = {.key = "compression.block",
                           .type = HEARSAY_WHOLE,
                           .range = "[1, 1e9]",
                           .fallback = "64",
                           .help = "Entries that share a scale."}},
    .bytes = bytes,
    .encode = encode,
    .decode = decode,
};
