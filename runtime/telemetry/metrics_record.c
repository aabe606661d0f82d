#include "runtime/telemetry/metrics_record.h"

#include "base/json.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <time.h>

enum { VERSION = 1 };

/* A field that a round or a finish has. A count is a uint64_t, and anything else is a double. */
typedef struct {
    const char *key;
    size_t offset;
    bool is_count;
    bool is_strict; /* a value that is no number from 0 to 2^62 makes the line a damaged one */
} measure;

/* In the order of the line. The strict ones are those that `hearsay report` depends on. */
static const measure MEASURES[] = {
    {"step", offsetof(hs_metrics_record, step), false, true},
    {"seconds", offsetof(hs_metrics_record, seconds), false, true},
    {"rounds", offsetof(hs_metrics_record, rounds), true, false},
    {"bytes_sent", offsetof(hs_metrics_record, counters.bytes_sent), true, true},
    {"bytes_received", offsetof(hs_metrics_record, counters.bytes_received), true, false},
    {"bytes_from_gpu", offsetof(hs_metrics_record, counters.gpu.down), true, false},
    {"bytes_to_gpu", offsetof(hs_metrics_record, counters.gpu.up), true, false},
    {"entries_selected", offsetof(hs_metrics_record, counters.entries_selected), true, false},
    {"compression_seconds", offsetof(hs_metrics_record, counters.compression), false, true},
    {"transfer_seconds", offsetof(hs_metrics_record, counters.transfer), false, false},
    {"waiting_seconds", offsetof(hs_metrics_record, counters.waiting), false, true},
    {"mixing_seconds", offsetof(hs_metrics_record, counters.mixing), false, true}};

/* ---- Writing ---- */

/* JSON has no such numbers. Python's float() and JavaScript's Number() read these strings. */
static const char *non_finite(double value)
{
    return isnan(value) ? "\"NaN\"" : value > 0 ? "\"Infinity\"" : "\"-Infinity\"";
}

static void append_opening(hs_text *out, const hs_metrics_record *r)
{
    if (strcmp(r->kind, "resume") == 0)
        hs_append(out, ",\"from_step\":%.0f", r->step);
    else
        hs_append(out, ",\"format\":\"hearsay-metrics\",\"version\":%d", VERSION);
    hs_append(out, ",\"rank\":%.0f,\"ranks\":%.0f,\"host\":", r->rank, r->ranks);
    hs_append_json(out, r->host);
    hs_append(out, ",\"provider\":");
    hs_append_json(out, r->provider);
    hs_append(out, ",\"algorithm\":\"%s\",\"parameters\":%zu,\"unix_time\":%lld", r->algorithm,
              r->parameters, (long long)time(NULL));
}

/* Every kind but a start and a resume has the step and the seconds, and then its own fields. */
static void append_measurement(hs_text *out, const hs_metrics_record *r)
{
    hs_append(out, ",\"step\":%.0f,\"seconds\":%.6f", r->step, r->seconds);
    if (strcmp(r->kind, "scalar") == 0) {
        hs_append(out, ",\"name\":");
        hs_append_json(out, r->name);
        hs_append(out, ",\"value\":%s",
                  isfinite(r->value) ? hs_print_real(r->value).text : non_finite(r->value));
    } else if (strcmp(r->kind, "sample") == 0) {
        for (int i = 0; i < r->value_count; i++) {
            hs_decimal number;
            hs_format(number.text, sizeof number.text, "%.9g", r->values[i]);
            hs_append(out, "%s%s", i ? "," : ",\"values\":[",
                      isfinite(r->values[i]) ? number.text : non_finite(r->values[i]));
        }
        hs_append(out, "]");
    } else {
        for (const measure *m = MEASURES + 2; m < MEASURES + HS_COUNT(MEASURES); m++) {
            const void *field = (const char *)r + m->offset;
            if (m->is_count)
                hs_append(out, ",\"%s\":%" PRIu64, m->key, *(const uint64_t *)field);
            else
                hs_append(out, ",\"%s\":%.6f", m->key, *(const double *)field);
        }
    }
}

void hs_metrics_record_append(hs_text *out, const hs_metrics_record *r)
{
    hs_append(out, "{\"record\":\"%s\"", r->kind);
    if (strcmp(r->kind, "start") == 0 || strcmp(r->kind, "resume") == 0)
        append_opening(out, r);
    else
        append_measurement(out, r);
    hs_append(out, "}\n");
}

/* ---- Reading ---- */

static bool read_values(char **at, hs_metrics_record *r)
{
    r->value_count = 0;
    for (char before = '['; r->value_count < HS_CONSENSUS_PROBE_ENTRIES && hs_json_take(at, before);
         before = ',')
        if (!hs_json_real(at, &r->values[r->value_count++]))
            return false;
    return hs_json_take(at, ']');
}

/* Moves to the comma or brace that ends a value of any type. */
static bool skip_value(char **at)
{
    bool in_string = false;
    for (int depth = 0; **at; ++*at) {
        if (in_string && **at == '\\' && (*at)[1])
            ++*at;
        else if (**at == '"')
            in_string = !in_string;
        else if (!in_string && depth == 0 && (**at == ',' || **at == '}'))
            return true;
        else if (!in_string)
            depth += (**at == '[' || **at == '{') - (**at == ']' || **at == '}');
    }
    return false;
}

static bool read_measure(char **at, const measure *m, hs_metrics_record *r)
{
    char *end = *at;
    double number;
    bool is_number = hs_json_real(&end, &number) && isfinite(number);
    double clamped = is_number ? fmax(-0x1p62, fmin(number, 0x1p62)) : 0;
    void *field = (char *)r + m->offset;
    if (m->is_count)
        *(uint64_t *)field = (uint64_t)fmax(0, clamped);
    else
        *(double *)field = clamped;
    if (!m->is_strict)
        return skip_value(at);
    *at = end;
    return is_number && number >= 0 && number == clamped;
}

static bool read_field(char **at, const char *key, hs_metrics_record *r)
{
    for (const measure *m = MEASURES; m < MEASURES + HS_COUNT(MEASURES); m++)
        if (*key == *m->key && strcmp(key, m->key) == 0)
            return read_measure(at, m, r);
    if (strcmp(key, "value") == 0 || strcmp(key, "ranks") == 0)
        return hs_json_real(at, *key == 'v' ? &r->value : &r->ranks);
    const char **field = strcmp(key, "record") == 0 ? &r->kind
                         : strcmp(key, "name") == 0 ? &r->name
                         : strcmp(key, "host") == 0 ? &r->host
                                                    : NULL;
    if (!field)
        return strcmp(key, "values") == 0 ? read_values(at, r) : skip_value(at);
    const char *text = hs_json_text(at);
    *field = text ? text : "";
    return text != NULL;
}

bool hs_metrics_record_parse(char *line, hs_metrics_record *r)
{
    *r = (hs_metrics_record){"", .name = "", .host = ""};
    bool is_sound = true;
    for (char before = '{'; line; before = ',') {
        const char *key = hs_json_take(&line, before) ? hs_json_key(&line) : NULL;
        if (!key || !read_field(&line, key, r)) {
            is_sound = false;
            line = strstr(line, ",\""); /* A run that resumes still uses the later fields. */
        } else if (hs_json_take(&line, '}'))
            return is_sound && hs_json_take(&line, '\0') && *r->kind;
    }
    return false;
}
