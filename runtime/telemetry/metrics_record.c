#include "runtime/telemetry/metrics_record.h"

#include "base/json.h"

#include <stdlib.h>
#include <string.h>

/* Also "NaN" and the infinities. The command runs in the C locale. */
static bool read_number(char **at, double *number)
{
    bool is_quoted = hs_json_take(at, '"');
    const char *first = *at;
    *number = strtod(first, at);
    return *at != first && (!is_quoted || hs_json_take(at, '"'));
}

static bool read_values(char **at, hs_metrics_record *r)
{
    r->value_count = 0;
    for (char before = '['; r->value_count < HS_CONSENSUS_PROBE_ENTRIES && hs_json_take(at, before);
         before = ',')
        if (!read_number(at, &r->values[r->value_count++]))
            return false;
    return hs_json_take(at, ']');
}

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

static bool read_field(char **at, const char *key, hs_metrics_record *r)
{
    static const struct {
        const char *key;
        size_t offset;
    } numbers[] = {{"step", offsetof(hs_metrics_record, step)},
                   {"seconds", offsetof(hs_metrics_record, seconds)},
                   {"ranks", offsetof(hs_metrics_record, ranks)},
                   {"value", offsetof(hs_metrics_record, value)},
                   {"bytes_sent", offsetof(hs_metrics_record, bytes)},
                   {"compression_seconds", offsetof(hs_metrics_record, compression)},
                   {"waiting_seconds", offsetof(hs_metrics_record, waiting)},
                   {"mixing_seconds", offsetof(hs_metrics_record, mixing)}};
    for (size_t i = 0; i < HS_COUNT(numbers); i++)
        if (*key == *numbers[i].key && strcmp(key, numbers[i].key) == 0)
            return read_number(at, (double *)((char *)r + numbers[i].offset));
    const char **text = strcmp(key, "record") == 0 ? &r->kind
                        : strcmp(key, "name") == 0 ? &r->name
                        : strcmp(key, "host") == 0 ? &r->host
                                                   : NULL;
    if (text)
        return (*text = hs_json_text(at)) != NULL;
    return strcmp(key, "values") == 0 ? read_values(at, r) : skip_value(at);
}

static bool is_amount(double number)
{
    return number >= 0 && number <= 0x1p62;
}

bool hs_metrics_record_parse(char *line, hs_metrics_record *r)
{
    *r = (hs_metrics_record){"", "", ""};
    for (char before = '{'; hs_json_take(&line, before); before = ',') {
        const char *key = hs_json_key(&line);
        if (!key || !read_field(&line, key, r))
            return false;
    }
    const double amounts[] = {r->step, r->seconds, r->bytes, r->compression, r->waiting, r->mixing};
    for (size_t i = 0; i < HS_COUNT(amounts); i++)
        if (!is_amount(amounts[i]))
            return false;
    return hs_json_take(&line, '}') && hs_json_take(&line, '\0') && *r->kind;
}
