#include "tools/report/diagnostics.h"
#include "tools/report/html.h"

#include "base/memory.h"

#include <string.h>

/* A spreadsheet would run what begins like a formula, so that gets its mark for text. */
static void add_cell(hs_text *out, const char *text)
{
    hs_append(out, "\"%s", *text && strchr("=+-@\t\r", *text) ? "'" : "");
    for (size_t length; *text; text += length + (text[length] != '\0')) {
        length = strcspn(text, "\"");
        hs_append(out, "%.*s%s", (int)length, text, text[length] ? "\"\"" : "");
    }
    hs_append(out, "\",");
}

static void add_rows(hs_text *out, const hs_run_data *h, const char *kind, const char *name,
                     int rank, const hs_point *points, size_t count)
{
    hs_text lead = {0};
    add_cell(&lead, h->folder);
    hs_append(&lead, "%s,", kind);
    add_cell(&lead, name);
    if (rank >= 0)
        hs_append(&lead, "%d", rank);
    for (size_t i = 0; i < count; i++)
        hs_append(out, "%s,%.0f,%.6f,%.0f,%.15g\n", hs_text_string(&lead), points[i].step,
                  points[i].seconds, points[i].bytes, points[i].value);
    out->failed |= lead.failed;
    hs_text_free(&lead);
}

void hs_write_csv(hs_text *out, const hs_run_data *runs, size_t count)
{
    static const char *const parts[] = {"program", "compression", "mixing", "waiting"};
    hs_append(out, "run,kind,name,rank,step,seconds,bytes_sent,value\n");
    for (const hs_run_data *h = runs; h < runs + count; h++) {
        for (const hs_series *s = h->scalars; s < h->scalars + h->scalar_count; s++)
            add_rows(out, h, "scalar", s->name, -1, s->points, s->count);
        add_rows(out, h, "disagreement", "", -1, h->disagreement.points, h->disagreement.count);
        for (int rank = 0; rank < h->rank_count; rank++) {
            const hs_rank_totals *a = &h->ranks[rank];
            double seconds[] = {hs_own_seconds(a), a->compression, a->mixing, a->waiting};
            for (size_t i = 0; i < HS_COUNT(parts); i++)
                add_rows(out, h, "time", parts[i], rank,
                         &(hs_point){a->step, a->seconds, a->bytes, seconds[i]}, 1);
        }
    }
}
