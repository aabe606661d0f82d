#include "base/error.h"

#include "base/text.h"

#include <string.h>

static _Thread_local char message[HS_ERROR_BYTES];

const char *hearsay_last_error(void)
{
    return message;
}

void hs_set_error(const char *format, ...)
{
    char next[sizeof message];
    va_list arguments;
    va_start(arguments, format);
    hs_vformat(next, sizeof next, format, arguments);
    va_end(arguments);
    memcpy(message, next, strlen(next) + 1);
}
