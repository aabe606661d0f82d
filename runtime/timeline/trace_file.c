#include "runtime/timeline/trace_file.h"

#include "base/files.h"
#include "base/memory.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

enum { MAX_EVENT = 4096 };

/* ---- The file ---- */

static bool close_array_at_end(hs_trace *t)
{
    return ftruncate(t->file, t->end) == 0 && (t->end == 0 || pwrite(t->file, "]", 1, t->end) == 1);
}

/* Truncates the file after its last complete line. An earlier run may have been killed, or have
 * lost its host, in the middle of a write. */
static bool find_end(hs_trace *t)
{
    t->end = lseek(t->file, 0, SEEK_END);
    if (t->end <= 0)
        return t->end == 0;
    for (const char *newline = NULL; t->end > 0 && !newline;) {
        size_t bytes = hs_min((size_t)t->end, sizeof t->text);
        t->end -= (off_t)bytes;
        if (!hs_read_fully(t->file, t->text, bytes, (size_t)t->end))
            return false;
        newline = memrchr(t->text, '\n', bytes);
        t->end += newline ? newline + 1 - t->text : 0;
    }
    return ftruncate(t->file, t->end) == 0;
}

bool hs_trace_open(hs_trace *t, const char *path)
{
    t->file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (t->file < 0 || find_end(t))
        return t->file >= 0;
    int reason = errno;
    close(t->file);
    errno = reason;
    return false;
}

void hs_trace_close(hs_trace *t)
{
    close(t->file);
}

void hs_trace_flush(hs_trace *t)
{
    size_t length = t->length;
    t->length = 0;
    if (length == 0 || t->error)
        return;
    t->text[length] = ']';
    ssize_t written = pwrite(t->file, t->text, length + 1, t->end);
    if (written == (ssize_t)length + 1) {
        t->end += (off_t)length;
        return;
    }
    t->error = written < 0 ? errno : ENOSPC;
    close_array_at_end(t);
}

/* ---- Events ---- */

/* A round has dozens of events, and printf would take most of their time. */
static char *put_number(char *at, const char *label, int64_t number)
{
    char digits[20], *first = digits + sizeof digits;
    uint64_t rest = (uint64_t)number;
    do
        *--first = (char)('0' + rest % 10);
    while ((rest /= 10) > 0);
    return mempcpy(stpcpy(at, label), first, (size_t)(digits + sizeof digits - first));
}

static char *begin_event(hs_trace *t, const char *name, int process, int thread)
{
    if (sizeof t->text - t->length < MAX_EVENT)
        hs_trace_flush(t);
    char *at = t->text + t->length;
    *at++ = t->end == 0 && t->length == 0 ? '[' : ',';
    at = stpcpy(stpcpy(at, "{\"name\":\""), name);
    return put_number(put_number(at, "\",\"pid\":", process), ",\"tid\":", thread);
}

static void end_event(hs_trace *t, char *at)
{
    t->length = (size_t)(stpcpy(at, "}}\n") - t->text);
}

void hs_trace_name(hs_trace *t, int process, int thread, const char *name)
{
    hs_text quoted = {0};
    hs_append_json(&quoted, name);
    if (!quoted.failed && quoted.length < MAX_EVENT / 2) {
        char *at = thread ? begin_event(t, "thread_name", process, thread)
                          : begin_event(t, "process_name", process, process);
        end_event(t, stpcpy(stpcpy(at, ",\"ph\":\"M\",\"args\":{\"name\":"), quoted.data));
    }
    hs_text_free(&quoted);
}

void hs_trace_add(hs_trace *t, int process, const hs_trace_span *s)
{
    char *at = begin_event(t, s->name, process, s->thread);
    at = put_number(at, ",\"ph\":\"X\",\"ts\":", s->began);
    at = put_number(at, ",\"dur\":", s->ended - s->began);
    at = put_number(at, ",\"args\":{\"step\":", s->step);
    end_event(t, put_number(at, ",\"round\":", s->round));
}
