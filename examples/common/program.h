/* What the training programs share: messages, the command line, settings and the choice of device.
 * What returns false or NULL has said why on standard error.
 */
#pragma once

#include "backend.h"

#include <hearsay.h>

/* Each program defines its name, and the text of --help. */
extern const char PROGRAM[], HELP[];

#define COUNT(array) (sizeof(array) / sizeof *(array))

void say(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Says it, and is false. */
#define complain(...) (say(__VA_ARGS__), false)

static inline bool ok(hearsay_status status)
{
    return status >= 0 || complain("%s", hearsay_last_error());
}

/* In seconds. */
double now(void);

/* Prints the help and exits, if the command line asks for it or names no file. */
void offer_help(int argc, char **argv);

/* One pointer is set, and its target holds the default. */
typedef struct {
    const char *key;
    int64_t *whole;
    double *real;
    int *flag;
    const char **text;
    double least, most; /* a number's range, unless both are 0 */
} setting;

/* Any other key in [train] is an error. */
bool read_keys(hearsay_session *, const setting *, size_t count);

/* `device` is the value of train.device. */
const backend *open_backend(hearsay_session *, const char *device, int threads);

/* This rank's place among the *count that are left. `ranks` receives them, and has room for all. */
int place_among_alive(hearsay_session *, int *ranks, int *count);
