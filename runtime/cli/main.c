#include "base/text.h"
#include "runtime/cli/commands.h"
#include "transport/transport.h"

#include <stdio.h>
#include <string.h>

static const char HELP[] =
    "usage: hearsay run -n N [--grace SECONDS] -- PROGRAM [ARGUMENT...]\n"
    "       hearsay check FILE [-n N] [section.key=value...]\n"
    "       hearsay bench [--sizes BYTES,...] [--seconds S] [section.key=value...]\n"
    "       hearsay bench FILE [--parameters N] [--tensors N] [--seconds S] "
    "[section.key=value...]\n"
    "       hearsay options\n"
    "       hearsay --version\n"
    "\n"
    "run      starts N ranks of PROGRAM on this machine. Once one has failed, the\n"
    "         others have --grace seconds (10) to end by themselves.\n"
    "check    validates an experiment for N ranks (1), and explains it.\n"
    "bench    times the collectives, or with FILE one round of that experiment on a model of\n"
    "         25M parameters. Start it as the ranks of a job. It spends about --seconds (1)\n"
    "         on each figure, and checks the results.\n"
    "options  lists every key of an experiment file.\n"
    "\n"
    "example: hearsay run -n 4 -- hearsay-mlp choco.ini train.epochs=1\n"
    "         srun -N4 hearsay bench choco.ini --parameters 100M\n";

int hs_usage_error(const char *format, ...)
{
    char text[HS_ERROR_BYTES];
    va_list arguments;
    va_start(arguments, format);
    hs_vformat(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "hearsay: %s; see `hearsay --help`\n", text);
    return HS_EXIT_USAGE;
}

bool hs_read_rank_count(const char *text, int *ranks)
{
    int64_t number;
    if (!text || !hs_parse_whole(text, &number) || number < 1 || number > HS_MAX_RANKS) {
        hs_usage_error("-n needs a number of ranks from 1 to %d, not '%s'", HS_MAX_RANKS,
                       text ? text : "");
        return false;
    }
    *ranks = (int)number;
    return true;
}

static bool asks_for_help(const char *word)
{
    return word && (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0);
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        fputs(HELP, stderr);
        return HS_EXIT_USAGE;
    }
    if (asks_for_help(argv[1]) || asks_for_help(argv[2]) || strcmp(argv[1], "help") == 0)
        return fputs(HELP, stdout) < 0;
    if (strcmp(argv[1], "--version") == 0)
        return puts("hearsay " HEARSAY_VERSION) < 0;
    if (strcmp(argv[1], "run") == 0)
        return hs_run_command(argc - 2, argv + 2);
    if (strcmp(argv[1], "check") == 0)
        return hs_check_command(argc - 2, argv + 2);
    if (strcmp(argv[1], "bench") == 0)
        return hs_bench_command(argc - 2, argv + 2);
    if (strcmp(argv[1], "options") == 0)
        return hs_options_command(argc - 2, argv + 2);
    return hs_usage_error("there is no command '%s'", argv[1]);
}
