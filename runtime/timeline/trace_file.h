/* A file in the Trace Event Format: a JSON array, with an event on each line. Every write ends with
 * the closing bracket and the next begins on it, so the file is whole between any two. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <sys/types.h>

typedef struct {
    int file;
    int error; /* the errno of the write that failed, after which there is no other */
    off_t end; /* of the events that are written */
    size_t length;
    char text[1 << 16];
} hs_trace;

/* Goes on after the last whole event, if there is one. On failure it leaves the reason in errno. */
bool hs_trace_open(hs_trace *, const char *path);
void hs_trace_close(hs_trace *);

/* Names a thread; or the process, if `thread` is 0. */
void hs_trace_name(hs_trace *, int process, int thread, const char *name);

typedef struct {
    const char *name;     /* short, and in need of no escape */
    int64_t began, ended; /* in microseconds */
    int64_t step, round;
    int thread;
} hs_trace_span;

void hs_trace_add(hs_trace *, int process, const hs_trace_span *);

void hs_trace_flush(hs_trace *);
