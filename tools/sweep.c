/* `hearsay sweep`: reads the request, and sees it through. */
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

static bool is_override(const char *word)
{
    size_t key = strcspn(word, "=/");
    return word[key] == '=' && memchr(word, '.', key);
}

static bool sets(const char *override, const char *key)
{
    return strncasecmp(override, key, strlen(key)) == 0 && override[strlen(key)] == '=';
}

static int read_seeds(hs_sweep *s, char *list)
{
    s->seeds.words = hs_allocate(strlen(list) + 1, sizeof(char *), "the seeds");
    for (char *seed; s->seeds.words && (seed = strsep(&list, ","));) {
        if (!*seed || seed[strspn(seed, "0123456789")])
            return hs_usage_error("--seeds needs a list such as 1,2,3, and '%s' is no seed", seed);
        add(&s->seeds, seed);
    }
    return s->seeds.words ? 0 : hs_usage_error("%s", hearsay_last_error());
}

static int read_word(hs_sweep *s, char **words, int *i)
{
    char *word = words[*i], *next = words[*i + 1];
    if (strncmp(word, "-n", 2) == 0)
        return hs_read_rank_count(word[2] ? word + 2 : words[++*i], &s->ranks) ? 0 : HS_EXIT_USAGE;
    if (strcmp(word, "--seeds") == 0 && next && !s->seeds.words)
        return read_seeds(s, words[++*i]);
    if (strcmp(word, "-o") == 0 && next)
        s->output = words[++*i];
    else if (strcmp(word, "--slurm") == 0)
        s->uses_slurm = true;
    else if (s->uses_slurm && strncmp(word, "--", 2) == 0)
        add(&s->slurm, word);
    else if (word[0] == '-')
        return hs_usage_error("sweep has no option '%s', or it lacks its value. Those of sbatch "
                              "follow --slurm, as --name=value",
                              word);
    else if (sets(word, "run.output") || sets(word, "run.seed"))
        return hs_usage_error("sweep sets run.output by -o, and run.seed by --seeds");
    else if (s->uses_slurm && !is_override(word) && access(word, F_OK) != 0)
        return hs_usage_error("there is no file '%s'. Write sbatch's options as --name=value",
                              word);
    else
        add(is_override(word) ? &s->overrides : &s->files, word);
    return 0;
}

static int read_request(hs_sweep *s, int count, char **words)
{
    int i = 0;
    for (; i < count && strcmp(words[i], "--") != 0; i++)
        if (read_word(s, words, &i) != 0)
            return HS_EXIT_USAGE;
    s->program = (hs_words){words + i + 1, count - i - 1};
    if (s->files.count == 0 || !s->output || !*s->output || s->ranks == 0 || s->program.count <= 0)
        return hs_usage_error("sweep needs an experiment file, -o FOLDER, -n RANKS and -- PROGRAM");
    if (!s->seeds.words) /* one that is NULL stands for the file's own */
        s->seeds = (hs_words){hs_allocate(1, sizeof(char *), "the seeds"), 1};
    if (!s->seeds.words || (size_t)hs_count_settings(s) * (size_t)s->seeds.count > HS_MOST_CELLS)
        return hs_usage_error("a sweep may have %d runs at most", HS_MOST_CELLS);
    return 0;
}

/* ---- The work ---- */

static int by_text(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static hearsay_status check_folders_differ(const hs_sweep *s, size_t cells)
{
    char **folders = hs_allocate(cells, sizeof *folders, "the runs");
    hearsay_status status = folders ? HEARSAY_OK : HEARSAY_ERROR_SYSTEM;
    for (size_t i = 0; i < cells && status == HEARSAY_OK; i++) {
        folders[i] = strdup(hs_cell_at(s, (int)i).folder.text);
        status = folders[i] ? status : hs_fail(HEARSAY_ERROR_SYSTEM, "out of memory for the runs");
    }
    if (status == HEARSAY_OK)
        qsort(folders, cells, sizeof *folders, by_text);
    for (size_t i = 1; i < cells && status == HEARSAY_OK; i++)
        if (strcmp(folders[i - 1], folders[i]) == 0)
            status = hs_fail(HEARSAY_ERROR_USAGE,
                             "two runs would share %s: a file's name, a value or a seed is there "
                             "twice",
                             folders[i]);
    for (size_t i = 0; folders && i < cells; i++)
        free(folders[i]);
    free(folders);
    return status;
}

/* The lock lasts as long as we do. A file system that has no locks goes without. */
static hearsay_status claim(const hs_sweep *s)
{
    int file = hs_make_folder(s->output) ? open(hs_path_of("%s/.lock", s->output).text,
                                                O_RDWR | O_CREAT | O_CLOEXEC, 0666)
                                         : -1;
    if (file < 0)
        return hs_fail(HEARSAY_ERROR_SYSTEM, "cannot write in %s: %s", s->output, strerror(errno));
    if (flock(file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return hs_fail(HEARSAY_ERROR_USAGE, "another sweep is working on %s", s->output);
    return hs_check_queue(s);
}

static hearsay_status check_cell(const hs_sweep *s, int index)
{
    hearsay_status status = hs_prepare_cell(s, index, false);
    const char *quoted = status < 0 ? strstr(hearsay_last_error(), " is '") : NULL;
    if (quoted && quoted[strcspn(quoted + 5, ",'") + 5] == ',')
        hs_set_error("%s. For several values give the key several times, as a shell does for "
                     "key={a,b}",
                     hearsay_last_error());
    return status;
}

static hearsay_status sweep(const hs_sweep *s)
{
    int cells = hs_count_settings(s) * s->seeds.count, unfinished = 0;
    HS_TRY(check_folders_differ(s, (size_t)cells));
    for (int i = 0; i < cells; i++)
        HS_TRY(check_cell(s, i));
    HS_TRY(claim(s));
    for (int i = 0; i < cells; i++)
        HS_TRY(hs_prepare_cell(s, i, true));
    HS_TRY(s->uses_slurm ? hs_sweep_on_slurm(s) : hs_sweep_here(s));
    for (int i = 0; i < cells; i++) {
        hs_cell cell = hs_cell_at(s, i);
        if (!hs_cell_is_done(&cell) && unfinished++ < 10)
            fprintf(stderr, "hearsay: not finished; see %s/log\n", cell.folder.text);
    }
    HS_TRY(hs_print_sweep(s));
    fflush(stdout);
    if (unfinished == 0)
        return HEARSAY_OK;
    return hs_fail(HEARSAY_ERROR_SYSTEM,
                   "%d of %d runs are not finished. The same command tries those again", unfinished,
                   cells);
}

int hs_sweep_command(int count, char **words)
{
    char **room = hs_allocate(3 * (size_t)count + 1, sizeof *room, "the request");
    if (!room)
        return hs_usage_error("%s", hearsay_last_error());
    hs_sweep s = {{room}, {room + count}, .slurm = {room + 2 * (size_t)count}};
    int status = read_request(&s, count, words);
    if (status == 0 && sweep(&s) < 0) {
        fprintf(stderr, "hearsay: %s\n", hearsay_last_error());
        status = 1;
    }
    free(s.seeds.words);
    free(room);
    return status;
}
