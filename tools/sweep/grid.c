/* Which cells a sweep has, and what they are called. */
#include "base/crc32.h"
#include "base/memory.h"
#include "tools/sweep/sweep.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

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

const char *hs_chosen_override(const hs_sweep *s, int setting, int first)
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

const char *hs_file_of(const hs_sweep *s, int setting)
{
    return s->files.words[setting / (hs_count_settings(s) / s->files.count)];
}

/* ---- Names ---- */

static hs_path stem_of(const char *file)
{
    const char *slash = strrchr(file, '/'), *base = slash ? slash + 1 : file,
               *dot = strrchr(base, '.');
    return hs_path_of("%.*s", (int)(dot && dot > base ? (size_t)(dot - base) : strlen(base)), base);
}

hs_path hs_label_of(const hs_sweep *s, int setting)
{
    hs_path label = stem_of(hs_file_of(s, setting));
    for (int i = 0; i < s->overrides.count; i++)
        if (count_values(s->overrides, i) > 1)
            label = hs_path_of("%s %s", label.text, hs_chosen_override(s, setting, i));
    return label;
}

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

/* It has every override, in the alphabet's order, so it stays when the grid grows or is reordered.
 */
static hs_path name_of(const hs_sweep *s, int setting)
{
    hs_path name = part_of_name(stem_of(hs_file_of(s, setting)).text);
    for (const char *previous = "", *next;; previous = next) {
        next = NULL;
        for (int i = 0; i < s->overrides.count; i++) {
            const char *one = hs_chosen_override(s, setting, i);
            if (one && strcmp(one, previous) > 0 && (!next || strcmp(one, next) < 0))
                next = one;
        }
        if (!next)
            return shortened(name.text, 240);
        name = hs_path_of("%s,%s", name.text, part_of_name(next).text);
    }
}

hs_cell hs_cell_at(const hs_sweep *s, int index)
{
    const char *seed = s->seeds.words[index % s->seeds.count];
    return (hs_cell){hs_path_of("%s/%s/%s%s", s->output, name_of(s, index / s->seeds.count).text,
                                seed ? "seed-" : "run", seed ? seed : "")};
}
