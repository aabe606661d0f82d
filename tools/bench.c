/* `hearsay bench`: its arguments, and the arithmetic of repeated timings. */
#include "tools/bench/bench.h"

#include "base/clock.h"
#include "tools/commands.h"

#include <hearsay/collectives.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

hearsay_status hs_agree_on_turns(hearsay_session *h, const hs_bench *b, double once, int *turns)
{
    HS_TRY(hearsay_average(h, &once, 1));
    *turns = (int)fmax(3, fmin(b->seconds / once, HS_MOST_TURNS)) | 1;
    return HEARSAY_OK;
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

hearsay_status hs_summarise(hearsay_session *h, double *times, int count, double summary[3])
{
    qsort(times, (size_t)count, sizeof *times, ascending);
    summary[0] = times[count / 2];
    summary[1] = times[0];
    summary[2] = times[count - 1];
    return hearsay_average(h, summary, 3);
}

hearsay_status hs_print_figure(hearsay_session *h, const hs_bench *b, hs_figure *f)
{
    double times[HS_MOST_TURNS], summary[3], began = hs_now();
    int turns;
    HS_TRY(f->time(f->trial, 0, &times[0]));
    HS_TRY(hs_agree_on_turns(h, b, hs_now() - began, &turns));
    for (int turn = 0; turn < turns; turn++)
        HS_TRY(f->time(f->trial, 1 + (size_t)turn, &times[turn]));
    hearsay_collective slowest = {HEARSAY_ALLREDUCE, "times",         times,
                                  (size_t)turns,     HEARSAY_FLOAT64, HEARSAY_MAX};
    HS_TRY(hearsay_begin(h, &slowest, NULL));
    HS_TRY(hs_summarise(h, times, turns, summary));
    f->median = summary[0];
    if (hearsay_rank(h) == 0)
        printf("| %s | %zu | %.1f | %.1f to %.1f | %.4g |\n", f->label, f->bytes, summary[0] * 1e6,
               summary[1] * 1e6, summary[2] * 1e6, f->sent / summary[0] / 1e6);
    fflush(stdout);
    return HEARSAY_OK;
}

hearsay_status hs_wrong_result(hearsay_session *h, const char *label, size_t bytes)
{
    hs_set_error("%s of %zu bytes gave a wrong result", label, bytes);
    return hs_engine_fail(h->engine, HEARSAY_ERROR_SYSTEM);
}

/* What --only calls the rows of hs_bench_patterns. */
static const char PATTERNS[] = "rounds";

/* How often a list that is set apart by commas has `name`, or with NULL any name. */
static int count_in(const char *list, const char *name)
{
    for (int count = 0;; list++) {
        size_t length = strcspn(list, ",");
        count += !name || (strlen(name) == length && strncmp(list, name, length) == 0);
        list += length;
        if (*list == '\0')
            return count;
    }
}

bool hs_bench_wants(const hs_bench *b, const char *name)
{
    return !b->only || count_in(b->only, name) > 0;
}

static bool read_names(const char *list, hs_bench *b)
{
    int known = count_in(list, PATTERNS);
    for (size_t i = 0; hs_bench_name(i); i++)
        known += count_in(list, hs_bench_name(i));
    b->only = list;
    return known == count_in(list, NULL);
}

/* Such as 4096, 1e8 or 25M. */
static bool read_amount(const char *text, size_t length, int64_t least, int64_t *amount)
{
    char digits[32];
    const char *suffixes = "kMG", *suffix = length > 0 ? strchr(suffixes, text[length - 1]) : NULL;
    hs_format(digits, sizeof digits, "%.*s", (int)(length - (suffix != NULL)), text);
    double number = 0;
    if (length >= sizeof digits || !hs_parse_real(digits, &number))
        return false;
    number = round(number * (suffix ? pow(1000, (double)(suffix - suffixes + 1)) : 1));
    *amount = (int64_t)fmax(0, fmin(number, 1e15));
    return number >= (double)least && number <= 1e13;
}

static bool read_sizes(const char *list, hs_bench *b)
{
    for (b->size_count = 0; b->size_count < HS_MOST_SIZES; list++) {
        size_t length = strcspn(list, ",");
        if (!read_amount(list, length, sizeof(float), &b->sizes[b->size_count++]))
            return false;
        list += length;
        if (*list == '\0')
            return true;
    }
    return false;
}

/* Returns what the option needs if the value is not that, or else NULL. */
static const char *read_option(const char *name, const char *value, hs_bench *b)
{
    if (strcmp(name, "--sizes") == 0)
        return read_sizes(value, b) ? NULL : "up to 32 sizes of at least 4 bytes, such as 1k,100M";
    if (strcmp(name, "--only") == 0)
        return read_names(value, b) ? NULL : "names of collectives, such as allgather,many";
    if (strcmp(name, "--parameters") == 0)
        return read_amount(value, strlen(value), 1, &b->parameters) ? NULL : "a count, such as 25M";
    if (strcmp(name, "--tensors") == 0)
        return read_amount(value, strlen(value), 1, &b->tensors) ? NULL : "a count, such as 100";
    if (strcmp(name, "--seconds") == 0)
        return hs_parse_real(value, &b->seconds) && b->seconds >= 0 ? NULL : "a number of seconds";
    return "";
}

static hearsay_status run(hearsay_session *h, const hs_bench *b, bool rounds)
{
    if (rounds)
        return hs_bench_rounds(h, b);
    if (hearsay_size(h) == 1)
        return hs_fail(
            HEARSAY_ERROR_CONFIG,
            "one rank has nobody to talk to: start it under srun or `hearsay run -n 2 --`");
    if (hearsay_rank(h) == 0)
        printf("| Collective | Bytes | Median µs | Range | MB/s that a rank sends |\n"
               "| --- | --- | --- | --- | --- |\n");
    if (hs_bench_wants(b, PATTERNS))
        HS_TRY(hs_bench_patterns(h, b));
    return hs_bench_collectives(h, b);
}

int hs_bench_command(int count, char **words)
{
    hs_bench b = {{4, 64, 1 << 10, 16 << 10, 256 << 10, 4 << 20, 64 << 20}, 7, 25000000, 1, 1};
    const char *file = NULL, *misplaced[2] = {0}; /* an option for each half */
    int kept = 0;
    for (int i = 0; i < count; i++) {
        if (words[i][0] == '-') {
            const char *name = words[i], *value = i + 1 < count ? words[++i] : "";
            const char *needs = read_option(name, value, &b);
            if (needs)
                return *needs ? hs_usage_error("%s needs %s, not '%s'", name, needs, value)
                              : hs_usage_error("bench has no option '%s'", name);
            if (strcmp(name, "--seconds") != 0)
                misplaced[strcmp(name, "--sizes") == 0 || strcmp(name, "--only") == 0] = name;
        } else if (!file && !strchr(words[i], '=')) {
            file = words[i];
        } else {
            words[kept++] = words[i];
        }
    }
    if (misplaced[file != NULL])
        return hs_usage_error("%s is for a run %s an experiment file", misplaced[file != NULL],
                              file ? "without" : "with");
    for (int i = 0; !file && i < kept; i++)
        if (strncasecmp(words[i], "algorithm.", 10) == 0 ||
            strncasecmp(words[i], "compression.", 12) == 0)
            return hs_usage_error("%s is for a run with an experiment file", words[i]);
    if (b.tensors > b.parameters)
        return hs_usage_error("there cannot be more tensors than parameters");
    /* The word before the first is the command's name, which is free to reuse. */
    words[-1] = "algorithm.name=none";
    hearsay_session *h;
    hearsay_status status = file ? hearsay_open_with(&h, file, kept, words)
                                 : hearsay_open_with(&h, "/dev/null", kept + 1, words - 1);
    if (status == HEARSAY_OK)
        status = run(h, &b, file != NULL);
    if (status < 0)
        fprintf(stderr, "hearsay: %s\n", hearsay_last_error());
    hearsay_close(h);
    return status < 0;
}
