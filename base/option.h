/* One key of the experiment file. Parsing, validation and the reference page all read this. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef enum { HS_WHOLE, HS_REAL, HS_SWITCH, HS_CHOICE, HS_TEXT } hs_option_type;

typedef struct {
    const char *key; /* "section.name" */
    hs_option_type type;
    const char *range; /* of a number, such as "(0, 1]" or "[1, inf)" */
    /* The words of a choice, NULL-terminated. Its value is a word's index. */
    const char *const *choices;
    const char *fallback; /* the default, as it would be typed */
    const char *derived;  /* or, in words, how the default is worked out */
    const char *help;
    bool local; /* ranks may differ in it */
} hs_option;
