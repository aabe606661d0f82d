/* Writes the timeline's file in Chrome's Trace Event Format: a JSON array with one event on each
 * line. Every write ends with the closing bracket, and the next write overwrites that bracket, so
 * the file is valid JSON between any two writes. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <sys/types.h>

/* Starts zeroed. */
typedef struct {
    int file;
    int error; /* the errno of a failed write, after which nothing is written; or 0 */
    off_t end; /* the offset after the last event in the file */
    size_t length;
    char text[1 << 16];
} hs_trace;

/* Opens or creates the file, and continues after its last complete event. On failure errno holds
 * the reason. */
bool hs_trace_open(hs_trace *, const char *path);
void hs_trace_close(hs_trace *);

/* Names a thread; or the process, if `thread` is 0. */
void hs_trace_name(hs_trace *, int process, int thread, const char *name);

typedef struct {
    const char *name;     /* short, and with no character that JSON must escape */
    int64_t began, ended; /* in microseconds */
    int64_t step, round;
    int thread;
} hs_trace_span;

void hs_trace_add(hs_trace *, int process, const hs_trace_span *);

void hs_trace_flush(hs_trace *);
