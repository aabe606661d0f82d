/* Text that reads and prints the same whatever locale the host program has chosen. */
#pragma once

#include "base/error.h"

#include <stdarg.h>
#include <stdbool.h>

/* As snprintf, in the C locale. */
int hs_format(char *out, size_t size, const char *format, ...) HS_PRINTF(3);
int hs_vformat(char *out, size_t size, const char *format, va_list arguments);

/* The shortest decimal that reads back as `value`. */
typedef struct {
    char text[32];
} hs_decimal;
hs_decimal hs_print_real(double value);

/* Each accepts only a string that is one finite decimal number. 1% is 0.01; 1e3 is whole. */
bool hs_parse_real(const char *text, double *value);
bool hs_parse_whole(const char *text, int64_t *value);

void hs_lower_case(char *text);

bool hs_is_utf8(const char *text);

/* The edits (insert, delete, replace, swap) between two names, by their first 63 bytes. */
int hs_edit_distance(const char *a, const char *b);

/* A string that grows. It starts zeroed. Running out of memory shows in hs_text_status. */
typedef struct {
    char *data;
    size_t length, capacity;
    bool failed;
} hs_text;

void hs_append(hs_text *text, const char *format, ...) HS_PRINTF(2);
void hs_vappend(hs_text *text, const char *format, va_list arguments);
/* In quotes, as JSON has it. Bytes that are not UTF-8 become question marks. */
void hs_append_json(hs_text *text, const char *string);
const char *hs_text_string(const hs_text *text);
hearsay_status hs_text_status(const hs_text *text);
void hs_text_free(hs_text *text);
