/* What the training programs share: messages, the command line, settings and the choice of device.
 * A function that returns false or NULL has printed the reason on standard error. */
#pragma once

#include "backend.h"

#include <hearsay.h>

/* Each program defines its name, and the text of --help. */
extern const char PROGRAM[], HELP[];

#define COUNT(array) (sizeof(array) / sizeof *(array))

void say(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Prints the message, and evaluates to false. */
#define complain(...) (say(__VA_ARGS__), false)

static inline bool ok(hearsay_status status)
{
    return status >= 0 || complain("%s", hearsay_last_error());
}

/* A monotonic clock, in seconds. */
double now(void);

/* Call this first. It prints the help and exits, if the command line asks for that or names no
 * file. */
void begin_program(int argc, char **argv);

/* What main returns. A program whose standard output could not be written has failed. */
int exit_status(bool has_succeeded);

/* One key of the experiment. Set exactly one of the pointers, whose target holds the default. */
typedef struct {
    const char *key;
    int64_t *whole;
    double *real;
    int *flag;
    const char **text, **path;
    double least, most; /* a number's range, unless both are 0 */
} setting;

/* Reads the keys. Any key in [train] that is not among them is an error. */
bool read_keys(hearsay_session *, const setting *, size_t count);

/* `device` is the value of train.device. */
const backend *open_backend(hearsay_session *, const char *device, int threads);

/* Returns this rank's index among the *count ranks that are alive. `ranks` receives those ranks,
 * and must have room for hearsay_size entries. */
int index_among_alive(hearsay_session *, int *ranks, int *count);
