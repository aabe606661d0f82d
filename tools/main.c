#include "base/memory.h"
#include "base/text.h"
#include "tools/commands.h"
#include "transport/transport.h"

#include <stdio.h>
#include <string.h>

static const char HELP[] =
    "usage: hearsay run -n N [--grace SECONDS] -- PROGRAM [ARGUMENT...]\n"
    "       hearsay check FILE [-n N] [section.key=value...]\n"
    "       hearsay simulate FILE -n N [--parameters 25M] [--bandwidth 10gbit] [--latency 50us]\n"
    "                [--memcpy 5GB/s] [--step TIME] [--rounds R] [section.key=value...]\n"
    "       hearsay simulate FILE -n N --faults RUNS [--seed 1] [section.key=value...]\n"
    "       hearsay bench [--only NAME,...] [--sizes BYTES,...] [--seconds S] "
    "[section.key=value...]\n"
    "       hearsay bench FILE [--parameters N] [--tensors N] [--seconds S] "
    "[section.key=value...]\n"
    "       hearsay sweep FILE... -o FOLDER -n N [--seeds 1,2,3] [section.key=value...]\n"
    "                [--slurm [--OPTION=VALUE...]] -- PROGRAM [ARGUMENT...]\n"
    "       hearsay report RUN... [-o FILE] [--csv | --plot NAME[:steps|:seconds|:bytes]]\n"
    "       hearsay doctor [--directory DIR] [--timeout 20] [transport.provider=NAME]\n"
    "                [transport.interface=NAME]\n"
    "       hearsay inspect CHECKPOINT\n"
    "       hearsay export CHECKPOINT MODEL.safetensors\n"
    "       hearsay options\n"
    "       hearsay --version\n"
    "\n"
    "run      starts N ranks of PROGRAM on this machine. Once one has failed, the others\n"
    "         have --grace seconds (10) to end by themselves, unless the run is to continue.\n"
    "check    validates an experiment for N ranks (1), and explains it.\n"
    "simulate predicts a round's time, traffic and consensus rate on N ranks. --step is the\n"
    "         time of one training step. With --faults it tries seeded deaths and partitions.\n"
    "bench    times the collectives, or with FILE one round of that experiment on a model of\n"
    "         25M parameters. Start it as the ranks of a job. It spends about --seconds (1)\n"
    "         on each figure, and checks the results. --only picks among allreduce, reduce,\n"
    "         broadcast, neighbour_mean, barrier, reduce_scatter, allgather, gather, scatter,\n"
    "         alltoall, send, sparse_allreduce, many (1000 small all-reduces against one) and\n"
    "         rounds (the three that training is made of).\n"
    "sweep    runs PROGRAM on each FILE, for each seed and each value of a key that is given\n"
    "         several times, here or as a Slurm array. It leaves out what is finished already.\n"
    "report   draws runs or whole sweeps on one page (report.html). --csv prints their\n"
    "         numbers, and --plot one scalar or the disagreement as an SVG figure.\n"
    "doctor   examines providers, GPUs, limits and a shared directory (.), and as the ranks\n"
    "         of a job also the links. It names each problem with its remedy.\n"
    "inspect  verifies and describes a checkpoint, or the latest in a directory.\n"
    "export   writes the mean of its ranks' models.\n"
    "options  lists every key of an experiment file.\n"
    "\n"
    "example: hearsay run -n 4 -- hearsay-mlp choco.ini train.epochs=1\n"
    "         srun -N4 hearsay bench choco.ini --parameters 100M\n"
    "         hearsay sweep bmuf.ini -o runs -n 4 algorithm.period={8,32} -- hearsay-mlp\n"
    "         hearsay report runs\n"
    "         srun -N4 hearsay doctor\n";

static const struct {
    const char *name;
    int (*run)(int count, char **words);
} COMMANDS[] = {
    {"run", hs_run_command},           {"check", hs_check_command},
    {"simulate", hs_simulate_command}, {"bench", hs_bench_command},
    {"inspect", hs_inspect_command},   {"export", hs_export_command},
    {"options", hs_options_command},   {"sweep", hs_sweep_command},
    {"report", hs_report_command},     {"doctor", hs_doctor_command},
};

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
    for (size_t i = 0; i < HS_COUNT(COMMANDS); i++)
        if (strcmp(argv[1], COMMANDS[i].name) == 0)
            return COMMANDS[i].run(argc - 2, argv + 2);
    return hs_usage_error("there is no command '%s'", argv[1]);
}
