#include "base/json.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>

static void skip_blanks(char **at)
{
    *at += strspn(*at, " \t\r\n");
}

bool hs_json_take(char **at, char character)
{
    skip_blanks(at);
    if (**at != character)
        return false;
    *at += character != '\0';
    return true;
}

/* Returns the character of an escape \u00XX below 0x80, or NUL for any other escape. */
static char unescape(const char *escape)
{
    if (strncmp(escape, "\\u00", 4) != 0 || strspn(escape + 4, "0123456789abcdef") < 2 ||
        escape[4] > '7')
        return '\0';
    return (char)strtol((char[]){escape[4], escape[5], '\0'}, NULL, 16);
}

/* Refuses any character below `least`. That includes NUL, so it stops at the end of the text. */
static const char *read_string(char **at, char least)
{
    if (!hs_json_take(at, '"'))
        return NULL;
    char *string = *at, *to = string;
    while (**at != '"') {
        bool is_escape = **at == '\\';
        char character = (char)(is_escape ? unescape(*at) : **at);
        if ((unsigned char)character < (unsigned char)least)
            return NULL;
        *to++ = character;
        *at += is_escape ? 6 : 1;
    }
    ++*at;
    *to = '\0';
    return string;
}

const char *hs_json_text(char **at)
{
    return read_string(at, 1);
}

const char *hs_json_string(char **at)
{
    return read_string(at, ' ');
}

const char *hs_json_key(char **at)
{
    const char *key = hs_json_string(at);
    return key && hs_json_take(at, ':') ? key : NULL;
}

bool hs_json_real(char **at, double *number)
{
    bool is_quoted = hs_json_take(at, '"');
    const char *first = *at;
    locale_t c = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    *number = c ? strtod_l(first, at, c) : 0;
    if (c)
        freelocale(c);
    return *at != first && (!is_quoted || hs_json_take(at, '"'));
}

int hs_json_numbers(char **at, size_t *numbers, int room)
{
    enum { MAX_DIGITS = 18 };
    int count = 0;
    for (char separator = '['; count < room && hs_json_take(at, separator); separator = ',') {
        skip_blanks(at);
        size_t digits = strspn(*at, "0123456789");
        if (digits == 0 || digits > MAX_DIGITS)
            return 0;
        numbers[count++] = strtoull(*at, at, 10);
    }
    return hs_json_take(at, ']') ? count : 0;
}
