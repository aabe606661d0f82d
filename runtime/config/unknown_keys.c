#include "runtime/config/unknown_keys.h"

#include "base/memory.h"
#include "runtime/config/options.h"

#include <string.h>

/* The common options, then the algorithm's, then the compressor's; NULL past the last. */
static const hearsay_option *option_at(hs_selection chosen, int i)
{
    if (i < HS_COMMON_OPTIONS)
        return &hs_common_options[i];
    i -= HS_COMMON_OPTIONS;
    const hearsay_option *lists[] = {chosen.algorithm ? chosen.algorithm->options : NULL,
                                     chosen.compressor ? chosen.compressor->options : NULL};
    for (size_t list = 0; list < HS_COUNT(lists); list++)
        for (int j = 0; lists[list] && j < HEARSAY_MAX_OPTIONS && lists[list][j].key; j++)
            if (i-- == 0)
                return &lists[list][j];
    return NULL;
}

static bool has_option(hs_selection chosen, const char *key)
{
    int i = 0;
    while (option_at(chosen, i) && strcmp(option_at(chosen, i)->key, key) != 0)
        i++;
    return option_at(chosen, i) != NULL;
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
static hearsay_status check_section_spelling(const hs_ini_entry *entry, hs_selection chosen)
{
    char given[64], known[64];
    hs_format(given, sizeof given, "%.*s", hs_ini_section_length(entry->key), entry->key);
    for (int i = 0; option_at(chosen, i); i++) {
        const char *key = option_at(chosen, i)->key;
        hs_format(known, sizeof known, "%.*s", hs_ini_section_length(key), key);
        int distance = hs_edit_distance(given, known), slack = strlen(known) > 4;
        bool holds_key = strcmp(hs_ini_key_name(key), hs_ini_key_name(entry->key)) == 0;
        if (distance <= slack + holds_key || (holds_key && strncmp(given, known, 4) == 0))
            return hs_fail(HEARSAY_ERROR_CONFIG,
                           "%s: '%s' is under [%s], which is no section of Hearsay's; did you mean "
                           "[%s]?",
                           hs_ini_location_of(entry).text, hs_ini_key_name(entry->key), given,
                           known);
    }
    return HEARSAY_OK;
}

static void suggest_key(hs_text *out, const char *key, hs_selection chosen)
{
    static const char *const density_synonyms[] = {
        "ratio", "compress_ratio", "compression_ratio", "sparsity", "rate", "k", NULL};
    const char *name = hs_ini_key_name(key);
    if (density_synonyms[hs_option_word_index(density_synonyms, name)]) {
        hs_append(out, "use 'density' in [compression], which is the share of entries kept: "
                       "density = 0.1 drops 90%%");
        return;
    }
    for (int i = 0; option_at(chosen, i); i++) {
        const char *other = option_at(chosen, i)->key;
        if (strcmp(hs_ini_key_name(other), name) == 0) {
            hs_append(out, "it belongs in [%.*s]", hs_ini_section_length(other), other);
            return;
        }
    }
    for (const hearsay_algorithm *const *a = chosen.registry->algorithms; *a; a++)
        if (has_option((hs_selection){.algorithm = *a}, key))
            hs_append(out, "%s%s", out->length ? " and " : "it belongs to ", (*a)->name);
    if (out->length)
        hs_append(out, ", not to %s; ", chosen.algorithm ? chosen.algorithm->name : "this run");

    const char *nearest = NULL;
    hs_text valid = {0};
    for (int i = 0; option_at(chosen, i); i++) {
        const char *other = option_at(chosen, i)->key;
        if (!hs_ini_same_section(other, key))
            continue;
        other = hs_ini_key_name(other);
        hs_append(&valid, "%s%s", nearest ? ", " : "", other);
        if (!nearest || hs_edit_distance(name, other) < hs_edit_distance(name, nearest))
            nearest = other;
    }
    hs_append(out, "the nearest valid key is '%s' (of %s)", nearest, hs_text_string(&valid));
    hs_text_free(&valid);
}

static hearsay_status check_key(const hs_ini_entry *entry, hs_selection chosen)
{
    if (has_option(chosen, entry->key))
        return HEARSAY_OK;
    if (!is_in_hearsay_section(entry->key))
        return check_section_spelling(entry, chosen);
    /* If algorithm.name is not set, that is the mistake to report, and not some algorithm's own
     * keys. */
    for (const hearsay_algorithm *const *a = chosen.registry->algorithms; !chosen.algorithm && *a;
         a++)
        if (has_option((hs_selection){.algorithm = *a}, entry->key))
            return HEARSAY_OK;

    hs_text suggestion = {0};
    suggest_key(&suggestion, entry->key, chosen);
    hs_set_error("%s: [%.*s] has no key '%s': %s", hs_ini_location_of(entry).text,
                 hs_ini_section_length(entry->key), entry->key, hs_ini_key_name(entry->key),
                 hs_text_string(&suggestion));
    hs_text_free(&suggestion);
    return HEARSAY_ERROR_CONFIG;
}

hearsay_status hs_config_check_unknown_keys(const hs_ini *ini, hs_selection chosen)
{
    for (const hs_ini_entry *entry = ini->first; entry; entry = entry->next)
        HS_TRY(check_key(entry, chosen));
    return HEARSAY_OK;
}
