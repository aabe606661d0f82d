/* Error reporting. A function that fails returns a negative hearsay_status and leaves a message in
 * a thread-local buffer, which hearsay_last_error returns. */
#pragma once

#include <hearsay.h>

#define HS_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

enum { HS_ERROR_BYTES = 2048 };

/* Sets this thread's message. hearsay_last_error() may be one of the arguments. */
void hs_set_error(const char *format, ...) HS_PRINTF(1);

/* Sets the message and yields `status`. It is a macro so that the static analyser sees the
 * status. */
#define hs_fail(status, ...) (hs_set_error(__VA_ARGS__), (status))

/* Returns early from the calling function if `call` fails. */
#define HS_TRY(call)                                                                               \
    do {                                                                                           \
        hearsay_status tried = (call);                                                             \
        if (tried < 0)                                                                             \
            return tried;                                                                          \
    } while (0)
