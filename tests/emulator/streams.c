/* The emulator's streams and events. Work stays queued until a call waits for it or for something
 * that depends on it, so two tasks that no event orders tend to run in the wrong order. */
#include "tests/emulator/internal.h"

#include <fenv.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* A stream's first `count` tasks. */
typedef struct {
    cudaStream_t stream;
    uint64_t count;
} point;

typedef struct task {
    struct task *next;
    point awaited;
    double not_before;
    void (*run)(void *); /* or NULL */
    _Alignas(16) char arguments[];
} task;

/* Streams and events are never freed, so that a use after destruction is always detected. */
struct emulated_stream {
    int gpu;
    bool destroyed, blocking;
    task *first, *last;
    uint64_t queued, done;
    cudaStream_t older;
};

struct emulated_event {
    int gpu;
    bool destroyed;
    point recorded;
    cudaEvent_t older;
};

static struct emulated_stream defaults[MAX_GPUS];
static cudaStream_t streams;
static cudaEvent_t events;

static double now(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec + 1e-9 * (double)t.tv_nsec;
}

/* NULL stands for the current GPU's legacy default stream. Returns NULL for a bad handle. */
static cudaStream_t resolve(cudaStream_t stream)
{
    int gpu = current_gpu();
    defaults[gpu].gpu = gpu;
    return !stream ? &defaults[gpu] : stream->destroyed ? NULL : stream;
}

static point end_of(cudaStream_t stream)
{
    return (point){stream, stream->queued};
}

static task *append(cudaStream_t stream, size_t bytes)
{
    task *t = need(calloc(1, sizeof *t + bytes));
    *(stream->first ? &stream->last->next : &stream->first) = t;
    stream->queued++;
    return stream->last = t;
}

/* The legacy default stream and the blocking streams wait for each other. */
static task *add_task(cudaStream_t stream, size_t bytes)
{
    cudaStream_t legacy = &defaults[stream->gpu];
    if (stream->blocking && legacy->first)
        append(stream, 0)->awaited = end_of(legacy);
    for (cudaStream_t s = streams; stream == legacy && s; s = s->older)
        if (s->blocking && s->gpu == stream->gpu && s->first)
            append(stream, 0)->awaited = end_of(s);
    return append(stream, bytes);
}

cudaError_t queue(cudaStream_t stream, void (*run)(void *), const void *first, size_t first_bytes,
                  const void *rest, size_t rest_bytes)
{
    stream = resolve(stream);
    if (!stream || stream->gpu != current_gpu())
        return cudaErrorInvalidResourceHandle;
    task *t = add_task(stream, first_bytes + rest_bytes);
    t->run = run;
    memcpy(t->arguments, first, first_bytes);
    if (rest)
        memcpy(t->arguments + first_bytes, rest, rest_bytes);
    return cudaSuccess;
}

/* Runs tasks up to `p`. Returns false if a stream that emulator_occupy keeps busy blocks them. */
static bool reach(point p) // NOLINT(misc-no-recursion): a task awaits only earlier ones
{
    while (p.stream && p.stream->done < p.count) {
        task *t = p.stream->first;
        if (!reach(t->awaited) || (t->not_before > 0 && now() < t->not_before))
            return false;
        if (t->run) {
            fenv_t host;
            fegetenv(&host);
            fesetenv(FE_DFL_ENV);
            t->run(t->arguments);
            fesetenv(&host);
        }
        p.stream->first = t->next;
        p.stream->done++;
        free(t);
    }
    return true;
}

static void wait_for(point p)
{
    while (!reach(p)) {
        unlock();
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
        lock();
    }
}

void wait_for_gpu(void)
{
    counts.device_waits++;
    for (cudaStream_t s = streams; s; s = s->older)
        if (s->gpu == current_gpu())
            wait_for(end_of(s));
    wait_for(end_of(resolve(NULL)));
}

void emulator_occupy(cudaStream_t stream, double seconds)
{
    lock();
    add_task(resolve(stream), 0)->not_before = now() + seconds;
    unlock();
}

bool emulator_is_idle(cudaStream_t stream)
{
    lock();
    bool idle = resolve(stream)->first == NULL;
    unlock();
    return idle;
}

typedef struct {
    _Alignas(16) void (*work)(void *);
} library_call;

static void run_library_call(void *self)
{
    open_all_memory();
    ((library_call *)self)->work((library_call *)self + 1);
}

cudaError_t emulator_queue(cudaStream_t stream, void (*work)(void *), const void *arguments,
                           size_t bytes)
{
    CALL;
    return queue(stream, run_library_call, &(library_call){work}, sizeof(library_call), arguments,
                 bytes);
}

/* ---- Streams ---- */

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest)
{
    CALL;
    *least = 0;
    *greatest = -5;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority)
{
    CALL;
    *stream = need(malloc(sizeof **stream));
    **stream = (struct emulated_stream){current_gpu(), .blocking = !(flags & cudaStreamNonBlocking),
                                        .older = streams};
    streams = *stream;
    counts.creations++;
    counts.objects++;
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    CALL;
    if (!stream || stream->destroyed)
        refuse("a stream is destroyed that does not exist");
    stream->destroyed = true;
    counts.objects--;
    return cudaSuccess;
}

/* When this fails on a GPU, the work has ended in a fault. None of it is left to run later. */
cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    __attribute__((cleanup(end_call))) cudaError_t planned = begin_call(__func__);
    stream = resolve(stream);
    if (!stream)
        return cudaErrorInvalidResourceHandle;
    add_task(stream, 0);
    wait_for(end_of(stream));
    return planned;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags)
{
    CALL;
    stream = resolve(stream);
    if (!stream || !event || event->destroyed)
        return cudaErrorInvalidResourceHandle;
    add_task(stream, 0)->awaited = event->recorded;
    return cudaSuccess;
}

/* ---- Events ---- */

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    CALL;
    *event = need(malloc(sizeof **event));
    **event = (struct emulated_event){current_gpu(), .older = events};
    events = *event;
    counts.creations++;
    counts.objects++;
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    CALL;
    if (!event || event->destroyed)
        refuse("an event is destroyed that does not exist");
    event->destroyed = true;
    counts.objects--;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    CALL;
    stream = resolve(stream);
    if (!stream || !event || event->destroyed || event->gpu != stream->gpu)
        return cudaErrorInvalidResourceHandle;
    add_task(stream, 0);
    event->recorded = end_of(stream);
    return cudaSuccess;
}

/* Polling runs the awaited work too, but only after a random number of tries. */
cudaError_t cudaEventQuery(cudaEvent_t event)
{
    CALL;
    if (!event || event->destroyed)
        return cudaErrorInvalidResourceHandle;
    if (!may_poll())
        return cudaErrorStreamCaptureUnsupported;
    point p = event->recorded;
    bool done = !p.stream || p.stream->done >= p.count || (draw(3) == 0 && reach(p));
    return done ? cudaSuccess : cudaErrorNotReady;
}
