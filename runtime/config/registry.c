#include "runtime/config/registry.h"

#include "algorithms/compressors/compressor.h"
#include "algorithms/registry.h"
#include "base/files.h"
#include "runtime/config/options.h"
#include "runtime/config/paths.h"
#include "runtime/config/validate_plugin.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

/* The plug-ins of one kind that the program has registered. The names end in NULL. */
typedef struct {
    const char *names[HS_MAX_REGISTERED + 1];
    const void *plugins[HS_MAX_REGISTERED];
} plugin_list;

/* These are global, since hearsay_open has no other way to learn of them. They only ever grow. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static plugin_list algorithms, compressors;

/* A later entry replaces an earlier entry of the same name, so that a release which adds a built-in
 * name breaks no plug-in that already had it. */
static void add_algorithm(hs_registry *r, const hearsay_algorithm *a)
{
    size_t i = hs_option_word_index(r->algorithm_names, a->name);
    r->algorithms[i] = a;
    r->algorithm_names[i] = a->name;
}

static void add_compressor(hs_registry *r, const hearsay_compressor *c)
{
    size_t i = hs_option_word_index(r->method_names, c->name);
    r->compressors[i] = c;
    r->method_names[i] = c->name;
}

static void add_builtin_and_registered(hs_registry *r)
{
    for (const hearsay_algorithm *const *a = hs_algorithms; *a; a++)
        add_algorithm(r, *a);
    for (size_t i = 0; hs_method_names[i]; i++)
        r->method_names[i] = hs_method_names[i];
    for (size_t i = 0; algorithms.names[i]; i++)
        add_algorithm(r, algorithms.plugins[i]);
    for (size_t i = 0; compressors.names[i]; i++)
        add_compressor(r, compressors.plugins[i]);
}

/* ---- Registering ---- */

static hearsay_status remember(plugin_list *list, const char *name, const void *plugin)
{
    size_t i = hs_option_word_index(list->names, name);
    if (list->names[i] && list->plugins[i] != plugin)
        return hs_fail(HEARSAY_ERROR_USAGE, "another one named '%s' is registered already", name);
    if (i == HS_MAX_REGISTERED)
        return hs_fail(HEARSAY_ERROR_USAGE, "a program may register up to %d of each kind",
                       HS_MAX_REGISTERED);
    list->names[i] = name;
    list->plugins[i] = plugin;
    return HEARSAY_OK;
}

static hearsay_status register_one(const char *call, const hearsay_algorithm *a,
                                   const hearsay_compressor *c)
{
    if (!a && !c)
        return hs_fail(HEARSAY_ERROR_USAGE, "%s was given NULL", call);
    hearsay_status status = a ? hs_validate_algorithm(a) : hs_validate_compressor(c);
    pthread_mutex_lock(&lock);
    if (status == HEARSAY_OK)
        status = a ? remember(&algorithms, a->name, a) : remember(&compressors, c->name, c);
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

/* A name without a slash is a file in the working directory, as in any other key. It is not
 * searched for on the loader's path. */
static hearsay_status load(hs_registry *r, const char *path, bool is_algorithm)
{
    const char *symbol = is_algorithm ? "hearsay_plugin_algorithm" : "hearsay_plugin_compressor";
    void *library = r->libraries[is_algorithm] =
        dlopen(hs_path_of("%s%s", strchr(path, '/') ? "" : "./", path).text, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return hs_fail(HEARSAY_ERROR_CONFIG, "%s", dlerror());
    const void *found = dlsym(library, symbol);
    if (!found)
        return hs_fail(HEARSAY_ERROR_CONFIG, "%s does not define %s", path, symbol);
    HS_TRY(is_algorithm ? hs_validate_algorithm(found) : hs_validate_compressor(found));
    if (is_algorithm)
        add_algorithm(r, found);
    else
        add_compressor(r, found);
    return HEARSAY_OK;
}

hearsay_status hs_registry_open(hs_registry *r, const hs_ini *ini)
{
    static const int keys[] = {HS_ALGORITHM_PLUGIN, HS_COMPRESSOR_PLUGIN};
    pthread_mutex_lock(&lock);
    add_builtin_and_registered(r);
    pthread_mutex_unlock(&lock);
    for (int i = 0; ini && i < 2; i++) {
        hs_ini_entry *entry = hs_ini_find(ini, hs_common_options[keys[i]].key);
        if (!entry || !*entry->value)
            continue;
        HS_TRY(hs_paths_resolve(ini, entry));
        if (load(r, entry->path.absolute, keys[i] == HS_ALGORITHM_PLUGIN) < 0)
            return hs_fail(HEARSAY_ERROR_CONFIG, "%s: cannot load %s: %s",
                           hs_ini_location_of(entry).text, entry->key, hearsay_last_error());
    }
    return HEARSAY_OK;
}

void hs_registry_close(hs_registry *r)
{
    for (int i = 0; i < 2; i++)
        if (r->libraries[i])
            dlclose(r->libraries[i]);
}
