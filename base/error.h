/* Errors: a status to return, and a message that the failing thread keeps. */
#pragma once

#include <hearsay.h>

#define HS_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

enum { HS_ERROR_BYTES = 2048 };

/* Sets this thread's message. The arguments may include the previous one. */
void hs_set_error(const char *format, ...) HS_PRINTF(1);

/* A macro, so that the analyser sees which status comes back. */
#define hs_fail(status, ...) (hs_set_error(__VA_ARGS__), (status))

/* Returns early from the calling function if `call` fails. */
#define HS_TRY(call)                                                                               \
    do {                                                                                           \
        hearsay_status tried = (call);                                                             \
        if (tried < 0)                                                                             \
            return tried;                                                                          \
    } while (0)
