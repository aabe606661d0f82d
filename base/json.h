/* A reader for the subset of JSON that checkpoint headers and metrics records use. It builds no
 * tree: the caller asks for the token that it expects next.
 *
 * The text must end in a NUL. Each function skips white space at *at, reads one token and moves *at
 * past it. Strings are unescaped in place, so they live as long as the text.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Consumes the character if it is next. Asking for NUL tests for the end of the text. */
bool hs_json_take(char **at, char);

/* Returns a string, or NULL if none is next. The only escape allowed is \u00XX, below 0x80. */
const char *hs_json_text(char **at);

/* As hs_json_text, but refuses control characters, escaped or not. */
const char *hs_json_string(char **at);

/* As hs_json_string, and consumes the colon that must follow. */
const char *hs_json_key(char **at);

/* Reads what strtod does in the C locale, bare or in quotes, and so also "NaN" and "Infinity". */
bool hs_json_real(char **at, double *number);

/* Reads an array of 1 to `room` whole numbers. Returns how many, or 0 for anything else. */
int hs_json_numbers(char **at, size_t *numbers, int room);
