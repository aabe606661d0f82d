#include "runtime/config/registry.h"

#include "algorithms/compressors/compressor.h"
#include "algorithms/registry.h"
#include "base/files.h"
#include "runtime/config/options.h"
#include "runtime/config/validate_plugin.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

/* The process's, since hearsay_open has no other way to learn of them. They only ever grow. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const hearsay_algorithm *algorithms[HS_MOST_REGISTERED + 1];
static const hearsay_compressor *compressors[HS_MOST_REGISTERED + 1];

/* Where the name is in the list, or else the list's end. */
static size_t place_in(const char *const *names, const char *name)
{
    size_t i = 0;
    while (names[i] && strcmp(names[i], name) != 0)
        i++;
    return i;
}

/* A later one takes the place of an earlier one, so that a release which adds a name breaks no
 * plug-in that had it. */
static void add_algorithm(hs_registry *m, const hearsay_algorithm *a)
{
    size_t i = place_in(m->algorithm_names, a->name);
    m->algorithms[i] = a;
    m->algorithm_names[i] = a->name;
}

static void add_compressor(hs_registry *m, const hearsay_compressor *c)
{
    size_t i = place_in(m->method_names, c->name);
    m->compressors[i] = c;
    m->method_names[i] = c->name;
}

static void list_all(hs_registry *m)
{
    for (const hearsay_algorithm *const *a = hs_algorithms; *a; a++)
        add_algorithm(m, *a);
    for (size_t i = 0; hs_method_names[i]; i++)
        m->method_names[i] = hs_method_names[i];
    for (size_t i = 0; algorithms[i]; i++)
        add_algorithm(m, algorithms[i]);
    for (size_t i = 0; compressors[i]; i++)
        add_compressor(m, compressors[i]);
}

/* ---- Registering ---- */

static const char *registered_name(size_t i, bool of_algorithm)
{
    if (of_algorithm)
        return algorithms[i] ? algorithms[i]->name : NULL;
    return compressors[i] ? compressors[i]->name : NULL;
}

static hearsay_status enrol(const hearsay_algorithm *a, const hearsay_compressor *c)
{
    const char *name = a ? a->name : c->name;
    size_t i = 0;
    while (registered_name(i, a) && strcmp(registered_name(i, a), name) != 0)
        i++;
    if (registered_name(i, a) && (a ? algorithms[i] != a : compressors[i] != c))
        return hs_fail(HEARSAY_ERROR_USAGE, "another one named '%s' is registered already", name);
    if (i == HS_MOST_REGISTERED)
        return hs_fail(HEARSAY_ERROR_USAGE, "a program may register up to %d of each kind",
                       HS_MOST_REGISTERED);
    if (a)
        algorithms[i] = a;
    else
        compressors[i] = c;
    return HEARSAY_OK;
}

static hearsay_status register_one(const char *call, const hearsay_algorithm *a,
                                   const hearsay_compressor *c)
{
    if (!a && !c)
        return hs_fail(HEARSAY_ERROR_USAGE, "%s was given NULL", call);
    hearsay_status status = a ? hs_validate_algorithm(a) : hs_validate_compressor(c);
    pthread_mutex_lock(&lock);
    status = status < 0 ? status : enrol(a, c);
    pthread_mutex_unlock(&lock);
    return status < 0 ? hs_fail(HEARSAY_ERROR_USAGE, "%s: %s", call, hearsay_last_error()) : status;
}

hearsay_status hearsay_register_algorithm(const hearsay_algorithm *algorithm)
{
    return register_one(__func__, algorithm, NULL);
}

hearsay_status hearsay_register_compressor(const hearsay_compressor *compressor)
{
    return register_one(__func__, NULL, compressor);
}

/* ---- Loading ---- */

/* A bare name is a file here, as in any other key, and not one on the loader's path. */
static hearsay_status load(hs_registry *m, const char *path, bool is_algorithm)
{
    const char *symbol = is_algorithm ? "hearsay_plugin_algorithm" : "hearsay_plugin_compressor";
    void *library = m->libraries[is_algorithm] =
        dlopen(hs_path_of("%s%s", strchr(path, '/') ? "" : "./", path).text, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return hs_fail(HEARSAY_ERROR_CONFIG, "%s", dlerror());
    const void *found = dlsym(library, symbol);
    if (!found)
        return hs_fail(HEARSAY_ERROR_CONFIG, "%s does not define %s", path, symbol);
    HS_TRY(is_algorithm ? hs_validate_algorithm(found) : hs_validate_compressor(found));
    if (is_algorithm)
        add_algorithm(m, found);
    else
        add_compressor(m, found);
    return HEARSAY_OK;
}

hearsay_status hs_registry_open(hs_registry *m, const hs_ini *ini)
{
    static const int keys[] = {HS_ALGORITHM_PLUGIN, HS_COMPRESSOR_PLUGIN};
    pthread_mutex_lock(&lock);
    list_all(m);
    pthread_mutex_unlock(&lock);
    for (int i = 0; ini && i < 2; i++) {
        const hs_ini_entry *entry = hs_ini_find(ini, hs_common_options[keys[i]].key);
        if (entry && *entry->value && load(m, entry->value, keys[i] == HS_ALGORITHM_PLUGIN) < 0)
            return hs_fail(HEARSAY_ERROR_CONFIG, "%s: cannot load %s: %s",
                           hs_ini_location_of(entry).text, entry->key, hearsay_last_error());
    }
    return HEARSAY_OK;
}

void hs_registry_close(hs_registry *m)
{
    for (int i = 0; i < 2; i++)
        if (m->libraries[i])
            dlclose(m->libraries[i]);
}
