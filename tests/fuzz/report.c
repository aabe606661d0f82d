/* Fuzzes `hearsay report`. The input is the metrics of two ranks, with FUZZ_NEXT between them. */
#include "tests/fuzz/fuzz.h"

#include "tools/report/formats.h"

/* Every row must have as many cells as the first. */
static void check_table(hs_text *table)
{
    size_t columns = 0, cells = 1;
    bool is_quoted = false;
    for (const char *at = hs_text_string(table); *at; at++) {
        is_quoted ^= *at == '"';
        cells += !is_quoted && *at == ',';
        if (!is_quoted && *at == '\n') {
            FUZZ_ASSERT(columns == 0 || cells == columns);
            columns = cells;
            cells = 1;
        }
    }
    FUZZ_ASSERT(columns > 1 && cells == 1 && !is_quoted);
    hs_text_free(table);
}

static void check_formats(const hs_legend *legend, FILE *log)
{
    hs_text page = {0}, csv = {0}, tidy = {0}, summary = {0};
    hs_targets targets = {0};
    FUZZ_ASSERT(hs_targets_add(&targets, "loss<=2") == HEARSAY_OK);
    hs_html_write(&page, legend, log);
    FUZZ_ASSERT(!strstr(hs_text_string(&page), "<script"));
    hs_text_free(&page);
    hs_csv_write(&csv, legend->runs, legend->count);
    check_table(&csv);
    FUZZ_ASSERT(hs_tidy_write(&tidy, legend, log) == HEARSAY_OK);
    check_table(&tidy);
    if (fuzz_succeeded(hs_summary_write(&summary, legend, targets, log))) {
        check_table(&summary);
        fuzz_accepted++;
    }
    hs_text_free(&summary);
    free(targets.all);
}

void fuzz_report(const uint8_t *data, size_t size)
{
    static const char config[] = "[algorithm]\nname = diloco\n";
    fuzz_input in = {data, size};
    fuzz_write_file("config.ini", (fuzz_input){(const uint8_t *)config, sizeof config - 1});
    fuzz_write_file("metrics.0.jsonl", fuzz_until(&in, FUZZ_NEXT));
    fuzz_write_file("metrics.1.jsonl", in);
    FILE *log = fopen("/dev/null", "we");
    hs_run_data run = {0};
    hs_legend legend;
    FUZZ_ASSERT(log && hs_run_data_read(&run, ".") == HEARSAY_OK);
    FUZZ_ASSERT(hs_legend_open(&legend, &run, 1) == HEARSAY_OK);
    check_formats(&legend, log);
    free(legend.curves);
    hs_run_data_free(&run);
    fclose(log);
}
