/* Fuzzes the reader of checkpoint shards, and the export of what it accepts.
 *
 * The input is a byte, and two shards with FUZZ_NEXT between them. A shard is a line of header and
 * then its data; this code adds the length and the checksums. If the first byte is 'r', the shards
 * are written unchanged.
 */
#include "tests/fuzz/fuzz.h"

#include "base/crc32.h"
#include "runtime/checkpoint/export.h"

static void fill_in(char *header, size_t length, const char *key, uint32_t crc)
{
    char digits[9], *at = memmem(header, length, key, strlen(key));
    hs_format(digits, sizeof digits, "%08x", crc);
    if (at && (size_t)(at - header) + strlen(key) + 8 <= length)
        memcpy(at + strlen(key), digits, 8);
}

static void write_sealed(const char *path, fuzz_input data)
{
    static const char HEADER_CRC[] = "\"header_crc32\":\"";
    fuzz_input line = fuzz_until(&data, "\n");
    uint64_t length = line.left;
    size_t bytes = sizeof length + length + data.left;
    char *file = malloc(bytes);
    FUZZ_ASSERT(file);
    memcpy(file, &length, sizeof length);
    char *header = memcpy(file + sizeof length, line.at, length);
    memcpy(header + length, data.at, data.left);
    fill_in(header, length, "\"data_crc32\":\"", hs_crc32(0, data.at, data.left));
    fill_in(header, length, HEADER_CRC, 0);
    fill_in(header, length, HEADER_CRC, hs_crc32(0, header, length));
    fuzz_write_file(path, (fuzz_input){(uint8_t *)file, bytes});
    free(file);
}

/* Any content must count as valid, damaged or a later version, and never as a system error. */
static bool is_intact(hearsay_status status)
{
    FUZZ_ASSERT(status == HEARSAY_OK || status == HS_DAMAGED || status == HEARSAY_ERROR_CONFIG);
    return fuzz_succeeded(status == HS_DAMAGED ? HEARSAY_ERROR_CONFIG : status);
}

static void read_tensors(const hs_shard *p)
{
    FUZZ_ASSERT(0 <= p->steps_done && p->steps_done <= p->step && p->rank < p->ranks);
    for (size_t i = 0; i < p->header.tensor_count; i++) {
        const hs_tensor_entry *entry = &p->header.tensors[i];
        FUZZ_ASSERT(p->kinds[i] != '\0' &&
                    hs_safetensors_find_tensor(&p->header, entry->name) == entry);
        FUZZ_ASSERT(strchr(hs_safetensors_dtype_and_shape(entry).text, ']'));
        void *bytes = hs_allocate(hs_safetensors_bytes(entry), 1, "a tensor");
        FUZZ_ASSERT(bytes &&
                    hs_shard_read(p, entry, 0, hs_safetensors_bytes(entry), bytes) == HEARSAY_OK);
        free(bytes);
    }
}

static void check_export(const hs_export *model)
{
    hs_safetensors_header h;
    FUZZ_ASSERT(hs_safetensors_parse_header(&h, model->header.data, model->header.length,
                                            model->bytes) == HEARSAY_OK);
    FUZZ_ASSERT(h.tensor_count == model->count);
    hs_safetensors_free_header(&h);
}

void fuzz_checkpoint(const uint8_t *data, size_t size)
{
    fuzz_input in = {data, size};
    bool is_raw = fuzz_byte(&in) == 'r';
    for (int rank = 0; rank < 2; rank++)
        (is_raw ? fuzz_write_file : write_sealed)(hs_shard_name(rank).text,
                                                  fuzz_until(&in, FUZZ_NEXT));
    hs_shard first;
    bool intact = is_intact(hs_shard_open(&first, ".", 0));
    if (intact)
        read_tensors(&first);
    for (int rank = 0; intact && rank < first.ranks; rank++)
        intact = is_intact(hs_shard_verify(&first, ".", rank));
    hs_export model = {0};
    if (intact && is_intact(hs_export_build(&model, &first, "."))) {
        check_export(&model);
        fuzz_accepted++;
    }
    hs_export_free(&model);
    hs_shard_close(&first);
}
