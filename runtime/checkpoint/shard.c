#include "runtime/checkpoint/shard.h"

#include "base/crc32.h"
#include "base/memory.h"
#include "transport/transport.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* Every version's header begins so. The checksum is that of the header with these zeros in it. */
static const char OPENING[] =
    "{\"__metadata__\":{\"format\":\"hearsay-checkpoint\",\"header_crc32\":\"00000000";
enum { DIGITS = 8, CRC_AT = sizeof OPENING - 1 - DIGITS };

typedef struct {
    char text[DIGITS + 1];
} hexadecimal;

static hexadecimal spell(uint32_t crc)
{
    hexadecimal digits;
    hs_format(digits.text, sizeof digits.text, "%08x", crc);
    return digits;
}

hs_path hs_shard_name(int rank)
{
    return hs_path_of("rank-%d.safetensors", rank);
}

/* ---- Writing ---- */

void hs_shard_begin_header(hs_text *out)
{
    hs_append(out, "%s\"", OPENING);
    hs_safetensors_add_metadata(out, "data_crc32", "%s", spell(0).text);
    hs_safetensors_add_metadata(out, "version", "%d", HS_CHECKPOINT_VERSION);
}

void hs_shard_seal_header(hs_text *header, const void *data, size_t bytes)
{
    if (header->failed)
        return;
    char *data_crc = strstr(header->data + CRC_AT + DIGITS, spell(0).text);
    memcpy(data_crc, spell(hs_crc32(0, data, bytes)).text, DIGITS);
    memcpy(header->data + CRC_AT, spell(hs_crc32(0, header->data, header->length)).text, DIGITS);
}

/* ---- Reading ---- */

/* A want of permission or memory says nothing about the file. */
static hearsay_status cannot_read(void)
{
    bool is_damage = errno == ENOENT || errno == EIO || errno == EISDIR;
    return hs_fail(is_damage ? HS_DAMAGED : HEARSAY_ERROR_SYSTEM, "it cannot be read (%s)",
                   strerror(errno));
}

static hearsay_status with_path(const hs_shard *p, hearsay_status status)
{
    return status < 0 ? hs_fail(status, "%s: %s", p->path.text, hearsay_last_error()) : status;
}

static hearsay_status read_text(hs_shard *p)
{
    struct stat metadata;
    uint64_t length = 0;
    p->file = open(p->path.text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (p->file < 0 || fstat(p->file, &metadata) != 0 ||
        (metadata.st_size >= 8 && !hs_read_fully(p->file, &length, sizeof length, 0)))
        return cannot_read();
    if (length < sizeof OPENING || length > HS_LONGEST_HEADER ||
        8 + length > (size_t)metadata.st_size)
        return hs_fail(HS_DAMAGED, "it is cut short, or not a safetensors file");
    p->data_at = 8 + length;
    p->data_bytes = (size_t)metadata.st_size - p->data_at;
    p->text = hs_allocate(length + 1, 1, "a checkpoint's header");
    if (!p->text)
        return HEARSAY_ERROR_SYSTEM;
    if (!hs_read_fully(p->file, p->text, length, 8))
        return cannot_read();
    if (memcmp(p->text, OPENING, CRC_AT) != 0)
        return hs_fail(HS_DAMAGED, "it does not begin as a checkpoint of Hearsay's does");
    uint32_t crc = hs_crc32(0, OPENING, CRC_AT + DIGITS);
    crc = hs_crc32(crc, p->text + CRC_AT + DIGITS, length - CRC_AT - DIGITS);
    if (memcmp(p->text + CRC_AT, spell(crc).text, DIGITS) != 0)
        return hs_fail(HS_DAMAGED, "its header does not match its checksum");
    return HEARSAY_OK;
}

/* Before parsing, since a later version may hold what this one cannot parse. */
static hearsay_status check_version(const char *text)
{
    static const char KEY[] = "\"version\":\"";
    const char *key = strstr(text, KEY);
    long version = key ? strtol(key + strlen(KEY), NULL, 10) : 0;
    if (version > HS_CHECKPOINT_VERSION)
        return hs_fail(HEARSAY_ERROR_CONFIG,
                       "it has format version %ld, and this Hearsay reads up to %d: update it",
                       version, HS_CHECKPOINT_VERSION);
    return version < 1 ? hs_fail(HS_DAMAGED, "it has no format version") : HEARSAY_OK;
}

static bool read_whole(const hs_shard *p, const char *key, int64_t most, int64_t *value)
{
    return hs_parse_whole(hs_shard_metadata(p, key), value) && *value >= 0 && *value <= most;
}

static hearsay_status read_facts(hs_shard *p, int rank)
{
    p->kinds = hs_shard_metadata(p, "kinds");
    if (!read_whole(p, "step", (int64_t)1 << 53, &p->step) ||
        !read_whole(p, "steps_done", p->step, &p->steps_done) ||
        !read_whole(p, "ranks", HS_MAX_RANKS, &p->ranks) ||
        !read_whole(p, "rank", p->ranks - 1, &p->rank) ||
        strlen(p->kinds) != p->header.tensor_count)
        return hs_fail(HS_DAMAGED, "its metadata is incomplete");
    return p->rank == rank ? HEARSAY_OK
                           : hs_fail(HS_DAMAGED, "it is the part of rank %d", (int)p->rank);
}

static hearsay_status open_part(hs_shard *p, int rank)
{
    HS_TRY(read_text(p));
    HS_TRY(check_version(p->text));
    HS_TRY(hs_safetensors_parse_header(&p->header, p->text, p->data_bytes));
    return read_facts(p, rank);
}

hearsay_status hs_shard_open(hs_shard *p, const char *checkpoint, int rank)
{
    *p = (hs_shard){hs_path_of("%s/%s", checkpoint, hs_shard_name(rank).text), .file = -1};
    return with_path(p, open_part(p, rank));
}

void hs_shard_close(hs_shard *p)
{
    if (p->file >= 0)
        close(p->file);
    hs_safetensors_free_header(&p->header);
    free(p->text);
}

const char *hs_shard_metadata(const hs_shard *p, const char *key)
{
    const char *value = hs_safetensors_find_metadata(&p->header, key);
    return value ? value : "";
}

hearsay_status hs_shard_read(const hs_shard *p, const hs_tensor_entry *entry, size_t first,
                             size_t bytes, void *to)
{
    bool read = hs_read_fully(p->file, to, bytes, p->data_at + entry->offset + first);
    return read ? HEARSAY_OK : with_path(p, cannot_read());
}

static hearsay_status check_data(const hs_shard *p)
{
    enum { CHUNK = 1 << 18 };
    char *chunk = hs_allocate(CHUNK, 1, "reading a checkpoint");
    hearsay_status status = chunk ? HEARSAY_OK : HEARSAY_ERROR_SYSTEM;
    uint32_t crc = 0;
    for (size_t done = 0; done < p->data_bytes && status == HEARSAY_OK; done += CHUNK) {
        size_t bytes = hs_min(CHUNK, p->data_bytes - done);
        status =
            hs_read_fully(p->file, chunk, bytes, p->data_at + done) ? HEARSAY_OK : cannot_read();
        crc = hs_crc32(crc, chunk, bytes);
    }
    free(chunk);
    if (status == HEARSAY_OK && strcmp(spell(crc).text, hs_shard_metadata(p, "data_crc32")) != 0)
        return hs_fail(HS_DAMAGED, "its tensors do not match their checksum");
    return status;
}

hearsay_status hs_shard_verify(const hs_shard *first, const char *checkpoint, int rank)
{
    hs_shard p;
    hearsay_status status = hs_shard_open(&p, checkpoint, rank);
    if (status == HEARSAY_OK) {
        bool belongs = p.step == first->step && p.ranks == first->ranks &&
                       strcmp(hs_shard_metadata(&p, "save"), hs_shard_metadata(first, "save")) == 0;
        status = with_path(
            &p, belongs ? check_data(&p)
                        : hs_fail(HS_DAMAGED, "it is from another checkpoint than rank 0's part"));
    }
    hs_shard_close(&p);
    return status;
}
