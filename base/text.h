/* Formatting, parsing and growable strings. Numbers are always read and printed in the C locale,
 * whichever locale the program has chosen. */
#pragma once

#include "base/error.h"

#include <stdarg.h>
#include <stdbool.h>

/* As snprintf, in the C locale. */
int hs_format(char *out, size_t size, const char *format, ...) HS_PRINTF(3);
int hs_vformat(char *out, size_t size, const char *format, va_list arguments);

/* hs_print_real gives the shortest decimal that parses back to `value`. */
typedef struct {
    char text[32];
} hs_decimal;
hs_decimal hs_print_real(double value);

/* Each accepts only a string that is one finite decimal number. "1%" is the real 0.01, and "1e3" is
 * a whole number. */
bool hs_parse_real(const char *text, double *value);
bool hs_parse_whole(const char *text, int64_t *value);

void hs_lower_case(char *text);

bool hs_is_utf8(const char *text);

/* The number of edits (insert, delete, replace, transpose) between two names, for suggesting a
 * spelling. Only the first 63 bytes count. */
int hs_edit_distance(const char *a, const char *b);

/* A growable string, initialised by zeroing. Appending reports no error: hs_text_status tells
 * afterwards whether memory ran out. */
typedef struct {
    char *data;
    size_t length, capacity;
    bool failed;
} hs_text;

void hs_append(hs_text *text, const char *format, ...) HS_PRINTF(2);
void hs_vappend(hs_text *text, const char *format, va_list arguments);
/* Appends a quoted JSON string. Bytes that are not UTF-8 become question marks. */
void hs_append_json(hs_text *text, const char *string);
const char *hs_text_string(const hs_text *text);
hearsay_status hs_text_status(const hs_text *text);
void hs_text_free(hs_text *text);
