/* `hearsay bench`: reads the command line, opens a session, and runs the benchmarks of
 * tools/bench/. */
#include "tools/bench/bench.h"
#include "tools/commands.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { ONLY, SIZES, PARAMETERS, TENSORS, SECONDS };

static const hs_unit COUNTS[] = {{"", 1}, {"k", 1e3}, {"M", 1e6}, {"G", 1e9}, {0}};

static bool read_names(const char *list, hs_bench *b)
{
    for (b->chosen = 0;; list++) {
        size_t length = strcspn(list, ","), i = 0;
        while (i < HS_BENCH_NAMES &&
               (strncmp(list, hs_bench_names[i], length) != 0 || hs_bench_names[i][length] != '\0'))
            i++;
        b->chosen |= 1U << i;
        list += length;
        if (i == HS_BENCH_NAMES || *list == '\0')
            return i < HS_BENCH_NAMES;
    }
}

/* Reads a count such as 4096, 1e8 or 25M, and rounds it to a whole number. */
static bool read_count(const hs_flag *f, const char *text, size_t length, int64_t *count)
{
    double number;
    bool is_valid = length < 32 && hs_command_quantity(text, length, f->units, &number) &&
                    round(number) >= f->least && round(number) <= f->most;
    *count = is_valid ? llround(number) : 0;
    return is_valid;
}

static bool read_sizes(const hs_flag *f, const char *list, hs_bench *b)
{
    for (b->size_count = 0; b->size_count < HS_MAX_SIZES; list++) {
        size_t length = strcspn(list, ",");
        if (!read_count(f, list, length, &b->sizes[b->size_count++]))
            return false;
        list += length;
        if (*list == '\0')
            return true;
    }
    return false;
}

static bool read_flag(const hs_arguments *a, hs_bench *b)
{
    const hs_flag *f = &a->command->flags[a->flag];
    if (a->flag == ONLY || a->flag == SIZES)
        return a->flag == ONLY ? read_names(a->value, b) : read_sizes(f, a->value, b);
    if (a->flag == SECONDS)
        return hs_parse_real(a->value, &b->seconds) && b->seconds >= 0;
    return read_count(f, a->value, strlen(a->value),
                      a->flag == TENSORS ? &b->tensors : &b->parameters);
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
    if (b->chosen >> HS_BENCH_TRANSPORT & 1)
        HS_TRY(hs_bench_transport(h, b));
    return hs_bench_named(h, b);
}

static int bench_main(hs_arguments *a)
{
    hs_bench b = {{4, 64, 1 << 10, 16 << 10, 256 << 10, 4 << 20, 64 << 20}, 7, 25000000, 1, 1, ~0U};
    /* The last flag that would be out of place without a file, and the last with a file. */
    const char *file = NULL, *misplaced[2] = {0};
    while (hs_arguments_next(a)) {
        if (a->flag == HS_OPERAND && !file && !strchr(a->word, '='))
            file = a->operands[--a->operand_count];
        if (a->flag == HS_UNKNOWN_FLAG || (a->flag >= 0 && !read_flag(a, &b)))
            return hs_arguments_refuse(a);
        if (a->flag >= 0 && a->flag != SECONDS)
            misplaced[a->flag == ONLY || a->flag == SIZES] = a->word;
    }
    if (misplaced[file != NULL])
        return hs_fail(HS_BAD_COMMAND, "%s is for a run %s an experiment file",
                       misplaced[file != NULL], file ? "without" : "with");
    char **overrides = a->operands;
    for (int i = 0; !file && i < a->operand_count; i++)
        if (strncasecmp(overrides[i], "algorithm.", 10) == 0 ||
            strncasecmp(overrides[i], "compression.", 12) == 0)
            return hs_fail(HS_BAD_COMMAND, "%s is for a run with an experiment file", overrides[i]);
    if (b.tensors > b.parameters)
        return hs_fail(HS_BAD_COMMAND, "there cannot be more tensors than parameters");
    /* The word before the first operand is the command's name, which is free to reuse. */
    overrides[-1] = "algorithm.name=none";
    hearsay_session *h;
    hearsay_status status =
        file ? hearsay_open_with(&h, file, a->operand_count, overrides)
             : hearsay_open_with(&h, "/dev/null", a->operand_count + 1, overrides - 1);
    if (status == HEARSAY_OK)
        status = run(h, &b, file != NULL);
    if (status < 0) /* at once, since closing the session may wait for the other ranks */
        fprintf(stderr, "hearsay: %s\n", hearsay_last_error());
    hearsay_close(h);
    return status < 0;
}

const hs_command hs_bench_command = {
    "bench",
    bench_main,
    "hearsay bench [--only NAME,...] [--sizes BYTES,...] [--seconds S] [section.key=value...]\n"
    "       hearsay bench FILE [--parameters N] [--tensors N] [--seconds S] [section.key=value...]",
    "times the collectives, or with FILE one round of that experiment on a model of\n"
    "         25M parameters. Start it as the ranks of a job. It spends about --seconds (1)\n"
    "         on each figure, and checks the results. --only picks among allreduce, reduce,\n"
    "         broadcast, neighbour_mean, barrier, reduce_scatter, allgather, gather, scatter,\n"
    "         alltoall, send, sparse_allreduce, many (1000 small all-reduces against one) and\n"
    "         rounds (the three that training is made of).",
    .flags[ONLY] = {"--only", "NAME,...", "the collectives to time (all)",
                    "names of collectives, such as allgather,many"},
    .flags[SIZES] = {"--sizes", "BYTES,...", "the sizes of the vectors (4 bytes to 64 MiB)",
                     "up to 32 sizes of at least 4 bytes, such as 1k,100M", COUNTS, 4, 1e13},
    .flags[PARAMETERS] = {"--parameters", "N", "the size of the model, with FILE (25M)",
                          "a count, such as 25M", COUNTS, 1, 1e13},
    .flags[TENSORS] = {"--tensors", "N", "the model's tensors, with FILE (1)",
                       "a count, such as 100", COUNTS, 1, 1e13},
    .flags[SECONDS] = {"--seconds", "S", "the time for each figure (1)", "a number of seconds"}};
