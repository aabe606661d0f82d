/* `hearsay sweep`: reads the command line, validates every cell before any is written, and then has
 * tools/sweep/ run the cells and print their table. */
#include "tools/sweep/sweep.h"
#include "base/memory.h"
#include "tools/commands.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/file.h>
#include <unistd.h>

/* ---- The request ---- */

static void add(hs_words *list, char *word)
{
    list->words[list->count++] = word;
}

/* An override has a dot before its '=', and no slash, which would make it a path. */
static bool is_override(const char *word)
{
    size_t key = strcspn(word, "=/");
    return word[key] == '=' && memchr(word, '.', key);
}

static bool sets(const char *override, const char *key)
{
    return strncasecmp(override, key, strlen(key)) == 0 && override[strlen(key)] == '=';
}

static hearsay_status read_seeds(hs_sweep *s, char *list)
{
    HS_TRY(HS_ALLOCATE(s->seeds.words, strlen(list) + 1, "the seeds"));
    for (char *seed; (seed = strsep(&list, ","));) {
        if (!*seed || seed[strspn(seed, "0123456789")])
            return hs_fail(HS_BAD_COMMAND,
                           "--seeds needs a list such as 1,2,3, and '%s' is no seed", seed);
        add(&s->seeds, seed);
    }
    return HEARSAY_OK;
}

enum { OUTPUT, RANKS, SEEDS, SLURM };

/* After --slurm, any long flag that the sweep does not take is for sbatch, and so is every
 * --name=value. */
static hearsay_status read_word(hs_sweep *s, hs_arguments *a)
{
    char *word = a->word;
    if (a->flag == RANKS)
        return hs_arguments_check(a);
    bool is_seeds = a->flag == SEEDS && !a->lacks_value, is_joined = strchr(word, '=');
    if (is_seeds && !s->seeds.words && !(is_joined && s->uses_slurm))
        return read_seeds(s, a->value);
    if (is_seeds && !is_joined) /* a second --seeds is unknown, and takes no value */
        optind--;
    if (a->flag == OUTPUT && !a->lacks_value)
        s->output = a->value;
    else if (a->flag == SLURM)
        s->uses_slurm = true;
    else if (s->uses_slurm && strncmp(word, "--", 2) == 0)
        add(&s->slurm, word);
    else if (word[0] == '-')
        return hs_fail(HS_BAD_COMMAND,
                       "sweep has no option '%s', or it lacks its value. Those of sbatch "
                       "follow --slurm, as --name=value",
                       word);
    else if (sets(word, "run.output") || sets(word, "run.seed"))
        return hs_fail(HS_BAD_COMMAND, "sweep sets run.output by -o, and run.seed by --seeds");
    else if (s->uses_slurm && !is_override(word) && access(word, F_OK) != 0)
        return hs_fail(HS_BAD_COMMAND,
                       "there is no file '%s'. Write sbatch's options as --name=value", word);
    else
        add(is_override(word) ? &s->overrides : &s->files, word);
    return HEARSAY_OK;
}

static hearsay_status read_request(hs_sweep *s, hs_arguments *a)
{
    while (hs_arguments_next(a) && strcmp(a->word, "--") != 0)
        HS_TRY(read_word(s, a));
    s->ranks = a->ranks;
    s->program = &a->operands[optind - 1];
    if (s->files.count == 0 || !s->output || !*s->output || s->ranks == 0 || !s->program[0])
        return hs_fail(HS_BAD_COMMAND,
                       "sweep needs an experiment file, -o FOLDER, -n RANKS and -- PROGRAM");
    if (!s->seeds.words)
        s->seeds = (hs_words){hs_allocate(1, sizeof(char *), "the seeds"), 1};
    if (!s->seeds.words ||
        (size_t)hs_grid_count_settings(s) * (size_t)s->seeds.count > HS_MAX_CELLS)
        return hs_fail(HS_BAD_COMMAND, "a sweep may have %d runs at most", HS_MAX_CELLS);
    return HEARSAY_OK;
}

/* ---- The work ---- */

/* Sets `cells`, and fails if two cells would have the same folder. */
static hearsay_status list_cells(hs_sweep *s)
{
    int count = hs_grid_count_settings(s) * s->seeds.count;
    HS_TRY(HS_ALLOCATE(s->cells.words, 2 * (size_t)count, "the runs"));
    char **sorted = s->cells.words + count;
    for (int i = 0; i < count; i++) {
        if (!(sorted[i] = strdup(hs_grid_folder(s, i).text)))
            return hs_fail(HEARSAY_ERROR_SYSTEM, "out of memory for the runs");
        add(&s->cells, sorted[i]);
    }
    hs_words_sort((hs_words){sorted, count});
    for (int i = 1; i < count; i++)
        if (strcmp(sorted[i - 1], sorted[i]) == 0)
            return hs_fail(
                HEARSAY_ERROR_USAGE,
                "two runs would share %s: a file's name, a value or a seed is there twice",
                sorted[i]);
    return HEARSAY_OK;
}

/* The lock lasts until this process ends. On a file system without locks the sweep runs unlocked.
 */
static hearsay_status lock_output(const hs_sweep *s)
{
    int file = hs_make_folder(s->output) ? open(hs_path_of("%s/.lock", s->output).text,
                                                O_RDWR | O_CREAT | O_CLOEXEC, 0666)
                                         : -1;
    if (file < 0)
        return hs_fail(HEARSAY_ERROR_SYSTEM, "cannot write in %s: %s", s->output, strerror(errno));
    if (flock(file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return hs_fail(HEARSAY_ERROR_USAGE, "another sweep is working on %s", s->output);
    return hs_sweep_check_queue(s);
}

static hearsay_status check_cell(const hs_sweep *s, int index)
{
    hearsay_status status = hs_cell_prepare(s, index, false);
    const char *quoted = status < 0 ? strstr(hearsay_last_error(), " is '") : NULL;
    if (quoted && quoted[strcspn(quoted + 5, ",'") + 5] == ',')
        hs_set_error("%s. For several values give the key several times, as a shell does for "
                     "key={a,b}",
                     hearsay_last_error());
    return status;
}

static hearsay_status sweep(hs_sweep *s)
{
    HS_TRY(list_cells(s));
    int cells = s->cells.count, unfinished = 0;
    for (int i = 0; i < cells; i++)
        HS_TRY(check_cell(s, i));
    HS_TRY(lock_output(s));
    for (int i = 0; i < cells; i++)
        HS_TRY(hs_cell_prepare(s, i, true));
    HS_TRY(s->uses_slurm ? hs_sweep_run_on_slurm(s) : hs_sweep_run_here(s));
    for (int i = 0; i < cells; i++)
        if (!hs_cell_is_done(s->cells.words[i]) && unfinished++ < 10)
            fprintf(stderr, "hearsay: not finished; see %s/log\n", s->cells.words[i]);
    HS_TRY(hs_sweep_print_table(s));
    fflush(stdout);
    if (unfinished == 0)
        return HEARSAY_OK;
    return hs_fail(HEARSAY_ERROR_SYSTEM,
                   "%d of %d runs are not finished. The same command tries those again", unfinished,
                   cells);
}

static int sweep_main(hs_arguments *a)
{
    size_t most = (size_t)a->word_count + 2; /* words in each of four lists */
    char **room = hs_allocate(4 * most, sizeof *room, "the request");
    if (!room)
        return HS_BAD_COMMAND;
    hs_sweep s = {{room}, {room + most}, {room + 2 * most}, room + 3 * most};
    hearsay_status status = read_request(&s, a) < 0 ? HS_BAD_COMMAND : sweep(&s);
    for (int i = 0; i < s.cells.count; i++)
        free(s.cells.words[i]);
    free(s.cells.words);
    free(s.seeds.words);
    free(room);
    return status;
}

const hs_command hs_sweep_command = {
    "sweep",
    sweep_main,
    "hearsay sweep FILE... -o FOLDER -n N [--seeds 1,2,3] [section.key=value...]\n"
    "                [--slurm [--OPTION=VALUE...]] -- PROGRAM [ARGUMENT...]",
    "runs PROGRAM on each FILE, for each seed and each value of a key that is given\n"
    "         several times, here or as a Slurm array. It leaves out what is finished already.",
    .flags[OUTPUT] = {"-o", "FOLDER", "the parent of a folder for each setting and seed"},
    .flags[RANKS] = {"-n", "N", "the number of ranks of each run"},
    .flags[SEEDS] = {"--seeds", "SEED,...", "the values of run.seed (that of FILE)"},
    .flags[SLURM] = {"--slurm", NULL, "submits an array; later --OPTION=VALUE go to sbatch"}};
