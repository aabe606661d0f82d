#include "runtime/metrics.h"

#include "base/clock.h"
#include "runtime/model.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* ---- Files ---- */

/* The first run has the folder itself, and later ones run-2, run-3 and so on within it. */
static int create(const char *output, int number, const char *name, int flags, char path[PATH_MAX])
{
    int length = number <= 1 ? hs_format(path, PATH_MAX, "%s/%s", output, name)
                             : hs_format(path, PATH_MAX, "%s/run-%d/%s", output, number, name);
    if (length >= PATH_MAX) {
        errno = ENAMETOOLONG;
        return -1;
    }
    int obstacle = 0;
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(path, 0777) != 0 && errno != EEXIST && errno != ENOENT)
            obstacle = errno;
        *slash = '/';
    }
    int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0666);
    if (file < 0 && errno == ENOENT && obstacle)
        errno = obstacle;
    return file;
}

static hearsay_status cannot_write(const char *path)
{
    return hs_fail(HEARSAY_ERROR_SYSTEM, "cannot write under run.output (%s): %s", strerror(errno),
                   path);
}

hearsay_status hs_claim_output(const hs_config *config, const hs_logger *logger, int *number)
{
    const char *output = config->settings[HS_OUTPUT].text;
    char path[PATH_MAX];
    int file;
    *number = 0;
    do
        file = create(output, ++*number, "config.ini", O_EXCL, path);
    while (file < 0 && errno == EEXIST);
    if (file < 0)
        return cannot_write(path);
    if (*number > 1)
        hs_log(logger, HS_INFO, "%s holds an earlier run, so this one goes to %s/run-%d", output,
               output, *number);
    hs_text text = {0};
    hs_config_write(config, &text);
    hearsay_status status = hs_text_status(&text);
    bool written = dprintf(file, "%s", hs_text_string(&text)) >= 0;
    if (close(file) != 0 || !written)
        status = cannot_write(path);
    hs_text_free(&text);
    return status;
}

void hs_metrics_close(hs_metrics *m)
{
    if (m->is_open)
        close(m->file);
    m->is_open = false;
}

/* ---- Records ---- */

/* One write for each line: a killed run loses nothing, and a forked child repeats nothing. */
HS_PRINTF(2) static void write_line(hs_metrics *m, const char *format, ...)
{
    if (!m->is_open)
        return;
    char line[4096];
    va_list arguments;
    va_start(arguments, format);
    int length = hs_vformat(line, sizeof line, format, arguments);
    va_end(arguments);
    errno = ENOSPC; /* what a short write means */
    if (write(m->file, line, hs_min((size_t)length, sizeof line)) != length) {
        hs_log(m->logger, HS_WARNING, "metrics end here: cannot write them (%s)", strerror(errno));
        hs_metrics_close(m);
    }
}

/* The length of the UTF-8 character at `at`, or 0 if there is none. */
static size_t character_length(const unsigned char *at)
{
    if (*at < 0x80)
        return 1;
    size_t length = *at < 0xc2 || *at > 0xf4 ? 0 : *at < 0xe0 ? 2 : *at < 0xf0 ? 3 : 4;
    for (size_t i = 1; i < length; i++)
        if ((at[i] & 0xc0) != 0x80)
            return 0;
    bool overlong = (*at == 0xe0 && at[1] < 0xa0) || (*at == 0xf0 && at[1] < 0x90);
    bool unassignable = (*at == 0xed && at[1] > 0x9f) || (*at == 0xf4 && at[1] > 0x8f);
    return overlong || unassignable ? 0 : length;
}

typedef struct {
    char text[6 * HS_MAX_NAME + 1];
    bool whole; /* it was UTF-8, and not too long */
} escaped;

static escaped escape(const char *text)
{
    escaped out = {"", false};
    const unsigned char *at = (const unsigned char *)text;
    for (char *to = out.text; *at;) {
        size_t length = character_length(at);
        if (length == 0 || (const char *)at + length > text + HS_MAX_NAME)
            return out;
        if (*at < ' ' || *at == '"' || *at == '\\')
            to += hs_format(to, 7, "\\u%04x", *at);
        else
            to = mempcpy(to, at, length);
        at += length;
    }
    out.whole = true;
    return out;
}

hearsay_status hs_metrics_open(hs_metrics *m, const hs_config *config, const hs_network *network,
                               const hs_logger *logger, int number, size_t parameters,
                               hs_costs costs)
{
    int rank = network->transport->rank;
    char name[32], path[PATH_MAX];
    hs_format(name, sizeof name, "metrics.%d.jsonl", rank);
    int file = create(config->settings[HS_OUTPUT].text, number, name, O_APPEND, path);
    if (file < 0)
        return cannot_write(path);
    *m = (hs_metrics){true, file, logger, hs_now(), .at_start = costs, .before = costs};
    write_line(m,
               "{\"record\":\"start\",\"format\":\"hearsay-metrics\",\"version\":%d,\"rank\":%d,"
               "\"ranks\":%d,\"host\":\"%s\",\"provider\":\"%s\",\"algorithm\":\"%s\","
               "\"parameters\":%zu,\"unix_time\":%lld}\n",
               HS_METRICS_VERSION, rank, network->transport->size,
               escape(network->hosts[rank]).text, escape(network->provider).text,
               config->settings[HS_NAME].text, parameters, (long long)time(NULL));
    return HEARSAY_OK;
}

static void write_costs(hs_metrics *m, const char *record, int64_t step, hs_costs to, hs_costs from)
{
    if (!m->is_open)
        return;
    write_line(m,
               "{\"record\":\"%s\",\"step\":%" PRId64 ",\"seconds\":%.6f,\"rounds\":%" PRId64
               ",\"bytes_sent\":%" PRIu64 ",\"bytes_received\":%" PRIu64
               ",\"bytes_from_gpu\":%" PRIu64 ",\"bytes_to_gpu\":%" PRIu64
               ",\"compression_seconds\":%.6f,\"transfer_seconds\":%.6f,\"waiting_seconds\":%.6f,"
               "\"mixing_seconds\":%.6f}\n",
               record, step, hs_now() - m->began, m->rounds, to.bytes_sent - from.bytes_sent,
               to.bytes_received - from.bytes_received, to.gpu.down - from.gpu.down,
               to.gpu.up - from.gpu.up, to.compression - from.compression,
               to.transfer - from.transfer, to.waiting - from.waiting, to.mixing - from.mixing);
}

void hs_record_round(hs_metrics *m, int64_t step, hs_costs costs)
{
    m->rounds++;
    write_costs(m, "round", step, costs, m->before);
    m->before = costs;
}

void hs_record_finish(hs_metrics *m, int64_t step, hs_costs costs)
{
    write_costs(m, "finish", step, costs, m->at_start);
}

hearsay_status hs_record_scalar(hs_metrics *m, int64_t step, const char *name, double value)
{
    escaped key = escape(name);
    if (!key.whole || !*name)
        return hs_fail(HEARSAY_ERROR_USAGE, "a scalar's name must be 1 to %d bytes of UTF-8",
                       HS_MAX_NAME);
    if (!m->is_open)
        return HEARSAY_OK;
    /* JSON has no such numbers, and these strings are what float() and Number() read. */
    const char *special = isnan(value) ? "\"NaN\"" : value > 0 ? "\"Infinity\"" : "\"-Infinity\"";
    write_line(m,
               "{\"record\":\"scalar\",\"step\":%" PRId64
               ",\"seconds\":%.6f,\"name\":\"%s\",\"value\":%s}\n",
               step, hs_now() - m->began, key.text,
               isfinite(value) ? hs_print_real(value).text : special);
    return HEARSAY_OK;
}
