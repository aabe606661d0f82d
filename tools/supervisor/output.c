#include "tools/supervisor/output.h"

#include "base/files.h"
#include "base/memory.h"
#include "base/thread.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

/* A thread copies each stream from a pipe to where the stream went before. */
typedef struct {
    int number, pipe, original;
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

/* A pipe that polls as writable takes PIPE_BUF bytes without blocking. */
static void *copy(void *argument)
{
    const stream *s = argument;
    char text[PIPE_BUF];
    for (ssize_t bytes; (bytes = read(s->pipe, text, sizeof text)) > 0;) {
        keep(text, (size_t)bytes);
        struct pollfd out = {s->original, POLLOUT};
        while (poll(&out, 1, is_diverted ? 0 : 100) == 0 && !is_diverted)
            continue;
        if (out.revents & POLLOUT)
            hs_write_fully(s->original, text, (size_t)bytes);
    }
    return NULL;
}

hearsay_status hs_output_open(void)
{
    for (stream *s = streams; s < streams + HS_COUNT(streams); s++) {
        int ends[2];
        s->original = fcntl(s->number, F_DUPFD_CLOEXEC, 0);
        if (s->original < 0 || pipe2(ends, O_CLOEXEC) != 0)
            return hs_fail(HEARSAY_ERROR_SYSTEM, "cannot make a pipe: %s", strerror(errno));
        s->pipe = ends[0];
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
