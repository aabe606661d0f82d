/* The pieces of JSON that our headers are made of. Each reads at *at, after any blanks, and moves
 * it on. The text ends in a NUL. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Whether that character is next. */
bool hs_json_take(char **at, char);

/* It is unescaped in place, and NULL if there is none. The only escape is \u00XX, below 0x80. */
const char *hs_json_text(char **at);

/* The same, with no control characters. */
const char *hs_json_string(char **at);

/* A string and a colon. */
const char *hs_json_key(char **at);

/* An array of 1 to `room` whole numbers. Returns how many, or 0. */
int hs_json_numbers(char **at, size_t *numbers, int room);
