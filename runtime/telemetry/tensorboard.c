#include "runtime/telemetry/tensorboard.h"

#include "base/clock.h"
#include "base/crc32.h"
#include "base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

/* ---- Protocol buffers ---- */

enum { VARINT = 0, FIXED64 = 1, SIZED = 2, FIXED32 = 5 };

/* A field's key is its number and its wire type. */
enum {
    EVENT_WALL_TIME = 1 << 3 | FIXED64,
    EVENT_STEP = 2 << 3 | VARINT,
    EVENT_FILE_VERSION = 3 << 3 | SIZED,
    EVENT_SUMMARY = 5 << 3 | SIZED,
    EVENT_SESSION_LOG = 7 << 3 | SIZED,
    SUMMARY_VALUE = 1 << 3 | SIZED,
    VALUE_TAG = 1 << 3 | SIZED,
    VALUE_SIMPLE = 2 << 3 | FIXED32,
    SESSION_LOG_STATUS = 1 << 3 | VARINT
};

enum { STATUS_START = 1 };

/* WRAPPING bounds the bytes of keys, sizes and framing around one tag, or around one summary. */
enum { WRAPPING = 48, ROOM = HS_MAX_SCALARS * (HS_MAX_TAG + WRAPPING) + WRAPPING };

static uint8_t *put_fixed(uint8_t *at, uint64_t bits, int bytes)
{
    for (int i = 0; i < bytes; i++)
        *at++ = (uint8_t)(bits >> 8 * i);
    return at;
}

static uint8_t *put_varint(uint8_t *at, uint8_t key, uint64_t number)
{
    *at++ = key;
    for (; number >= 0x80; number >>= 7)
        *at++ = (uint8_t)(number | 0x80);
    *at++ = (uint8_t)number;
    return at;
}

static uint8_t *put_sized(uint8_t *at, uint8_t key, const void *data, size_t bytes)
{
    return mempcpy(put_varint(at, key, bytes), data, bytes);
}

static uint8_t *put_float(uint8_t *at, uint8_t key, float number)
{
    uint32_t bits;
    memcpy(&bits, &number, sizeof bits);
    *at = key;
    return put_fixed(at + 1, bits, sizeof bits);
}

static uint8_t *put_double(uint8_t *at, uint8_t key, double number)
{
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    *at = key;
    return put_fixed(at + 1, bits, sizeof bits);
}

/* ---- Records: a length and its checksum, then an event and its checksum ---- */

static uint8_t *put_checksum(uint8_t *at, const uint8_t *from)
{
    uint32_t crc = hs_crc32c(0, from, (size_t)(at - from));
    return put_fixed(at, (crc >> 15 | crc << 17) + 0xa282ead8U, 4);
}

static void write_event(hs_tensorboard *b, int64_t step, uint8_t key, const void *what,
                        size_t bytes)
{
    if (!b->is_open)
        return;
    uint8_t record[ROOM], *event = record + 12;
    uint8_t *end = put_double(event, EVENT_WALL_TIME, hs_unix_time());
    end = put_sized(put_varint(end, EVENT_STEP, (uint64_t)step), key, what, bytes);
    put_checksum(put_fixed(record, (uint64_t)(end - event), 8), record);
    if (hs_write_fully(b->file, record, (size_t)(put_checksum(end, event) - record)))
        return;
    hs_log(b->logger, HS_WARNING, "TensorBoard's events end here: cannot write them (%s)",
           strerror(errno));
    hs_tensorboard_close(b);
}

void hs_tensorboard_write(hs_tensorboard *b, int64_t step, const hs_scalar *scalars, size_t count)
{
    if (!b->is_open)
        return;
    uint8_t summary[ROOM], *at = summary;
    for (const hs_scalar *s = scalars; s < scalars + count; s++) {
        uint8_t value[HS_MAX_TAG + WRAPPING];
        uint8_t *end = put_sized(value, VALUE_TAG, s->tag, strnlen(s->tag, HS_MAX_TAG));
        end = put_float(end, VALUE_SIMPLE, (float)s->value);
        at = put_sized(at, SUMMARY_VALUE, value, (size_t)(end - value));
    }
    write_event(b, step, EVENT_SUMMARY, summary, (size_t)(at - summary));
}

/* ---- Files ---- */

/* Readers take the files in the order of their names, so the names count attempts. The customary
 * time and host name would misorder attempts within one second, or on hosts whose clocks differ. */
static int create_next(const char *folder)
{
    for (int attempt = 1;; attempt++) {
        hs_path path = hs_path_of("%s/events.out.tfevents.%06d", folder, attempt);
        int file = open(path.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (file >= 0 || errno != EEXIST)
            return file;
    }
}

/* The first attempt writes START too, since TensorBoard takes only a second START for a restart. */
bool hs_tensorboard_open(hs_tensorboard *b, const char *folder, int64_t step,
                         const hs_logger *logger)
{
    static const char VERSION[] = "brain.Event:2";
    static const uint8_t START[] = {SESSION_LOG_STATUS, STATUS_START};
    int file = hs_make_folder(folder) ? create_next(folder) : -1;
    *b = (hs_tensorboard){file >= 0, file, logger};
    write_event(b, 0, EVENT_FILE_VERSION, VERSION, strlen(VERSION));
    write_event(b, step, EVENT_SESSION_LOG, START, sizeof START);
    return file >= 0;
}

void hs_tensorboard_close(hs_tensorboard *b)
{
    if (b->is_open && hs_is_deleted(b->file))
        hs_log(b->logger, HS_WARNING,
               "TensorBoard's events are lost: their file under run.output was removed during the "
               "run");
    if (b->is_open)
        close(b->file);
    b->is_open = false;
}
