#include "base/text.h"

#include "base/memory.h"

#include <errno.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Switches only this thread to the C locale, and returns the argument for leave_c_locale. */
static locale_t enter_c_locale(void)
{
    locale_t c = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    return c ? uselocale(c) : (locale_t)0;
}

static void leave_c_locale(locale_t previous)
{
    if (previous)
        freelocale(uselocale(previous));
}

int hs_vformat(char *out, size_t size, const char *format, va_list arguments)
{
    locale_t previous = enter_c_locale();
    int length = vsnprintf(out, size, format, arguments);
    leave_c_locale(previous);
    return length;
}

int hs_format(char *out, size_t size, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = hs_vformat(out, size, format, arguments);
    va_end(arguments);
    return length;
}

hs_decimal hs_print_real(double value)
{
    hs_decimal decimal;
    for (int digits = 15; digits <= 17; digits++) {
        double back;
        hs_format(decimal.text, sizeof decimal.text, "%.*g", digits, value);
        if (hs_parse_real(decimal.text, &back) && back == value)
            break;
    }
    return decimal;
}

bool hs_parse_real(const char *text, double *value)
{
    /* This rejects the other forms that strtod accepts: nan, inf and hexadecimal. */
    if (text[strspn(text, "0123456789+-.eE% ")] != '\0')
        return false;
    char *end;
    locale_t previous = enter_c_locale();
    double number = strtod(text, &end);
    leave_c_locale(previous);
    if (end == text || !isfinite(number))
        return false;
    end += strspn(end, " ");
    if (*end == '%') {
        number /= 100;
        end++;
    }
    if (*end != '\0')
        return false;
    *value = number;
    return true;
}

bool hs_parse_whole(const char *text, int64_t *value)
{
    char *end;
    errno = 0;
    long long whole = strtoll(text, &end, 10);
    if (end != text && *end == '\0' && errno == 0) {
        *value = whole;
        return true;
    }
    double real;
    if (strchr(text, '%') || !hs_parse_real(text, &real))
        return false;
    if (real != floor(real) || fabs(real) > 0x1p53)
        return false;
    *value = (int64_t)real;
    return true;
}

void hs_lower_case(char *text)
{
    for (; *text; text++)
        if (*text >= 'A' && *text <= 'Z')
            *text += 'a' - 'A';
}

/* The length of the UTF-8 character at `at`, or 0 if there is none. */
static size_t character_length(const unsigned char *at)
{
    if (*at < 0x80)
        return 1;
    size_t length = *at < 0xc2 || *at > 0xf4 ? 0 : *at < 0xe0 ? 2 : *at < 0xf0 ? 3 : 4;
    for (size_t i = 1; i < length; i++)
        if ((at[i] & 0xc0) != 0x80)
            return 0;
    bool overlong = (*at == 0xe0 && at[1] < 0xa0) || (*at == 0xf0 && at[1] < 0x90);
    bool unassignable = (*at == 0xed && at[1] > 0x9f) || (*at == 0xf4 && at[1] > 0x8f);
    return overlong || unassignable ? 0 : length;
}

bool hs_is_utf8(const char *text)
{
    size_t length = 1;
    for (; *text && length > 0; text += length)
        length = character_length((const unsigned char *)text);
    return length > 0;
}

int hs_edit_distance(const char *a, const char *b)
{
    enum { LONGEST = 63 };
    size_t rows = strnlen(a, LONGEST), columns = strnlen(b, LONGEST);
    size_t cost[LONGEST + 1][LONGEST + 1] = {{0}};
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            size_t best = hs_min(cost[i - 1][j], cost[i][j - 1]) + 1;
            best = hs_min(best, cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = hs_min(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return (int)cost[rows][columns];
}

static bool reserve(hs_text *text, size_t more)
{
    size_t needed = text->length + more + 1;
    if (needed <= text->capacity)
        return true;
    char *larger = realloc(text->data, 2 * needed);
    if (!larger)
        return false;
    text->data = larger;
    text->capacity = 2 * needed;
    return true;
}

void hs_vappend(hs_text *text, const char *format, va_list arguments)
{
    va_list again;
    va_copy(again, arguments);
    int length = hs_vformat(NULL, 0, format, again);
    va_end(again);
    if (length < 0 || !reserve(text, (size_t)length)) {
        text->failed = true;
        return;
    }
    hs_vformat(text->data + text->length, (size_t)length + 1, format, arguments);
    text->length += (size_t)length;
}

void hs_append(hs_text *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    hs_vappend(text, format, arguments);
    va_end(arguments);
}

static void append_bytes(hs_text *text, const char *bytes, size_t count)
{
    text->failed |= !reserve(text, count);
    if (text->failed)
        return;
    memcpy(text->data + text->length, bytes, count);
    text->data[text->length += count] = '\0';
}

void hs_append_json(hs_text *text, const char *string)
{
    append_bytes(text, "\"", 1);
    for (size_t length; *string; string += length ? length : 1) {
        length = character_length((const unsigned char *)string);
        if ((unsigned char)*string < ' ' || *string == '"' || *string == '\\')
            hs_append(text, "\\u%04x", *string);
        else
            append_bytes(text, length ? string : "?", length ? length : 1);
    }
    append_bytes(text, "\"", 1);
}

const char *hs_text_string(const hs_text *text)
{
    return text->data ? text->data : "";
}

hearsay_status hs_text_status(const hs_text *text)
{
    return text->failed ? hs_fail(HEARSAY_ERROR_SYSTEM, "out of memory for text") : HEARSAY_OK;
}

void hs_text_free(hs_text *text)
{
    free(text->data);
    *text = (hs_text){0};
}
