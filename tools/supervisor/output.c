#include "tools/supervisor/output.h"

#include "base/files.h"
#include "base/memory.h"
#include "base/thread.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

/* A thread copies each stream from a pipe or terminal to where the stream went before. */
typedef struct {
    int number, source, original;
    pthread_t thread;
} stream;

/* The standard streams are the process's, so this state is too. */
static stream streams[] = {{STDOUT_FILENO}, {STDERR_FILENO}};
static atomic_bool is_diverted;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the rest */
static int file = -1;
static char recent[1 << 17];
static size_t recent_bytes;

static void keep(const char *text, size_t bytes)
{
    pthread_mutex_lock(&lock);
    if (file >= 0)
        hs_write_fully(file, text, bytes);
    if (recent_bytes + bytes > sizeof recent) {
        memmove(recent, recent + recent_bytes - sizeof recent / 2, sizeof recent / 2);
        recent_bytes = sizeof recent / 2;
    }
    memcpy(recent + recent_bytes, text, bytes);
    recent_bytes += bytes;
    pthread_mutex_unlock(&lock);
}

/* Waits for the stream's reader, but only until the output is diverted. */
static void pass_on(const stream *s, const char *text, size_t bytes)
{
    while (bytes > 0) {
        ssize_t written = write(s->original, text, bytes);
        if (written > 0) {
            text += written;
            bytes -= (size_t)written;
        } else if (errno != EAGAIN || is_diverted) {
            return;
        } else {
            poll(&(struct pollfd){s->original, POLLOUT}, 1, 100);
        }
    }
}

static void *copy(void *argument)
{
    const stream *s = argument;
    char text[PIPE_BUF];
    for (ssize_t bytes; (bytes = read(s->source, text, sizeof text)) > 0;) {
        keep(text, (size_t)bytes);
        pass_on(s, text, (size_t)bytes);
    }
    return NULL;
}

/* `srun --unbuffered` works by giving the task a terminal, so the rank must get one too. The new
 * terminal is raw, which leaves any translation to the original. */
static int open_ends(int original, int ends[2])
{
    struct termios modes;
    if (tcgetattr(original, &modes) != 0)
        return pipe2(ends, O_CLOEXEC);
    cfmakeraw(&modes);
    const int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
    char name[PATH_MAX];
    ends[0] = posix_openpt(flags);
    if (ends[0] < 0 || unlockpt(ends[0]) != 0 || ptsname_r(ends[0], name, sizeof name) != 0)
        return -1;
    ends[1] = open(name, flags);
    return ends[1] < 0 ? -1 : tcsetattr(ends[1], TCSANOW, &modes);
}

hearsay_status hs_output_open(void)
{
    for (stream *s = streams; s < streams + HS_COUNT(streams); s++) {
        int ends[2];
        s->original = fcntl(s->number, F_DUPFD_CLOEXEC, 0);
        if (s->original < 0 || open_ends(s->original, ends) != 0)
            return hs_fail(HEARSAY_ERROR_SYSTEM, "cannot take over the rank's output: %s",
                           strerror(errno));
        fcntl(s->original, F_SETFL, fcntl(s->original, F_GETFL) | O_NONBLOCK);
        s->source = ends[0];
        HS_TRY(hs_start_thread(&s->thread, "hearsay-output", copy, s));
        dup2(ends[1], s->number);
        close(ends[1]);
    }
    return HEARSAY_OK;
}

void hs_output_divert(const char *path)
{
    if (atomic_exchange(&is_diverted, true))
        return;
    pthread_mutex_lock(&lock);
    file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (file >= 0)
        hs_write_fully(file, recent, recent_bytes);
    pthread_mutex_unlock(&lock);
}

void hs_output_close(void)
{
    for (stream *s = streams; s < streams + HS_COUNT(streams); s++)
        dup2(s->original, s->number);
    for (stream *s = streams; s < streams + HS_COUNT(streams); s++)
        pthread_join(s->thread, NULL);
}
