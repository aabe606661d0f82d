/* Which cells a sweep has, and what is in their folders. */
#include "base/crc32.h"
#include "runtime/config/replicas.h"
#include "runtime/sweep/sweep.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

/* ---- Settings ---- */

static bool have_same_key(const char *a, const char *b)
{
    return strncasecmp(a, b, strcspn(a, "=") + 1) == 0;
}

/* Of the key whose first value that is; or 0 if it is a later one. */
static int count_values(hs_words overrides, int first)
{
    int count = 0;
    for (int i = 0; i < overrides.count; i++) {
        if (have_same_key(overrides.words[first], overrides.words[i]) && i < first)
            return 0;
        count += have_same_key(overrides.words[first], overrides.words[i]);
    }
    return count;
}

int hs_count_settings(const hs_sweep *s)
{
    size_t count = (size_t)s->files.count;
    for (int i = 0; i < s->overrides.count && count <= HS_MOST_CELLS; i++)
        count *= hs_max(1, (size_t)count_values(s->overrides, i));
    return (int)hs_min(count, HS_MOST_CELLS + 1);
}

/* NULL unless that override is the first of its key. The last key changes fastest. */
static const char *chosen(const hs_sweep *s, int setting, int first)
{
    hs_words all = s->overrides;
    int count = count_values(all, first);
    for (int i = all.count - 1; i > first; i--)
        setting /= (int)hs_max(1, (size_t)count_values(all, i));
    for (int i = first, left = count ? setting % count : -1; i < all.count && left >= 0; i++)
        if (have_same_key(all.words[first], all.words[i]) && left-- == 0)
            return all.words[i];
    return NULL;
}

static const char *file_of(const hs_sweep *s, int setting)
{
    return s->files.words[setting / (hs_count_settings(s) / s->files.count)];
}

/* ---- Folders ---- */

static void add_to_name(hs_text *name, const char *text, size_t length)
{
    for (const unsigned char *at = (const unsigned char *)text; length-- > 0; at++) {
        bool is_plain =
            isalnum(*at) || strchr("_=+", *at) || (name->length > 0 && strchr(".-", *at));
        hs_append(name, is_plain ? "%c" : "%%%02X", *at);
    }
}

/* It has every override, so that a setting keeps its name when the grid grows. */
static hs_path name_of(const hs_sweep *s, int setting)
{
    enum { LONGEST = 120 };
    const char *file = file_of(s, setting), *base = strrchr(file, '/');
    base = base ? base + 1 : file;
    const char *dot = strrchr(base, '.');
    hs_text name = {0};
    add_to_name(&name, base, dot && dot > base ? (size_t)(dot - base) : strlen(base));
    for (int i = 0; i < s->overrides.count; i++) {
        const char *override = chosen(s, setting, i);
        if (override) {
            hs_append(&name, ",");
            add_to_name(&name, override, strlen(override));
        }
    }
    const char *whole = hs_text_string(&name);
    hs_path path = name.length <= LONGEST
                       ? hs_path_of("%s", whole)
                       : hs_path_of("%.*s~%08x", LONGEST, whole, hs_crc32(0, whole, name.length));
    hs_text_free(&name);
    return path;
}

hs_cell hs_cell_at(const hs_sweep *s, int index)
{
    hs_cell cell = {name_of(s, index / s->seeds.count)};
    const char *seed = s->seeds.words[index % s->seeds.count];
    cell.folder = hs_path_of("%s/%s/%s%s", s->output, cell.name.text, seed ? "seed-" : "run",
                             seed ? seed : "");
    return cell;
}

static void read_text(const hs_cell *cell, const char *name, hs_text *text)
{
    FILE *file = fopen(hs_path_of("%s/%s", cell->folder.text, name).text, "re");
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
    read_text(cell, "outcome", &both);
    read_text(cell, "status", &both);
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
    hs_text recipe, set, script, found;
} draft;

static hearsay_status load(draft *d, const hs_sweep *s, int index)
{
    int setting = index / s->seeds.count, count = 0;
    const char *seed = s->seeds.words[index % s->seeds.count], *given = getenv("HEARSAY_SET");
    hs_path seeding = hs_path_of("run.seed=%s", seed ? seed : "");
    d->overrides = hs_allocate((size_t)s->overrides.count + 1, sizeof(char *), "the overrides");
    if (!d->overrides)
        return HEARSAY_ERROR_SYSTEM;
    for (int i = 0; i < s->overrides.count; i++)
        if (chosen(s, setting, i))
            d->overrides[count++] = (char *)chosen(s, setting, i);
    if (seed)
        d->overrides[count++] = seeding.text;
    hs_append(&d->set, "%s", given ? given : "");
    for (int i = 0; i < count; i++)
        hs_append_quoted(&d->set, d->overrides[i]);

    HS_TRY(hs_config_read(&d->config, file_of(s, setting), count, d->overrides));
    bool knows_ranks = !s->uses_slurm || !hs_replicas_are_nodes(&d->config);
    return knows_ranks ? hs_config_plan(&d->config, s->ranks, NULL) : HEARSAY_OK;
}

static void write_recipe(draft *d, const hs_sweep *s)
{
    hs_append(&d->recipe, "%d ranks of", s->ranks);
    for (int i = 0; i < s->program.count; i++)
        hs_append_quoted(&d->recipe, s->program.words[i]);
    for (const hs_entry *e = d->config.ini.first; e; e = e->next)
        hs_append(&d->recipe, "\n%s = %s", e->key, e->value);
    hs_append(&d->recipe, "\n");
}

static void write_script(draft *d, const hs_sweep *s, const hs_cell *cell, const char *file)
{
    hs_text *out = &d->script;
    const char *folder = cell->folder.text;
    hs_path here = {""};
    out->failed |= !getcwd(here.text, sizeof here.text);
    hs_append_quoted(&d->set, hs_path_of("run.output=%s", folder).text);
    if (d->config.settings[HS_DIRECTORY].text)
        hs_append_quoted(&d->set, hs_path_of("checkpoint.directory=%s/checkpoints", folder).text);
    hs_append(out, "# sh run.sh LAUNCHER..., such as: sh run.sh srun\nset -e\ncd");
    hs_append_quoted(out, here.text);
    hs_append(out, "\nset -- \"$@\"");
    for (int i = 0; i < s->program.count; i++)
        hs_append_quoted(out, s->program.words[i]);
    hs_append_quoted(out, file);
    hs_append(out, "\nexport");
    hs_append_quoted(out, hs_path_of("HEARSAY_OUTCOME=%s/outcome", folder).text);
    hs_text set = {0};
    hs_append(&set, "HEARSAY_SET=%s", hs_text_string(&d->set));
    hs_append_quoted(out, hs_text_string(&set));
    out->failed |= set.failed || d->set.failed;
    hs_text_free(&set);
    hs_append(out, "\nrm -f -- \"$HEARSAY_OUTCOME\"\nexec \"$@\" </dev/null >>");
    hs_append_quoted(out, hs_path_of("%s/log", folder).text);
    hs_append(out, " 2>&1\n");
}

static hearsay_status prepare(draft *d, const hs_sweep *s, int index, bool writes)
{
    hs_cell cell = hs_cell_at(s, index);
    const char *folder = cell.folder.text;
    HS_TRY(load(d, s, index));
    write_recipe(d, s);
    read_text(&cell, "recipe", &d->found);
    bool is_done = hs_cell_is_done(&cell);
    if (is_done && strcmp(hs_text_string(&d->found), hs_text_string(&d->recipe)) != 0)
        return hs_fail(HEARSAY_ERROR_CONFIG,
                       "%s is finished with other settings, ranks or program, as its `recipe` "
                       "shows. Choose another -o, or move it away",
                       folder);
    if (is_done || !writes)
        return HEARSAY_OK;
    if (!hs_make_folder(folder))
        return hs_fail(HEARSAY_ERROR_SYSTEM, "cannot make %s: %s", folder, strerror(errno));
    write_script(d, s, &cell, file_of(s, index / s->seeds.count));
    unlink(hs_path_of("%s/status", folder).text);
    HS_TRY(hs_write_text(hs_path_of("%s/recipe", folder).text, &d->recipe));
    return hs_write_text(hs_path_of("%s/run.sh", folder).text, &d->script);
}

hearsay_status hs_prepare_cell(const hs_sweep *s, int index, bool writes)
{
    draft d = {0};
    hearsay_status status = prepare(&d, s, index, writes);
    hs_config_free(&d.config);
    free(d.overrides);
    hs_text *texts[] = {&d.recipe, &d.set, &d.script, &d.found};
    for (size_t i = 0; i < HS_COUNT(texts); i++)
        hs_text_free(texts[i]);
    return status;
}
