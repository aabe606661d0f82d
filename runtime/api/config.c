/* The public calls by which a program reads the experiment: its own sections, and the resolved
 * values of Hearsay's. */
#include "runtime/config/paths.h"
#include "runtime/lifecycle/session.h"

#include <string.h>

typedef struct {
    char text[2 * HS_MAX_NAME + 2];
} lowered;

static lowered lower(const char *name)
{
    lowered copy;
    hs_format(copy.text, sizeof copy.text, "%s", name);
    hs_lower_case(copy.text);
    return copy;
}

/* `value` points to the C type that goes with `type`. */
static hearsay_status parse(const hs_ini_entry *entry, hearsay_option_type type, void *value)
{
    hs_option_value read;
    HS_TRY(hs_option_read(&(hearsay_option){.type = type}, entry, &read));
    if (type == HEARSAY_WHOLE)
        *(int64_t *)value = read.whole;
    else if (type == HEARSAY_REAL)
        *(double *)value = read.number;
    else if (type == HEARSAY_SWITCH)
        *(int *)value = read.number != 0;
    else
        *(const char **)value = entry->value;
    return HEARSAY_OK;
}

/* Leaves `*value` alone if the key is not set. */
static hearsay_status get(hearsay_session *h, const char *call, const char *key,
                          hearsay_option_type type, void *value)
{
    HS_TRY(hs_session_check_call(h, call, HS_ANY_PHASE));
    if (!key || !value || !strchr(key, '.'))
        return hs_fail(HEARSAY_ERROR_USAGE,
                       "%s needs a key such as \"train.epochs\", and a place for the value", call);
    lowered name = lower(key);
    hs_ini_entry *entry = hs_ini_find(&h->config.ini, name.text);
    const hs_setting *setting = hs_config_find(&h->config, name.text);
    hs_ini_entry found = entry ? *entry : (hs_ini_entry){key, .source = "the default"};
    if (setting)
        found.value = found.path.expanded ? found.path.expanded : setting->text;
    else if (entry && !entry->asked && type == HEARSAY_WHOLE && h->launch.rank == 0)
        hs_option_warn_of_thousands(entry, &h->logger);
    if (entry)
        entry->asked = true;
    if (entry || setting)
        return found.value ? parse(&found, type, value) : HEARSAY_OK;
    char assignment[sizeof name + 1];
    hs_format(assignment, sizeof assignment, "%s=", name.text);
    return hs_ini_override(&h->unset, assignment, call) < 0
               ? hs_fail(HEARSAY_ERROR_USAGE, "%s: no file can set the key '%s'", call, key)
               : HEARSAY_OK;
}

hearsay_status hearsay_get_int(hearsay_session *h, const char *key, int64_t *value)
{
    return get(h, __func__, key, HEARSAY_WHOLE, value);
}

hearsay_status hearsay_get_double(hearsay_session *h, const char *key, double *value)
{
    return get(h, __func__, key, HEARSAY_REAL, value);
}

hearsay_status hearsay_get_bool(hearsay_session *h, const char *key, int *value)
{
    return get(h, __func__, key, HEARSAY_SWITCH, value);
}

hearsay_status hearsay_get_string(hearsay_session *h, const char *key, const char **value)
{
    return get(h, __func__, key, HS_TEXT, value);
}

hearsay_status hearsay_get_path(hearsay_session *h, const char *key, const char **value)
{
    const char *text = NULL;
    HS_TRY(get(h, __func__, key, HS_TEXT, value ? &text : NULL));
    hs_ini_entry *entry = hs_ini_find(&h->config.ini, lower(key).text);
    if (!entry || !*entry->value) {
        *value = text ? text : *value;
        return HEARSAY_OK;
    }
    bool is_new = !entry->path.absolute;
    HS_TRY(hs_paths_resolve(&h->config.ini, entry));
    if (is_new && h->launch.rank == 0)
        hs_paths_warn(entry, &h->logger);
    *value = entry->path.absolute;
    return HEARSAY_OK;
}

/* The nearest to `key` of `best` and the keys of the same section that were asked for. */
static const char *nearest(const char *key, const char *best, const hs_ini *ini, bool all_asked)
{
    for (const hs_ini_entry *e = ini->first; e; e = e->next)
        if ((all_asked || e->asked) && hs_ini_same_section(e->key, key) &&
            (!best || hs_edit_distance(key, e->key) < hs_edit_distance(key, best)))
            best = e->key;
    return best;
}

hearsay_status hearsay_check_section(hearsay_session *h, const char *section)
{
    HS_TRY(hs_session_check_call(h, __func__, HS_ANY_PHASE));
    if (!section)
        return hs_fail(HEARSAY_ERROR_USAGE, "%s: the section is NULL", __func__);
    lowered name = lower(section);
    const hs_ini *ini = &h->config.ini;
    for (const hs_ini_entry *e = ini->first; e; e = e->next) {
        if (e->asked || !hs_ini_same_section(e->key, name.text) ||
            hs_config_find(&h->config, e->key))
            continue;
        const char *meant = nearest(e->key, nearest(e->key, NULL, &h->unset, true), ini, false);
        hs_set_error("%s: this program reads no key '%s' in [%s]", hs_ini_location_of(e).text,
                     hs_ini_key_name(e->key), name.text);
        if (meant)
            hs_set_error("%s; the nearest is '%s'", hearsay_last_error(), hs_ini_key_name(meant));
        return HEARSAY_ERROR_CONFIG;
    }
    return HEARSAY_OK;
}
