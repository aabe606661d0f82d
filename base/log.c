#include "base/log.h"

#include "base/text.h"

#include <stdio.h>

void hs_log(const hs_logger *logger, hs_level level, const char *format, ...)
{
    if (level > logger->level)
        return;
    char text[HS_ERROR_BYTES];
    va_list arguments;
    va_start(arguments, format);
    hs_vformat(text, sizeof text, format, arguments);
    va_end(arguments);

    char who[16] = "";
    if (logger->rank >= 0)
        hs_format(who, sizeof who, "[%d]", logger->rank);
    /* One call makes one write, so the lines of several ranks do not mingle. */
    fprintf(stderr, "hearsay%s: %s%s\n", who, level == HS_WARNING ? "warning: " : "", text);
}
