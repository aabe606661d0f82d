#include "runtime/config/unknown_keys.h"

#include <string.h>

static bool has_option(const hearsay_algorithm *a, const char *key)
{
    for (int i = 0; i < HEARSAY_MAX_OPTIONS && a->options[i].key; i++)
        if (strcmp(a->options[i].key, key) == 0)
            return true;
    return false;
}

static bool is_in_hearsay_section(const char *key)
{
    for (int i = 0; i < HS_COMMON_OPTIONS; i++)
        if (hs_ini_same_section(hs_common_options[i].key, key))
            return true;
    return false;
}

/* A section of the program's may resemble one of Hearsay's, as [defaults] does [faults]. So it
 * counts as a misspelling only if it is almost the same long word, or if it holds one of that
 * section's keys and is spelt similarly or has the same first letters. */
static hearsay_status check_section_spelling(const hs_ini_entry *entry, const char *const *keys)
{
    char given[64], known[64];
    hs_format(given, sizeof given, "%.*s", hs_ini_section_length(entry->key), entry->key);
    for (const char *const *key = keys; *key; key++) {
        hs_format(known, sizeof known, "%.*s", hs_ini_section_length(*key), *key);
        int distance = hs_edit_distance(given, known), slack = strlen(known) > 4;
        bool holds_key = strcmp(hs_ini_key_name(*key), hs_ini_key_name(entry->key)) == 0;
        if (distance <= slack + holds_key || (holds_key && strncmp(given, known, 4) == 0))
            return hs_fail(HEARSAY_ERROR_CONFIG,
                           "%s: '%s' is under [%s], which is no section of Hearsay's; did you mean "
                           "[%s]?",
                           hs_ini_location_of(entry).text, hs_ini_key_name(entry->key), given,
                           known);
    }
    return HEARSAY_OK;
}

static void suggest_key(hs_text *out, const hs_config *c, const char *key, const char *const *keys)
{
    static const char *const density_synonyms[] = {
        "ratio", "compress_ratio", "compression_ratio", "sparsity", "rate", "k", NULL};
    const char *name = hs_ini_key_name(key);
    if (density_synonyms[hs_option_word_index(density_synonyms, name)]) {
        hs_append(out, "use 'density' in [compression], which is the share of entries kept: "
                       "density = 0.1 drops 90%%");
        return;
    }
    for (const char *const *other = keys; *other; other++) {
        if (strcmp(hs_ini_key_name(*other), name) == 0) {
            hs_append(out, "it belongs in [%.*s]", hs_ini_section_length(*other), *other);
            return;
        }
    }
    for (const hearsay_algorithm *const *a = c->registry.algorithms; *a; a++)
        if (has_option(*a, key))
            hs_append(out, "%s%s", out->length ? " and " : "it belongs to ", (*a)->name);
    if (out->length)
        hs_append(out, ", not to %s; ", c->algorithm ? c->algorithm->name : "this run");

    const char *nearest = NULL;
    hs_text valid = {0};
    for (const char *const *known = keys; *known; known++) {
        if (!hs_ini_same_section(*known, key))
            continue;
        const char *other = hs_ini_key_name(*known);
        hs_append(&valid, "%s%s", nearest ? ", " : "", other);
        if (!nearest || hs_edit_distance(name, other) < hs_edit_distance(name, nearest))
            nearest = other;
    }
    hs_append(out, "the nearest valid key is '%s' (of %s)", nearest, hs_text_string(&valid));
    hs_text_free(&valid);
}

static hearsay_status check_key(const hs_config *c, const hs_ini_entry *entry,
                                const char *const *keys)
{
    if (keys[hs_option_word_index(keys, entry->key)])
        return HEARSAY_OK;
    if (!is_in_hearsay_section(entry->key))
        return check_section_spelling(entry, keys);
    /* If algorithm.name is not set, that is the mistake to report, and not some algorithm's own
     * keys. */
    for (const hearsay_algorithm *const *a = c->registry.algorithms; !c->algorithm && *a; a++)
        if (has_option(*a, entry->key))
            return HEARSAY_OK;

    hs_text suggestion = {0};
    suggest_key(&suggestion, c, entry->key, keys);
    hs_set_error("%s: [%.*s] has no key '%s': %s", hs_ini_location_of(entry).text,
                 hs_ini_section_length(entry->key), entry->key, hs_ini_key_name(entry->key),
                 hs_text_string(&suggestion));
    hs_text_free(&suggestion);
    return HEARSAY_ERROR_CONFIG;
}

/* Writes the keys of up to `most` options, and returns the end of what it wrote. */
static const char **list_keys(const char **out, const hearsay_option *options, int most)
{
    for (int i = 0; i < most && options[i].key; i++)
        *out++ = options[i].key;
    return out;
}

hearsay_status hs_config_check_unknown_keys(const hs_config *c)
{
    const char *keys[HS_COUNT(c->settings) + 1] = {0}; /* the known keys, and then NULL */
    const char **end = list_keys(keys, hs_common_options, HS_COMMON_OPTIONS);
    if (c->algorithm)
        end = list_keys(end, c->algorithm->options, HEARSAY_MAX_OPTIONS);
    if (c->compressor.plugin)
        list_keys(end, c->compressor.plugin->options, HEARSAY_MAX_OPTIONS);
    for (const hs_ini_entry *entry = c->ini.first; entry; entry = entry->next)
        HS_TRY(check_key(c, entry, keys));
    return HEARSAY_OK;
}

/* ---- Hearsay's keys in other sections ---- */

/* Whether the first word is the second with any letters but the first left out, as "ckpt" is. */
static bool abbreviates(const char *brief, const char *word)
{
    if (*brief != *word)
        return false;
    for (; *brief && *word; word++)
        brief += *brief == *word;
    return *brief == '\0';
}

static bool sections_resemble(const char *key, const char *known_key)
{
    char given[64], known[64];
    hs_format(given, sizeof given, "%.*s", hs_ini_section_length(key), key);
    hs_format(known, sizeof known, "%.*s", hs_ini_section_length(known_key), known_key);
    return abbreviates(given, known) || strstr(given, known) || strcmp(given, "hearsay") == 0 ||
           hs_edit_distance(given, known) <= (int)strlen(known) / 3;
}

/* Whether the section of `key` has several keys, and all are valid in the section of `known`. */
static bool sections_share_keys(const hs_config *c, const char *key, const char *known)
{
    int count = 0;
    for (const hs_ini_entry *e = c->ini.first; e; e = e->next) {
        if (!hs_ini_same_section(e->key, key))
            continue;
        char moved[HS_ERROR_BYTES];
        hs_format(moved, sizeof moved, "%.*s.%s", hs_ini_section_length(known), known,
                  hs_ini_key_name(e->key));
        if (!hs_config_find(c, moved))
            return false;
        count++;
    }
    return count > 1;
}

/* Names such as `directory` and `seed` are common in programs' sections, so a name alone counts
 * only if it is peculiar to Hearsay. */
static bool seems_meant_as(const hs_config *c, const char *key, const char *known)
{
    static const char *const peculiar[] = {
        "preemptible",   "on_failure",   "peer_timeout", "stall_timeout",
        "start_timeout", "replica_size", "dense_below",  NULL};
    const char *name = hs_ini_key_name(key), *known_name = hs_ini_key_name(known);
    if (strcmp(name, known) == 0)
        return true;
    if (strlen(name) > 2 && abbreviates(name, known_name) && sections_resemble(key, known))
        return true;
    return strcmp(name, known_name) == 0 &&
           (peculiar[hs_option_word_index(peculiar, name)] || sections_share_keys(c, key, known));
}

void hs_config_warn_of_stray_keys(const hs_config *c, const hs_logger *logger)
{
    for (const hs_ini_entry *e = c->ini.first; e; e = e->next) {
        if (e->asked || is_in_hearsay_section(e->key))
            continue;
        for (const hs_setting *s = c->settings; s < c->settings + c->setting_count; s++) {
            const char *known = s->option->key;
            if (!seems_meant_as(c, e->key, known))
                continue;
            hs_log(logger, HS_WARNING,
                   "%s: Hearsay ignores '%s' under [%.*s], which it takes for a section of the "
                   "program's; did you mean '%s' under [%.*s]?",
                   hs_ini_location_of(e).text, hs_ini_key_name(e->key),
                   hs_ini_section_length(e->key), e->key, hs_ini_key_name(known),
                   hs_ini_section_length(known), known);
            break;
        }
    }
}
