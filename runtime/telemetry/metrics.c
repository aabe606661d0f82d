#include "runtime/telemetry/metrics.h"

#include "base/clock.h"
#include "base/files.h"
#include "base/json.h"
#include "runtime/model/model.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* ---- Files ---- */

hs_path hs_output_folder(const hs_config *config, int number)
{
    const char *output = config->settings[HS_OUTPUT].text;
    return number <= 1 ? hs_path_of("%s", output) : hs_path_of("%s/run-%d", output, number);
}

static int create(const hs_config *config, int number, const char *name, int flags, hs_path *path)
{
    hs_path folder = hs_output_folder(config, number);
    *path = hs_path_of("%s/%s", folder.text, name);
    return hs_make_folder(folder.text) ? open(path->text, O_CREAT | O_CLOEXEC | flags, 0666) : -1;
}

static hearsay_status cannot_write(const char *path)
{
    return hs_fail(HEARSAY_ERROR_SYSTEM, "cannot write under run.output (%s): %s", strerror(errno),
                   path);
}

hearsay_status hs_output_claim(const hs_config *config, const hs_logger *logger, int *number)
{
    const char *output = config->settings[HS_OUTPUT].text;
    hs_path path = hs_path_of("%s/config.ini", hs_output_folder(config, *number).text);
    if (*number > 0 && access(path.text, F_OK) == 0)
        return HEARSAY_OK;
    int file;
    *number = 0;
    do
        file = create(config, ++*number, "config.ini", O_WRONLY | O_EXCL, &path);
    while (file < 0 && errno == EEXIST);
    if (file < 0)
        return cannot_write(path.text);
    if (*number > 1)
        hs_log(logger, HS_INFO, "%s holds an earlier run, so this one goes to %s/run-%d", output,
               output, *number);
    hs_text text = {0};
    hs_config_write(config, &text);
    hearsay_status status = hs_text_status(&text);
    bool written = dprintf(file, "%s", hs_text_string(&text)) >= 0;
    if (close(file) != 0 || !written)
        status = cannot_write(path.text);
    hs_text_free(&text);
    return status;
}

hearsay_status hs_output_attach_timeline(hs_timeline *t, const hs_config *config,
                                         const hs_network *network, hs_run run)
{
    hs_path folder = hs_output_folder(config, run.number);
    hs_path path = hs_path_of("%s/timeline.%d.json", folder.text, run.rank);
    if (!t || hs_timeline_attach(t, path.text, run.rank, network->hosts[run.rank]))
        return HEARSAY_OK;
    return cannot_write(path.text);
}

void hs_metrics_close(hs_metrics *m)
{
    if (m->is_open)
        close(m->file);
    m->is_open = false;
    hs_text_free(&m->line);
    hs_text_free(&m->recorded);
    hs_tensorboard_close(&m->board);
}

/* ---- Costs, and their curves ---- */

/* a + sign·b */
static hs_counters combine(hs_counters a, int sign, hs_counters b)
{
    uint64_t times = (uint64_t)sign;
    return (hs_counters){
        a.bytes_sent + times * b.bytes_sent,
        a.bytes_received + times * b.bytes_received,
        a.entries_selected + times * b.entries_selected,
        {.down = a.gpu.down + times * b.gpu.down, .up = a.gpu.up + times * b.gpu.up},
        a.compression + sign * b.compression,
        a.transfer + sign * b.transfer,
        a.waiting + sign * b.waiting,
        a.mixing + sign * b.mixing};
}

static hearsay_status open_board(hs_metrics *m, const hs_config *config, hs_run run)
{
    _Static_assert((int)HS_MAX_NAME <= (int)HS_LONGEST_TAG, "a scalar's name is its tag");
    if (config->settings[HS_TENSORBOARD].number == 0)
        return HEARSAY_OK;
    hs_path folder =
        hs_path_of("%s/tensorboard/rank-%d", hs_output_folder(config, run.number).text, run.rank);
    bool is_open = hs_tensorboard_open(&m->board, folder.text, run.step, m->logger);
    return is_open ? HEARSAY_OK : cannot_write(folder.text);
}

/* TensorBoard keeps the last value of a step, so that has all the step's rounds. */
static void plot_round(hs_metrics *m, int64_t step, hs_counters spent)
{
    hs_counters c = m->plotted = step == m->plotted_step ? combine(m->plotted, 1, spent) : spent;
    m->plotted_step = step;
    const hs_scalar readings[] = {{"hearsay/bytes_sent", (double)c.bytes_sent},
                                  {"hearsay/bytes_received", (double)c.bytes_received},
                                  {"hearsay/compression_seconds", c.compression},
                                  {"hearsay/transfer_seconds", c.transfer},
                                  {"hearsay/waiting_seconds", c.waiting},
                                  {"hearsay/mixing_seconds", c.mixing}};
    _Static_assert(HS_COUNT(readings) <= HS_MOST_SCALARS, "they make one event");
    hs_tensorboard_write(&m->board, step, readings, HS_COUNT(readings));
}

/* ---- Going on from an earlier attempt ---- */

/* Bounded, so that a damaged line can overflow no count or total. */
static double field(const char *line, const char *name)
{
    char key[48], number[32];
    const char *at = hs_format(key, sizeof key, ",\"%s\":", name) > 0 ? strstr(line, key) : NULL;
    at = at ? at + strlen(key) : "";
    double value = 0;
    hs_format(number, sizeof number, "%.*s", (int)strcspn(at, ",}"), at);
    hs_parse_real(number, &value);
    return fmax(-0x1p62, fmin(value, 0x1p62));
}

static uint64_t count_field(const char *line, const char *name)
{
    return (uint64_t)fmax(0, field(line, name));
}

static bool is_record(const char *line, const char *kind)
{
    static const char OPENING[] = "{\"record\":\"";
    return strncmp(line, OPENING, strlen(OPENING)) == 0 &&
           strncmp(line + strlen(OPENING), kind, strlen(kind)) == 0;
}

static hs_counters costs_in(const char *line)
{
    return (hs_counters){
        count_field(line, "bytes_sent"),
        count_field(line, "bytes_received"),
        count_field(line, "entries_selected"),
        {.down = count_field(line, "bytes_from_gpu"), .up = count_field(line, "bytes_to_gpu")},
        field(line, "compression_seconds"),
        field(line, "transfer_seconds"),
        field(line, "waiting_seconds"),
        field(line, "mixing_seconds")};
}

/* So that the finish has the totals of all attempts. */
static void carry_costs(hs_metrics *m, const char *line)
{
    m->rounds = (int64_t)count_field(line, "rounds");
    m->at_start = combine(m->at_start, -1, costs_in(line));
}

/* JSON has no such numbers, and these strings are what float() and Number() read. */
static const char *special(double value)
{
    return isnan(value) ? "\"NaN\"" : value > 0 ? "\"Infinity\"" : "\"-Infinity\"";
}

/* TensorBoard forgets whole steps, so it is given again what stays of the step of the save. This
 * takes the line apart. */
static void plot_again(hs_metrics *m, int64_t step, char *line)
{
    if (is_record(line, "round"))
        plot_round(m, step, costs_in(line));
    char *at = is_record(line, "scalar") ? strstr(line, ",\"name\":") : NULL;
    if (!at || !hs_json_take(&at, ',') || !hs_json_key(&at))
        return;
    hs_scalar scalar = {hs_json_text(&at)};
    if (!scalar.tag || !hs_json_take(&at, ',') || !hs_json_key(&at))
        return;
    at[strcspn(at, "}")] = '\0';
    if (!hs_parse_real(at, &scalar.value))
        scalar.value = strcmp(at, special(INFINITY)) == 0    ? INFINITY
                       : strcmp(at, special(-INFINITY)) == 0 ? -INFINITY
                                                             : NAN;
    hs_tensorboard_write(&m->board, step, &scalar, 1);
}

/* A scalar of that very step may have come before the save or after it, so the program may or may
 * not log it again. It stays, and is noted. */
static bool rewind_to(hs_metrics *m, const char *path, int64_t step)
{
    FILE *file = fopen(path, "re");
    char *line = NULL;
    size_t room = 0;
    off_t kept = 0;
    double seconds = 0;
    for (ssize_t length; file && (length = getline(&line, &room, file)) > 0; kept += length) {
        if (line[length - 1] != '\n' || is_record(line, "finish") ||
            field(line, "step") > (double)step)
            break;
        seconds = fmax(seconds, field(line, "seconds"));
        if (is_record(line, "round"))
            carry_costs(m, line);
        if (field(line, "step") != (double)step)
            continue;
        if (is_record(line, "scalar"))
            hs_append(&m->recorded, "%s", line);
        plot_again(m, step, line);
    }
    free(line);
    m->began -= seconds;
    m->resumed_at = step;
    return file && fclose(file) == 0 && ftruncate(m->file, kept) == 0;
}

/* An earlier attempt may have had more ranks. */
static void rewind_the_absent(const hs_config *config, const hs_logger *logger, hs_run run)
{
    for (run.rank = run.ranks;; run.rank++) {
        hs_path path =
            hs_path_of("%s/metrics.%d.jsonl", hs_output_folder(config, run.number).text, run.rank);
        hs_metrics theirs = {true, open(path.text, O_WRONLY | O_CLOEXEC), logger};
        if (theirs.file < 0)
            return;
        open_board(&theirs, config, run);
        rewind_to(&theirs, path.text, run.step);
        hs_metrics_close(&theirs);
    }
}

/* ---- Records ---- */

/* Ends the line that has been begun, if any. One write for each line: a killed run loses nothing,
 * and a forked child repeats nothing. */
HS_PRINTF(2) static void write_line(hs_metrics *m, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    hs_vappend(&m->line, format, arguments);
    va_end(arguments);
    size_t length = m->line.length;
    m->line.length = 0;
    errno = ENOSPC; /* what a short write means */
    if (m->line.failed || write(m->file, m->line.data, length) != (ssize_t)length) {
        hs_log(m->logger, HS_WARNING, "metrics end here: cannot write them (%s)", strerror(errno));
        hs_metrics_close(m);
    }
}

hearsay_status hs_metrics_open(hs_metrics *m, const hs_config *config, const hs_network *network,
                               const hs_logger *logger, hs_run run, hs_counters counters)
{
    hs_path path;
    int file = create(config, run.number, hs_path_of("metrics.%d.jsonl", run.rank).text,
                      O_WRONLY | O_APPEND, &path);
    if (file < 0)
        return cannot_write(path.text);
    *m = (hs_metrics){true, file, logger, hs_now(), .at_start = counters, .before = counters};
    HS_TRY(open_board(m, config, run));
    if (run.step > 0 && !rewind_to(m, path.text, run.step))
        return cannot_write(path.text);
    if (run.step > 0 && run.rank == 0)
        rewind_the_absent(config, logger, run);
    if (run.step > 0 && lseek(file, 0, SEEK_END) > 0)
        hs_append(&m->line, "{\"record\":\"resume\",\"from_step\":%" PRId64, run.step);
    else
        hs_append(&m->line, "{\"record\":\"start\",\"format\":\"hearsay-metrics\",\"version\":%d",
                  HS_METRICS_VERSION);
    hs_append(&m->line, ",\"rank\":%d,\"ranks\":%d,\"host\":", run.rank, run.ranks);
    hs_append_json(&m->line, network->hosts[run.rank]);
    hs_append(&m->line, ",\"provider\":");
    hs_append_json(&m->line, network->provider);
    write_line(m, ",\"algorithm\":\"%s\",\"parameters\":%zu,\"unix_time\":%lld}\n",
               config->settings[HS_NAME].text, run.parameters, (long long)time(NULL));
    return HEARSAY_OK;
}

static void write_costs(hs_metrics *m, const char *record, int64_t step, hs_counters c)
{
    if (!m->is_open)
        return;
    write_line(
        m,
        "{\"record\":\"%s\",\"step\":%" PRId64 ",\"seconds\":%.6f,\"rounds\":%" PRId64
        ",\"bytes_sent\":%" PRIu64 ",\"bytes_received\":%" PRIu64 ",\"bytes_from_gpu\":%" PRIu64
        ",\"bytes_to_gpu\":%" PRIu64 ",\"entries_selected\":%" PRIu64
        ",\"compression_seconds\":%.6f,\"transfer_seconds\":%.6f,\"waiting_seconds\":%.6f,"
        "\"mixing_seconds\":%.6f}\n",
        record, step, hs_now() - m->began, m->rounds, c.bytes_sent, c.bytes_received, c.gpu.down,
        c.gpu.up, c.entries_selected, c.compression, c.transfer, c.waiting, c.mixing);
}

void hs_metrics_round(hs_metrics *m, int64_t step, hs_counters counters)
{
    m->rounds++;
    if (!m->is_open)
        return;
    hs_counters spent = combine(counters, -1, m->before);
    m->before = counters;
    write_costs(m, "round", step, spent);
    plot_round(m, step, spent);
}

void hs_metrics_finish(hs_metrics *m, int64_t step, hs_counters counters)
{
    write_costs(m, "finish", step, combine(counters, -1, m->at_start));
}

void hs_metrics_sample(hs_metrics *m, int64_t step, const float *values, size_t count)
{
    if (!m->is_open)
        return;
    hs_append(&m->line,
              "{\"record\":\"sample\",\"step\":%" PRId64 ",\"seconds\":%.6f,\"values\":", step,
              hs_now() - m->began);
    for (size_t i = 0; i < count; i++) {
        if (isfinite(values[i]))
            hs_append(&m->line, "%c%.9g", i ? ',' : '[', (double)values[i]);
        else
            hs_append(&m->line, "%c%s", i ? ',' : '[', special(values[i]));
    }
    write_line(m, "]}\n");
}

hearsay_status hs_metrics_scalar(hs_metrics *m, int64_t step, const char *name, double value)
{
    if (!*name || strlen(name) > HS_MAX_NAME || !hs_is_utf8(name))
        return hs_fail(HEARSAY_ERROR_USAGE, "a scalar's name must be 1 to %d bytes of UTF-8",
                       HS_MAX_NAME);
    if (!m->is_open)
        return HEARSAY_OK;
    hs_append(&m->line, "{\"record\":\"scalar\",\"step\":%" PRId64 ",\"seconds\":%.6f", step,
              hs_now() - m->began);
    size_t name_at = m->line.length;
    hs_append(&m->line, ",\"name\":");
    hs_append_json(&m->line, name);
    if (step == m->resumed_at && !m->line.failed &&
        strstr(hs_text_string(&m->recorded), m->line.data + name_at)) {
        m->line.length = 0;
        return HEARSAY_OK;
    }
    write_line(m, ",\"value\":%s}\n", isfinite(value) ? hs_print_real(value).text : special(value));
    hs_tensorboard_write(&m->board, step, &(hs_scalar){name, value}, 1);
    return HEARSAY_OK;
}
