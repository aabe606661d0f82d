#include "runtime/config/paths.h"

#include "base/files.h"

#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    const char *origin, *typed;
    hs_text out;
    bool is_literal;
} expansion;

static const char *origin_of(const char *origin, const char *path)
{
    return *path == '/' ? "" : origin;
}

/* Whether the path exists as it is typed, up to the end of the component that `at` is in. */
static bool exists_through(const expansion *e, const char *at)
{
    int length = (int)(strchrnul(at, '/') - e->typed);
    hs_path path = hs_path_of("%s%.*s", origin_of(e->origin, e->typed), length, e->typed);
    return access(path.text, F_OK) == 0;
}

static size_t name_length(const char *name)
{
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
    return *name >= '0' && *name <= '9' ? 0 : strspn(name, letters);
}

/* `dollar` is followed by a name or a bracket. Sets `*end` to what follows the variable. */
static hearsay_status append_variable(hs_text *out, const char *dollar, const char **end)
{
    bool is_braced = dollar[1] == '{';
    const char *start = dollar + 1 + is_braced;
    int length = (int)name_length(start);
    if (length == 0 || (is_braced && start[length] != '}'))
        return hs_fail(HEARSAY_ERROR_CONFIG, "a path expands only ~, $NAME and ${NAME}");
    hs_path name = hs_path_of("%.*s", length, start);
    const char *value = getenv(name.text);
    if (!value || !*value || strpbrk(value, "\r\n"))
        return hs_fail(HEARSAY_ERROR_CONFIG, "the environment variable %s %s", name.text,
                       !value   ? "is not set"
                       : *value ? "holds several lines"
                                : "is empty");
    hs_append(out, "%s", value);
    *end = start + length + is_braced;
    return HEARSAY_OK;
}

static hearsay_status expand_variables(expansion *e)
{
    for (const char *at = e->typed; *at;) {
        if (*at == '$' && (name_length(at + 1) > 0 || at[1] == '{' || at[1] == '(')) {
            if (append_variable(&e->out, at, &at) == HEARSAY_OK)
                continue;
            if (!exists_through(e, at))
                return hs_fail(HEARSAY_ERROR_CONFIG, "%s; for a dollar sign, write \\$",
                               hearsay_last_error());
            e->is_literal = true;
        }
        at += at[0] == '\\' && at[1] == '$';
        hs_append(&e->out, "%c", *at++);
    }
    return hs_text_status(&e->out);
}

/* An empty name stands for this process's user. The path is empty if there is no such user. */
static hs_path home_of(const char *name)
{
    const char *home = getenv("HOME");
    if (!*name && home && *home)
        return hs_path_of("%s", home);
    struct passwd user, *found = NULL;
    char strings[4 * PATH_MAX];
    if (*name)
        getpwnam_r(name, &user, strings, sizeof strings, &found);
    else
        getpwuid_r(getuid(), &user, strings, sizeof strings, &found);
    return hs_path_of("%s", found ? found->pw_dir : "");
}

/* This follows the variables, because a quoted `export DATA="~/data"` leaves its tilde in. */
static hearsay_status expand_tilde(expansion *e)
{
    const char *text = hs_text_string(&e->out), *rest = strchrnul(text, '/');
    if (*text != '~')
        return HEARSAY_OK;
    hs_path name = hs_path_of("%.*s", (int)(rest - text - 1), text + 1), home = home_of(name.text);
    if (!*home.text && *name.text && *e->typed == '~' && exists_through(e, e->typed)) {
        e->is_literal = true;
        return HEARSAY_OK;
    }
    if (!*home.text && !*name.text)
        return hs_fail(HEARSAY_ERROR_CONFIG, "the environment variable HOME is not set");
    if (!*home.text)
        return hs_fail(HEARSAY_ERROR_CONFIG,
                       "there is no user '%s'; write ~/%s for your home, or ./~%s for that name",
                       name.text, name.text, name.text);
    hs_text whole = {0};
    hs_append(&whole, "%s%s", home.text, rest);
    hs_text_free(&e->out);
    e->out = whole;
    return hs_text_status(&e->out);
}

static hearsay_status expand(expansion *e)
{
    hearsay_status status = expand_variables(e);
    if (status == HEARSAY_OK)
        status = expand_tilde(e);
    bool differs = status < 0 || strcmp(hs_text_string(&e->out), e->typed) != 0;
    if (!differs || !exists_through(e, strchr(e->typed, '\0')))
        return status;
    e->is_literal = true;
    hs_text_free(&e->out);
    hs_append(&e->out, "%s", e->typed);
    return hs_text_status(&e->out);
}

hearsay_status hs_paths_resolve(const hs_ini *ini, hs_ini_entry *entry)
{
    if (entry->path.absolute)
        return HEARSAY_OK;
    expansion e = {ini->origin, entry->value};
    hearsay_status status = expand(&e);
    if (status == HEARSAY_OK) {
        const char *origin = origin_of(ini->origin, hs_text_string(&e.out));
        hs_text absolute = {0};
        hs_append(&absolute, "%s%s", origin, hs_text_string(&e.out));
        status = hs_text_status(&absolute);
        if (status == HEARSAY_OK)
            entry->path =
                (hs_ini_path){absolute.data, absolute.data + strlen(origin), e.is_literal};
    }
    hs_text_free(&e.out);
    return status < 0 ? hs_fail(status, "%s: %s is %s, but %s", hs_ini_location_of(entry).text,
                                entry->key, entry->value, hearsay_last_error())
                      : status;
}

void hs_paths_warn(const hs_ini_entry *entry, const hs_logger *logger)
{
    if (entry->path.is_literal)
        hs_log(logger, HS_WARNING,
               "%s: %s is %s, which is taken for %s, because a file or folder has that very name. "
               "Move that away to have the name expanded, or write ./~ and \\$ to mean it",
               hs_ini_location_of(entry).text, entry->key, entry->value, entry->path.absolute);
}

void hs_paths_escape(hs_text *out, const char *path)
{
    hs_append(out, "%s", *path == '~' ? "./" : "");
    for (; *path; path++)
        hs_append(out, *path == '$' ? "\\%c" : "%c", *path);
}
