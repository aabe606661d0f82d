/* The reader and writer of experiment files and of "section.key=value" overrides. It knows only the
 * syntax, and keeps where each value came from for error messages. config.h gives the keys their
 * meaning. */
#pragma once

#include "base/text.h"

enum { HS_MAX_FILE_BYTES = 1 << 20 };

/* A value that has been resolved as a path (paths.h). Until then it is zeroed. */
typedef struct {
    char *absolute;
    const char *expanded; /* the end of `absolute`, without the directory that was put before it */
    bool is_literal;      /* a `~` or a variable was not expanded, since that name exists */
} hs_ini_path;

typedef struct hs_ini_entry {
    const char *key;    /* "section.name", in lower case */
    const char *value;  /* without quotes or a comment */
    const char *source; /* the file's path, or a name for the override's origin */
    int line;           /* in the file, or 0 for an override */
    bool asked;         /* the program has read it */
    hs_ini_path path;
    struct hs_ini_entry *next;
} hs_ini_entry;

/* Starts zeroed. */
typedef struct {
    hs_ini_entry *first, *last; /* in order of first appearance */
    void *index;                /* a tsearch tree, by key */
    char *path;
    char *origin; /* the working directory when the file was read, as the start of a path */
} hs_ini;

/* A key may appear only once in the file. Call hs_ini_free whatever the result. */
hearsay_status hs_ini_read(hs_ini *, const char *path);

/* The same for the contents of such a file. */
hearsay_status hs_ini_read_text(hs_ini *, const char *text);

/* Applies "section.key=value", which replaces any earlier value, or "section.key?=value", which
 * leaves it. `source` must outlive the entries. */
hearsay_status hs_ini_override(hs_ini *, const char *assignment, const char *source);

/* Applies a list of such assignments, separated by white space. Quotes keep a value whole. */
hearsay_status hs_ini_override_all(hs_ini *, const char *assignments, const char *source);

/* Returns the entry of `key`, which must be in lower case, or NULL if the key is not set. */
hs_ini_entry *hs_ini_find(const hs_ini *, const char *key);

void hs_ini_free(hs_ini *);

/* Appends a line that reads back as this key and value. A section's header comes first, unless
 * `previous`, the key that was written last or NULL, is in the same section. */
void hs_ini_write(hs_text *, const char *previous, const char *key, const char *value);

/* Where an entry was set: "FILE:LINE", or the override's source. */
typedef struct {
    char text[HS_ERROR_BYTES / 2];
} hs_ini_location;
hs_ini_location hs_ini_location_of(const hs_ini_entry *);

/* The part of a key after its section, and the length of the section. */
const char *hs_ini_key_name(const char *key);
int hs_ini_section_length(const char *key);
bool hs_ini_same_section(const char *key, const char *other);
