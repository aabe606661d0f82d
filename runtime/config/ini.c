#include "runtime/config/ini.h"

#include "base/files.h"
#include "base/memory.h"

#include <errno.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_NAME = 255 };

static const char BLANKS[] = " \t\f\v";
static const char *const QUOTES[][2] = {{"\"", "\""}, {"'", "'"}, {"“", "”"}, {"‘", "’"}};

/* ---- Entries ---- */

const char *hs_ini_key_name(const char *key)
{
    return strchr(key, '.') + 1;
}

int hs_ini_section_length(const char *key)
{
    return (int)strcspn(key, ".");
}

bool hs_ini_same_section(const char *key, const char *other)
{
    int length = hs_ini_section_length(key);
    return length == hs_ini_section_length(other) && strncmp(key, other, (size_t)length) == 0;
}

hs_ini_location hs_ini_location_of(const hs_ini_entry *entry)
{
    hs_ini_location location;
    if (entry->line > 0)
        hs_format(location.text, sizeof location.text, "%s:%d", entry->source, entry->line);
    else
        hs_format(location.text, sizeof location.text, "%s", entry->source);
    return location;
}

static int by_key(const void *a, const void *b)
{
    return strcmp(((const hs_ini_entry *)a)->key, ((const hs_ini_entry *)b)->key);
}

hs_ini_entry *hs_ini_find(const hs_ini *ini, const char *key)
{
    hs_ini_entry **found = tfind(&(hs_ini_entry){.key = key}, &ini->index, by_key);
    return found ? *found : NULL;
}

/* The first kind of quote whose closing mark is not in the value, or HS_COUNT(QUOTES). */
static size_t quote_for(const char *value)
{
    size_t kind = 0;
    while (kind < HS_COUNT(QUOTES) && strstr(value, QUOTES[kind][1]))
        kind++;
    return kind;
}

/* A run records its experiment, so every entry must read back from what hs_ini_write makes. */
static hearsay_status check_writable(const hs_ini_entry *entry)
{
    int section = hs_ini_section_length(entry->key);
    const char *name = hs_ini_key_name(entry->key), *error = NULL;
    if (section == 0 || entry->key[section - 1] == ' ' || *name == ' ')
        error = "its first '.' must follow a name, with no blank on either side";
    else if (section > MAX_NAME || strlen(name) > MAX_NAME)
        error = "it may have up to 255 characters on each side of its first '.'";
    else if (quote_for(entry->value) == HS_COUNT(QUOTES))
        error = "its value may not hold all four kinds of quote";
    return error ? hs_fail(HEARSAY_ERROR_CONFIG, "%s: cannot set '%.80s': %s",
                           hs_ini_location_of(entry).text, entry->key, error)
                 : HEARSAY_OK;
}

/* Copies the key and the value. */
static hearsay_status set(hs_ini *ini, hs_ini_entry given)
{
    HS_TRY(check_writable(&given));
    hs_ini_entry *entry = hs_ini_find(ini, given.key);
    if (entry && given.line > 0)
        return hs_fail(HEARSAY_ERROR_CONFIG, "%s: duplicate key: %s is already set on line %d",
                       hs_ini_location_of(&given).text, given.key, entry->line);
    char *value = strdup(given.value);
    if (value && !entry) {
        size_t key_bytes = strlen(given.key) + 1;
        entry = calloc(1, sizeof *entry + key_bytes);
        if (entry) {
            entry->key = memcpy(entry + 1, given.key, key_bytes);
            *(ini->last ? &ini->last->next : &ini->first) = entry;
            ini->last = entry;
        }
    }
    if (!value || !entry || !tsearch(entry, &ini->index, by_key)) {
        free(value);
        return hs_fail(HEARSAY_ERROR_SYSTEM, "out of memory for the experiment");
    }
    free((char *)entry->value);
    entry->value = value;
    entry->source = given.source;
    entry->line = given.line;
    return HEARSAY_OK;
}

static void free_nothing(void *entry)
{
}

void hs_ini_free(hs_ini *ini)
{
    tdestroy(ini->index, free_nothing);
    while (ini->first) {
        hs_ini_entry *entry = ini->first;
        ini->first = entry->next;
        free((char *)entry->value);
        free(entry->path.absolute);
        free(entry);
    }
    free(ini->path);
    free(ini->origin);
    *ini = (hs_ini){0};
}

/* ---- The parts of a line ---- */

/* The bytes of the blank at the start of `text`, or 0. No-break spaces count, since text that is
 * pasted from a web page or a chat often has them. */
static size_t blank_at(const char *text)
{
    return *text && strchr(BLANKS, *text) ? 1 : strncmp(text, "\xc2\xa0", 2) == 0 ? 2 : 0;
}

static char *skip_blanks(const char *text)
{
    while (blank_at(text))
        text += blank_at(text);
    return (char *)text;
}

static char *trim(char *text)
{
    char *start = skip_blanks(text), *end = start;
    for (char *at = start; *at; at = skip_blanks(end))
        end = at + 1;
    *end = '\0';
    return start;
}

static bool is_blank_or_comment(const char *text)
{
    return strchr("#;", *skip_blanks(text)) != NULL; /* strchr finds the NUL too */
}

/* The name of a key or a section has lower-case ASCII letters, digits, '_', '-', and the characters
 * of `also`. */
static bool is_name(const char *name, const char *also)
{
    for (const char *at = name; *at; at++)
        if (!strchr("abcdefghijklmnopqrstuvwxyz0123456789_-", *at) && !strchr(also, *at))
            return false;
    return *name != '\0';
}

/* A quote closes where only a comment follows. Unquoted, a comment begins after a blank, so that
 * tcp;ofi_rxm and run#2 stay whole. Returns NULL if a quote does not close. */
static char *parse_value(char *text)
{
    char *start = skip_blanks(text);
    for (size_t i = 0; i < HS_COUNT(QUOTES); i++) {
        size_t width = strlen(QUOTES[i][0]);
        if (strncmp(start, QUOTES[i][0], width) != 0)
            continue;
        char *end = strstr(start + width, QUOTES[i][1]);
        while (end && !is_blank_or_comment(end + width))
            end = strstr(end + width, QUOTES[i][1]);
        if (end)
            *end = '\0';
        return end ? start + width : NULL;
    }
    for (char *at = text; *at; at++) {
        if (!blank_at(at))
            continue;
        char *next = skip_blanks(at);
        if (is_blank_or_comment(next)) {
            *at = '\0';
            break;
        }
        at = next;
    }
    return trim(text);
}

/* ---- Files ---- */

typedef struct {
    hs_ini *ini;
    const char *section;
    int line;
} reader;

static hearsay_status malformed(const reader *r, const char *what, const char *text)
{
    return hs_fail(HEARSAY_ERROR_CONFIG, "%s:%d: %s: %.80s", r->ini->path, r->line, what, text);
}

static hearsay_status read_header(reader *r, char *line)
{
    char *end = strchr(line, ']');
    if (!end || !is_blank_or_comment(end + 1))
        return malformed(r, "a section's line holds [name] and nothing else", line);
    *end = '\0';
    char *name = trim(line + 1);
    hs_lower_case(name);
    if (!is_name(name, ". ") || strlen(name) > MAX_NAME)
        return malformed(r, "a section's name is up to 255 letters, digits, '_' and '-'", name);
    r->section = name;
    return HEARSAY_OK;
}

static hearsay_status read_line(reader *r, char *line)
{
    if (is_blank_or_comment(line))
        return HEARSAY_OK;
    line = skip_blanks(line);
    if (*line == '[')
        return read_header(r, line);
    char *separator = strpbrk(line, "=:");
    if (!separator)
        return malformed(r, "expected 'key = value', [section] or a comment", line);
    if (!r->section)
        return malformed(r, "a section such as [algorithm] must come before this", line);
    *separator = '\0';
    char *name = trim(line), *value = parse_value(separator + 1), key[2 * MAX_NAME + 2];
    hs_lower_case(name);
    if (!is_name(name, ". ") || strlen(name) > MAX_NAME)
        return malformed(r, "a key is up to 255 letters, digits, '_' and '-'", name);
    if (!value)
        return malformed(r, "a quoted value must end in its quote", separator + 1);
    hs_format(key, sizeof key, "%s.%s", r->section, name);
    return set(r->ini, (hs_ini_entry){key, value, r->ini->path, .line = r->line});
}

static hearsay_status read_text(hs_ini *ini, char *text, size_t bytes)
{
    if (bytes > HS_MAX_FILE_BYTES)
        return hs_fail(HEARSAY_ERROR_CONFIG, "%s is over 1 MiB, too large for an experiment file",
                       ini->path);
    if (strlen(text) != bytes)
        return hs_fail(HEARSAY_ERROR_CONFIG,
                       "%s holds NUL bytes, so it is UTF-16 or not text: save it as UTF-8",
                       ini->path);
    reader r = {ini, NULL, 1};
    for (char *line = text; *line; r.line++) {
        char *end = line + strcspn(line, "\r\n");
        char *next = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
        *end = '\0';
        /* A byte-order mark is skipped on any line, since files get joined with cat. */
        bool has_bom = strncmp(line, "\xef\xbb\xbf", 3) == 0;
        HS_TRY(read_line(&r, has_bom ? line + 3 : line));
        line = next;
    }
    return HEARSAY_OK;
}

/* Returns false if memory is short. */
static bool note_source(hs_ini *ini, const char *path)
{
    ini->path = strdup(path);
    ini->origin = strdup(hs_path_absolute("").text);
    return ini->path && ini->origin;
}

hearsay_status hs_ini_read_text(hs_ini *ini, const char *text)
{
    char *copy = note_source(ini, "<text>") ? strndup(text, HS_MAX_FILE_BYTES + 1) : NULL;
    if (!copy)
        return hs_fail(HEARSAY_ERROR_SYSTEM, "out of memory for the experiment");
    hearsay_status status = read_text(ini, copy, strlen(copy));
    free(copy);
    return status;
}

hearsay_status hs_ini_read(hs_ini *ini, const char *path)
{
    char *text = hs_allocate(HS_MAX_FILE_BYTES + 2, 1, "the experiment file");
    FILE *file = text && note_source(ini, path) ? fopen(path, "re") : NULL;
    size_t bytes = file ? fread(text, 1, HS_MAX_FILE_BYTES + 1, file) : 0;
    hearsay_status status;
    if (!file || ferror(file))
        status = hs_fail(HEARSAY_ERROR_CONFIG, "cannot read the experiment file %s: %s", path,
                         strerror(errno));
    else
        status = read_text(ini, text, bytes);
    if (file)
        fclose(file);
    free(text);
    return status;
}

void hs_ini_write(hs_text *out, const char *previous, const char *key, const char *value)
{
    if (!previous || !hs_ini_same_section(previous, key))
        hs_append(out, "%s[%.*s]\n", previous ? "\n" : "", hs_ini_section_length(key), key);
    bool plain = value[strspn(value, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                     "0123456789_-+./%")] == '\0';
    size_t kind = hs_min(quote_for(value), HS_COUNT(QUOTES) - 1);
    hs_append(out, "%s = %s%s%s\n", hs_ini_key_name(key), plain ? "" : QUOTES[kind][0], value,
              plain ? "" : QUOTES[kind][1]);
}

/* ---- Overrides ---- */

hearsay_status hs_ini_override(hs_ini *ini, const char *assignment, const char *source)
{
    char *copy = strdup(assignment), *separator = copy ? strchr(copy, '=') : NULL, *key = NULL;
    bool is_default = separator && separator > copy && separator[-1] == '?';
    if (separator) {
        *(separator - is_default) = '\0';
        key = trim(copy);
        hs_lower_case(key);
    }
    hearsay_status status;
    if (key && is_name(key, ".") && strchr(key, '.') && key[0] != '.' && *hs_ini_key_name(key) &&
        !strpbrk(separator + 1, "\r\n"))
        status = is_default && hs_ini_find(ini, key)
                     ? HEARSAY_OK
                     : set(ini, (hs_ini_entry){key, trim(separator + 1), .source = source});
    else
        status = hs_fail(HEARSAY_ERROR_CONFIG,
                         "%s: '%.200s' is not of the form section.key=value, such as "
                         "algorithm.period=8",
                         source, assignment);
    free(copy);
    return status;
}

hearsay_status hs_ini_override_all(hs_ini *ini, const char *assignments, const char *source)
{
    char *word = hs_allocate(strlen(assignments) + 1, 1, source);
    hearsay_status status = word ? HEARSAY_OK : HEARSAY_ERROR_SYSTEM;
    for (const char *at = assignments; *at && status == HEARSAY_OK; at += *at != '\0') {
        size_t length = 0;
        char quote = '\0';
        for (; *at && (quote || !strchr(" \t\r\n", *at)); at++) {
            if (*at == quote)
                quote = '\0';
            else if (!quote && (*at == '"' || *at == '\''))
                quote = *at;
            else
                word[length++] = *at;
        }
        word[length] = '\0';
        if (quote)
            status = hs_fail(HEARSAY_ERROR_CONFIG, "%s: a quote does not close", source);
        else if (length > 0)
            status = hs_ini_override(ini, word, source);
    }
    free(word);
    return status;
}
