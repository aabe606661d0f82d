#include "tools/report/legend.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

const char *hs_setting_of(const hs_run_data *h, const char *key)
{
    const hs_ini_entry *entry = hs_ini_find(&h->settings, key);
    return entry ? entry->value : "";
}

bool hs_is_a_place(const char *key)
{
    return strcmp(key, "run.output") == 0 || strcmp(key, "checkpoint.directory") == 0;
}

static bool has_settings_of(const hs_run_data *a, const hs_run_data *b)
{
    for (const hs_ini_entry *e = b->settings.first; e; e = e->next)
        if (!hs_is_a_place(e->key) && strcmp(e->key, "run.seed") != 0 &&
            strcmp(e->value, hs_setting_of(a, e->key)) != 0)
            return false;
    return a->rank_count == b->rank_count;
}

/* Whether all runs' folders have that part: a folder, or an override in a sweep's name. */
static bool is_in_all(const hs_legend *l, const char *part, size_t length)
{
    for (size_t i = 0; i < l->count; i++) {
        const char *at = l->runs[i].folder;
        while (*at && (strcspn(at, "/,") != length || strncmp(at, part, length) != 0))
            at += strcspn(at, "/,") + (at[strcspn(at, "/,")] != '\0');
        if (!*at)
            return false;
    }
    return true;
}

static void write_label(const hs_legend *l, size_t run)
{
    hs_text *label = &l->labels[run];
    const char *folder = l->runs[run].folder;
    for (size_t at = 0, length; at < strlen(folder); at += length + 1) {
        length = strcspn(folder + at, "/,");
        size_t before = label->length > 0; /* the separator */
        if (length > 0 && !is_in_all(l, folder + at, length))
            hs_append(label, "%.*s", (int)(length + before), folder + at - before);
    }
    if (label->length == 0)
        hs_append(label, "%s", folder);
}

hearsay_status hs_legend_open(hs_legend *l, const hs_run_data *runs, size_t count)
{
    *l = (hs_legend){runs, count, hs_allocate(count, sizeof *l->curves, "the report"),
                     hs_allocate(count, sizeof *l->leaders, "the report"),
                     hs_allocate(count, sizeof *l->labels, "the report")};
    if (!l->curves || !l->leaders || !l->labels)
        return HEARSAY_ERROR_SYSTEM;
    for (size_t i = 0, groups = 0; i < count; i++) {
        size_t *leader = &l->leaders[i];
        while (!has_settings_of(&runs[i], &runs[*leader]) ||
               !has_settings_of(&runs[*leader], &runs[i]))
            ++*leader;
        hs_curve own = {.colour = (int)(groups % HS_COLOURS),
                        .dashes = (int)(groups / HS_COLOURS % HS_DASHES)};
        l->curves[i] = *leader == i ? own : l->curves[*leader];
        groups += *leader == i;
        write_label(l, i);
        HS_TRY(hs_text_status(&l->labels[i]));
        l->curves[i].label = hs_text_string(&l->labels[i]);
    }
    return HEARSAY_OK;
}

void hs_legend_close(hs_legend *l)
{
    for (size_t i = 0; l->labels && i < l->count; i++)
        hs_text_free(&l->labels[i]);
    free(l->labels);
    free(l->curves);
    free(l->leaders);
}

hs_path hs_group_label(const hs_legend *l, size_t leader)
{
    const char *label = l->curves[leader].label, *slash = strrchr(label, '/');
    size_t others = 0, length = slash ? (size_t)(slash - label) : 0;
    for (size_t i = leader + 1; i < l->count; i++) {
        others += l->leaders[i] == leader;
        if (l->leaders[i] == leader && strncmp(l->curves[i].label, label, length + 1) != 0)
            length = 0;
    }
    if (others == 0)
        return hs_path_of("%s", label);
    return length ? hs_path_of("%.*s", (int)length, label)
                  : hs_path_of("%s and %zu more", label, others);
}

void hs_choose_series(const hs_legend *l, const char *name)
{
    for (size_t i = 0; i < l->count; i++)
        l->curves[i].series = name ? hs_series_named(&l->runs[i], name) : &l->runs[i].disagreement;
}
