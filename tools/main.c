/* The `hearsay` program: finds the command that the first word names, and prints the help and
 * the commands' errors. */
#include "base/memory.h"
#include "tools/commands.h"
#include "tools/supervisor/job.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { EXIT_USAGE = 2 };

/* In the order of the overview. */
static const hs_command *const COMMANDS[] = {
    &hs_run_command,     &hs_batch_command,  &hs_check_command,  &hs_simulate_command,
    &hs_bench_command,   &hs_sweep_command,  &hs_report_command, &hs_doctor_command,
    &hs_inspect_command, &hs_export_command, &hs_options_command};

static int print_overview(FILE *out)
{
    for (const hs_command *const *c = COMMANDS; c < COMMANDS + HS_COUNT(COMMANDS); c++)
        fprintf(out, "%-6s %s\n", c == COMMANDS ? "usage:" : "", (*c)->usage);
    fputs("       hearsay --version\n\n", out);
    for (const hs_command *const *c = COMMANDS; c < COMMANDS + HS_COUNT(COMMANDS); c++)
        fprintf(out, "%-8s %s\n", (*c)->name, (*c)->summary);
    fputs("\nexample: hearsay run -n 4 -- hearsay-mlp choco.ini train.epochs=1\n"
          "         srun -N4 hearsay bench choco.ini --parameters 100M\n"
          "         hearsay sweep bmuf.ini -o runs -n 4 algorithm.period={8,32} -- hearsay-mlp\n"
          "         hearsay report runs\n"
          "         srun -N4 hearsay doctor\n",
          out);
    return 0;
}

static int print_help(const hs_command *c)
{
    printf("usage: %s\n\n%-8s %s\n%s", c->usage, c->name, c->summary, c->flags->name ? "\n" : "");
    for (const hs_flag *f = c->flags; f->name; f++)
        printf("  %s %-*s %s\n", f->name, 19 - (int)strlen(f->name), f->value ? f->value : "",
               f->help);
    return 0;
}

static bool asks_for_help(const char *word)
{
    return word && (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0);
}

/* Returns what an hs_command's `run` does. */
static int dispatch(int argc, char **argv)
{
    for (const hs_command *const *c = COMMANDS; c < COMMANDS + HS_COUNT(COMMANDS); c++) {
        hs_arguments arguments = {*c, argc - 2, argv + 2};
        if (strcmp(argv[1], (*c)->name) == 0)
            return asks_for_help(argv[2]) ? print_help(*c) : (*c)->run(&arguments);
    }
    if (strcmp(argv[1], HS_TASK_COMMAND) == 0)
        return hs_job_run_task(argc - 2, argv + 2);
    if (asks_for_help(argv[1]) || asks_for_help(argv[2]) || strcmp(argv[1], "help") == 0)
        return print_overview(stdout);
    if (strcmp(argv[1], "--version") == 0)
        return puts("hearsay " HEARSAY_VERSION) < 0;
    return hs_fail(HS_BAD_COMMAND, "there is no command '%s'", argv[1]);
}

/* The next file to be opened would take the number of a closed standard stream, and receive its
 * text. This fills the number with a file that refuses every write. */
static void reserve_standard_streams(void)
{
    int file;
    do
        file = open("/dev/null", O_RDONLY);
    while (file >= 0 && file <= STDERR_FILENO);
    if (file >= 0)
        close(file);
}

/* A command whose output is lost has failed. Only the flush that fails leaves a reason. */
static int check_output(int status)
{
    errno = 0;
    if ((fflush(stdout) == 0 && !ferror(stdout)) || status < 0)
        return status;
    fprintf(stderr, "hearsay: cannot write to standard output%s%s\n", errno ? ": " : "",
            errno ? strerror(errno) : "");
    return status ? status : 1;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    reserve_standard_streams();
    int status = check_output(dispatch(argc, argv));
    if (status >= 0)
        return status;
    fprintf(stderr, "hearsay: %s%s\n", hearsay_last_error(),
            status == HS_BAD_COMMAND ? "; see `hearsay --help`" : "");
    return status == HS_BAD_COMMAND ? EXIT_USAGE : 1;
}
