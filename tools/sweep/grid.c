/* Which cells a sweep has, and what their folders are called. The names are a stored format: a
 * later sweep finds a finished cell by its name. */
#include "base/crc32.h"
#include "base/memory.h"
#include "tools/sweep/sweep.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* ---- Settings ---- */

static bool have_same_key(const char *a, const char *b)
{
    return strncasecmp(a, b, strcspn(a, "=") + 1) == 0;
}

/* The number of values for the key of override `first`, or 0 unless that is the key's first. */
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

int hs_grid_count_settings(const hs_sweep *s)
{
    size_t count = (size_t)s->files.count;
    for (int i = 0; i < s->overrides.count && count <= HS_MAX_CELLS; i++)
        count *= hs_max(1, (size_t)count_values(s->overrides, i));
    return (int)hs_min(count, HS_MAX_CELLS + 1);
}

/* The setting's number is read in mixed radix, with a digit for each key. */
hs_words hs_grid_overrides(const hs_sweep *s, int setting, int least_values)
{
    hs_words all = s->overrides, chosen = {s->scratch};
    for (int first = 0, stride = hs_grid_count_settings(s) / s->files.count; first < all.count;
         first++) {
        int count = count_values(all, first);
        if (count < least_values)
            continue;
        stride /= count;
        for (int i = first, left = setting / stride % count; left >= 0; i++)
            if (have_same_key(all.words[first], all.words[i]) && left-- == 0)
                chosen.words[chosen.count++] = all.words[i];
    }
    return chosen;
}

const char *hs_grid_file(const hs_sweep *s, int setting)
{
    return s->files.words[setting / (hs_grid_count_settings(s) / s->files.count)];
}

/* ---- Names ---- */

static int by_text(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void hs_words_sort(hs_words list)
{
    qsort(list.words, (size_t)list.count, sizeof *list.words, by_text);
}

static hs_path stem_of(const char *file)
{
    const char *base = basename(file), *dot = strrchr(base, '.');
    return hs_path_of("%.*s", (int)(dot && dot > base ? (size_t)(dot - base) : strlen(base)), base);
}

hs_path hs_grid_label(const hs_sweep *s, int setting)
{
    hs_path label = stem_of(hs_grid_file(s, setting));
    hs_words varied = hs_grid_overrides(s, setting, 2);
    for (int i = 0; i < varied.count; i++)
        label = hs_path_of("%s %s", label.text, varied.words[i]);
    return label;
}

/* A text that is too long is cut, and ends in a checksum of the whole. */
static hs_path shortened(const char *text, size_t longest)
{
    size_t length = strlen(text);
    return length <= longest
               ? hs_path_of("%s", text)
               : hs_path_of("%.*s~%08x", (int)longest - 9, text, hs_crc32(0, text, length));
}

static hs_path part_of_name(const char *text)
{
    hs_text part = {0};
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        bool is_plain =
            isalnum(*at) || strchr("_=+", *at) || (part.length > 0 && strchr(".-", *at));
        hs_append(&part, is_plain ? "%c" : "%%%02X", *at);
    }
    hs_path path = shortened(hs_text_string(&part), 48);
    hs_text_free(&part);
    return path;
}

/* The name has every override, in alphabetical order, so it stays the same when the grid grows or
 * is reordered. */
static hs_path name_of(const hs_sweep *s, int setting)
{
    hs_path name = part_of_name(stem_of(hs_grid_file(s, setting)).text);
    hs_words overrides = hs_grid_overrides(s, setting, 1);
    hs_words_sort(overrides);
    for (int i = 0; i < overrides.count; i++)
        name = hs_path_of("%s,%s", name.text, part_of_name(overrides.words[i]).text);
    return shortened(name.text, 240);
}

hs_path hs_grid_folder(const hs_sweep *s, int index)
{
    const char *seed = s->seeds.words[index % s->seeds.count];
    return hs_path_of("%s/%s/%s%s", s->output, name_of(s, index / s->seeds.count).text,
                      seed ? "seed-" : "run", seed ? seed : "");
}
