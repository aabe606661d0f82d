/* What is in a cell's folder. */
#include "runtime/config/replicas.h"
#include "tools/sweep/sweep.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

hs_path hs_in_cell(const hs_cell *cell, const char *name)
{
    return hs_path_of("%s/%s", cell->folder.text, name);
}

void hs_read_text(const char *path, hs_text *text)
{
    FILE *file = fopen(path, "re");
    char chunk[4096];
    for (size_t length; file && (length = fread(chunk, 1, sizeof chunk, file)) > 0;)
        hs_append(text, "%.*s", (int)length, chunk);
    if (file)
        fclose(file);
}

/* A run that lost a rank and went on has that rank's status. */
bool hs_cell_is_done(const hs_cell *cell)
{
    hs_text both = {0};
    hs_read_text(hs_in_cell(cell, "outcome").text, &both);
    hs_read_text(hs_in_cell(cell, "status").text, &both);
    const char *said = hs_text_string(&both);
    bool is_done = strcmp(said, "finished 0\n0\n") == 0 ||
                   (strncmp(said, "finished ", 9) == 0 && said[9] >= '1' && said[9] <= '9');
    hs_text_free(&both);
    return is_done;
}

hearsay_status hs_write_text(const char *path, const hs_text *text)
{
    HS_TRY(hs_text_status(text));
    FILE *file = fopen(path, "we");
    bool written = file && fputs(hs_text_string(text), file) >= 0;
    if (file && fclose(file) == 0 && written)
        return HEARSAY_OK;
    return hs_fail(HEARSAY_ERROR_SYSTEM, "cannot write %s: %s", path, strerror(errno));
}

/* ---- A cell's experiment ---- */

/* HEARSAY_SET reads this too. */
void hs_append_quoted(hs_text *out, const char *word)
{
    hs_append(out, " '");
    for (; *word; word++)
        hs_append(out, *word == '\'' ? "'\"'\"'" : "%c", *word);
    hs_append(out, "'");
}

typedef struct {
    hs_config config;
    char **overrides;
    hs_path here;
    hs_cell cell; /* by its whole path, since a program may leave its working directory */
    hs_text experiment, recipe, set, script, found;
} draft;

static hearsay_status load(draft *d, const hs_sweep *s, int index)
{
    int setting = index / s->seeds.count, count = 0;
    const char *seed = s->seeds.words[index % s->seeds.count], *given = getenv("HEARSAY_SET");
    hs_path seeding = hs_path_of("run.seed=%s", seed ? seed : "");
    d->overrides = hs_allocate((size_t)s->overrides.count + 2, sizeof(char *), "the overrides");
    if (!d->overrides)
        return HEARSAY_ERROR_SYSTEM;
    for (int i = 0; i < s->overrides.count; i++)
        if (hs_chosen_override(s, setting, i))
            d->overrides[count++] = (char *)hs_chosen_override(s, setting, i);
    if (seed)
        d->overrides[count++] = seeding.text;
    hs_path output = hs_path_of("run.output=%s", d->cell.folder.text);
    d->overrides[count++] = output.text;
    hs_append(&d->set, "%s", given ? given : "");
    for (int i = 0; i < count; i++)
        hs_append_quoted(&d->set, d->overrides[i]);

    struct stat file;
    if (stat(hs_file_of(s, setting), &file) == 0 && S_ISFIFO(file.st_mode))
        return hs_fail(HEARSAY_ERROR_USAGE, "%s is a pipe, but a sweep reads it for each run",
                       hs_file_of(s, setting));
    hs_read_text(hs_file_of(s, setting), &d->experiment);
    HS_TRY(hs_config_read(&d->config, hs_file_of(s, setting), count, d->overrides));
    bool knows_ranks = !s->uses_slurm || !hs_config_replicas_are_nodes(&d->config);
    return knows_ranks ? hs_config_plan(&d->config, s->ranks, NULL) : HEARSAY_OK;
}

/* In the alphabet's order, or NULL. */
static const hs_ini_entry *key_after(const hs_ini *ini, const char *key)
{
    const hs_ini_entry *next = NULL;
    for (const hs_ini_entry *e = ini->first; e; e = e->next)
        if (strcmp(e->key, key) > 0 && (!next || strcmp(e->key, next->key) < 0))
            next = e;
    return next;
}

static void write_recipe(draft *d, const hs_sweep *s)
{
    hs_append(&d->recipe, "%d ranks of", s->ranks);
    for (int i = 0; i < s->program.count; i++)
        hs_append_quoted(&d->recipe, s->program.words[i]);
    for (const hs_ini_entry *e = key_after(&d->config.ini, ""); e;
         e = key_after(&d->config.ini, e->key))
        if (strcmp(e->key, "run.output") != 0)
            hs_append(&d->recipe, "\n%s = %s", e->key, e->value);
    hs_append(&d->recipe, "\n");
}

static void write_script(draft *d, const hs_sweep *s)
{
    hs_text *out = &d->script;
    const char *folder = d->cell.folder.text;
    if (d->config.settings[HS_DIRECTORY].text)
        hs_append_quoted(&d->set, hs_path_of("checkpoint.directory=%s/checkpoints", folder).text);
    hs_append(out, "# sh run.sh LAUNCHER..., such as: sh run.sh srun\nset -e\ncd");
    hs_append_quoted(out, d->here.text);
    hs_append(out, "\nset -- \"$@\"");
    for (int i = 0; i < s->program.count; i++)
        hs_append_quoted(out, s->program.words[i]);
    hs_append_quoted(out, hs_in_cell(&d->cell, "experiment.ini").text);
    hs_append(out, "\nexport");
    hs_append_quoted(out, hs_path_of("HEARSAY_OUTCOME=%s/outcome", folder).text);
    hs_text set = {0};
    hs_append(&set, "HEARSAY_SET=%s", hs_text_string(&d->set));
    hs_append_quoted(out, hs_text_string(&set));
    out->failed |= set.failed || d->set.failed;
    hs_text_free(&set);
    hs_append(out, "\nrm -f -- \"$HEARSAY_OUTCOME\"\nexec \"$@\" </dev/null >>");
    hs_append_quoted(out, hs_in_cell(&d->cell, "log").text);
    hs_append(out, " 2>&1\n");
}

static bool has_checkpoint(const hs_cell *cell)
{
    DIR *folder = opendir(hs_in_cell(cell, "checkpoints").text);
    bool found = false;
    for (struct dirent *e; folder && !found && (e = readdir(folder));)
        found = strncmp(e->d_name, "step-", 5) == 0;
    if (folder)
        closedir(folder);
    return found;
}

static hearsay_status prepare(draft *d, const hs_sweep *s, int index, bool writes)
{
    hs_cell cell = hs_cell_at(s, index);
    const char *folder = cell.folder.text;
    if (!getcwd(d->here.text, sizeof d->here.text))
        return hs_fail(HEARSAY_ERROR_SYSTEM, "cannot find the working directory: %s",
                       strerror(errno));
    d->cell.folder = *folder == '/' ? cell.folder : hs_path_of("%s/%s", d->here.text, folder);
    HS_TRY(load(d, s, index));
    write_recipe(d, s);
    hs_read_text(hs_in_cell(&cell, "recipe").text, &d->found);
    bool is_done = hs_cell_is_done(&cell);
    if ((is_done || has_checkpoint(&cell)) &&
        strcmp(hs_text_string(&d->found), hs_text_string(&d->recipe)) != 0)
        return hs_fail(HEARSAY_ERROR_CONFIG,
                       "%s is %s with other settings, ranks or program, as its `recipe` "
                       "shows. Choose another -o, or move it away",
                       folder, is_done ? "finished" : "begun");
    if (is_done || !writes)
        return HEARSAY_OK;
    if (!hs_make_folder(folder))
        return hs_fail(HEARSAY_ERROR_SYSTEM, "cannot make %s: %s", folder, strerror(errno));
    write_script(d, s);
    unlink(hs_in_cell(&cell, "status").text);
    HS_TRY(hs_write_text(hs_in_cell(&cell, "experiment.ini").text, &d->experiment));
    HS_TRY(hs_write_text(hs_in_cell(&cell, "recipe").text, &d->recipe));
    return hs_write_text(hs_in_cell(&cell, "run.sh").text, &d->script);
}

hearsay_status hs_prepare_cell(const hs_sweep *s, int index, bool writes)
{
    draft d = {0};
    hearsay_status status = prepare(&d, s, index, writes);
    hs_config_free(&d.config);
    free(d.overrides);
    hs_text *texts[] = {&d.experiment, &d.recipe, &d.set, &d.script, &d.found};
    for (size_t i = 0; i < HS_COUNT(texts); i++)
        hs_text_free(texts[i]);
    return status;
}
