/* The syntax of experiment files and overrides. What the keys mean is in config.h. */
#pragma once

#include "base/text.h"

enum { HS_MAX_FILE_BYTES = 1 << 20 };

typedef struct hs_ini_entry {
    const char *key;    /* "section.name", in lower case */
    const char *value;  /* without quotes or a comment */
    const char *source; /* the file's path, or what else set it */
    int line;           /* or 0 */
    bool asked;         /* for by the program */
    struct hs_ini_entry *next;
} hs_ini_entry;

/* Starts zeroed. */
typedef struct {
    hs_ini_entry *first, *last; /* in order of first appearance */
    void *index;
    char *path;
} hs_ini;

hearsay_status hs_ini_read(hs_ini *, const char *path);

/* Applies "section.key=value" over what is there. `source` must outlive the entries. */
hearsay_status hs_ini_override(hs_ini *, const char *assignment, const char *source);

/* The same for a list of them, set apart by white space; quotes keep a value whole. */
hearsay_status hs_ini_override_all(hs_ini *, const char *assignments, const char *source);

/* `key` is in lower case. NULL if it is not set. */
hs_ini_entry *hs_ini_find(const hs_ini *, const char *key);

void hs_ini_free(hs_ini *);

/* Appends a line that reads back as this key and value, after a section's header if `key` is in
 * another than `previous`, which may be NULL. */
void hs_ini_write(hs_text *, const char *previous, const char *key, const char *value);

/* "FILE:LINE", or the override's source. */
typedef struct {
    char text[HS_ERROR_BYTES / 2];
} hs_ini_location;
hs_ini_location hs_ini_location_of(const hs_ini_entry *);

/* The part of a key after its section, and the length of the section. */
const char *hs_ini_key_name(const char *key);
int hs_ini_section_length(const char *key);
bool hs_ini_same_section(const char *key, const char *other);
