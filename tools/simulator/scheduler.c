/* Fortification takes a jump to another stack for a fault. */
#undef _FORTIFY_SOURCE
#include "tools/simulator/scheduler.h"

#include "base/memory.h"

#include <math.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum { STACK = 256 << 10 };
static const double SHORTEST_DOZE = 1e-7; /* so that time always moves */

typedef struct {
    double time;
    uint64_t order;
    void (*act)(void *detail, bool late); /* NULL wakes the fibre that `detail` is */
    void *detail;
} event;

typedef struct {
    ucontext_t context;
    sigjmp_buf dense_rank;
    bool has_run;
    uint64_t alarm; /* the order of the one event that is to wake it, or 0 */
    double wakes_at, frozen_until;
} fibre;

struct hs_scheduler {
    int ranks, living;
    fibre *fibres, *running, scheduler;
    char *stacks;
    void (*live)(void *self, int rank);
    void *self;

    double now;
    event *heap;
    size_t count, room;
    uint64_t planned;
    bool exhausted;
};

/* ---- Events ---- */

static bool precedes(const event *a, const event *b)
{
    return a->time != b->time ? a->time < b->time : a->order < b->order;
}

void hs_scheduler_call_at(hs_scheduler *w, double time, void (*act)(void *, bool), void *detail)
{
    if (w->count == w->room) {
        event *larger = realloc(w->heap, (2 * w->room + 64) * sizeof *larger);
        w->exhausted |= !larger;
        if (!larger)
            return;
        w->heap = larger;
        w->room = 2 * w->room + 64;
    }
    event added = {fmax(time, w->now), ++w->planned, act, detail};
    size_t at = w->count++;
    for (; at > 0 && precedes(&added, &w->heap[(at - 1) / 2]); at = (at - 1) / 2)
        w->heap[at] = w->heap[(at - 1) / 2];
    w->heap[at] = added;
}

static event take_first(hs_scheduler *w)
{
    event first = w->heap[0], last = w->heap[--w->count];
    size_t at = 0;
    for (size_t child = 1; child < w->count; at = child, child = 2 * at + 1) {
        child += child + 1 < w->count && precedes(&w->heap[child + 1], &w->heap[child]);
        if (!precedes(&w->heap[child], &last))
            break;
        w->heap[at] = w->heap[child];
    }
    w->heap[at] = last;
    return first;
}

double hs_scheduler_now(const hs_scheduler *w)
{
    return w->now;
}

void *hs_scheduler_allocate(hs_scheduler *w, size_t bytes)
{
    void *memory = calloc(1, bytes);
    w->exhausted |= !memory;
    return memory;
}

/* ---- Fibres ---- */

/* swapcontext makes a system call each time, but it is the way that ASan can follow. */
static void switch_fibres(fibre *from, fibre *to)
{
#ifdef __SANITIZE_ADDRESS__
    swapcontext(&from->context, &to->context);
#else
    from->has_run = true;
    if (sigsetjmp(from->dense_rank, 0) != 0)
        return;
    if (to->has_run)
        siglongjmp(to->dense_rank, 1);
    setcontext(&to->context);
#endif
}

static void set_alarm(hs_scheduler *w, fibre *f, double time)
{
    f->wakes_at = fmax(time, f->frozen_until);
    hs_scheduler_call_at(w, f->wakes_at, NULL, f);
    f->alarm = w->planned;
}

/* The last error is the thread's, and each rank must have its own. */
void hs_scheduler_sleep(hs_scheduler *w, double seconds)
{
    char error[HS_ERROR_BYTES];
    memcpy(error, hearsay_last_error(), strlen(hearsay_last_error()) + 1);
    set_alarm(w, w->running, w->now + fmax(seconds, SHORTEST_DOZE));
    switch_fibres(w->running, &w->scheduler);
    if (strcmp(error, hearsay_last_error()) != 0)
        hs_set_error("%s", error);
}

void hs_scheduler_wake(hs_scheduler *w, int rank, double within)
{
    fibre *f = &w->fibres[rank];
    if (f->alarm && f->wakes_at > fmax(w->now + within, f->frozen_until))
        set_alarm(w, f, w->now + within);
}

void hs_scheduler_freeze(hs_scheduler *w, int rank, double until)
{
    fibre *f = &w->fibres[rank];
    f->frozen_until = fmax(until, f->frozen_until);
    if (f->alarm)
        set_alarm(w, f, f->wakes_at);
}

/* makecontext passes only ints. */
static void begin_life(unsigned high, unsigned low)
{
    hs_scheduler *w =
        (hs_scheduler *)(uintptr_t)((uint64_t)high << 32 | low); // NOLINT(*-no-int-to-ptr)
    w->live(w->self, (int)(w->running - w->fibres));
    w->living--;
    switch_fibres(w->running, &w->scheduler);
}

static void make_fibre(hs_scheduler *w, int rank)
{
    ucontext_t *context = &w->fibres[rank].context;
    uint64_t address = (uintptr_t)w;
    getcontext(context);
    context->uc_stack = (stack_t){.ss_sp = w->stacks + (size_t)rank * STACK, .ss_size = STACK};
    makecontext(context, (void (*)(void))begin_life, 2, (unsigned)(address >> 32),
                (unsigned)address);
    set_alarm(w, &w->fibres[rank], w->now);
}

hearsay_status hs_scheduler_run(hs_scheduler *w, void (*live)(void *, int), void *self,
                                double limit)
{
    w->live = live;
    w->self = self;
    for (w->living = 0; w->living < w->ranks; w->living++)
        make_fibre(w, w->living);
    while (w->living > 0 && !w->exhausted && w->heap[0].time <= limit) {
        event next = take_first(w);
        w->now = next.time;
        if (next.act) {
            next.act(next.detail, false);
        } else if (((fibre *)next.detail)->alarm == next.order) {
            w->running = next.detail;
            w->running->alarm = 0;
            switch_fibres(&w->scheduler, w->running);
        }
    }
    if (w->exhausted)
        return hs_fail(HEARSAY_ERROR_SYSTEM, "out of memory for the simulation");
    if (w->living > 0)
        return hs_fail(HEARSAY_ERROR_PEER, "%d ranks still hang after %g s", w->living, limit);
    return HEARSAY_OK;
}

hearsay_status hs_scheduler_open(hs_scheduler **opened, int ranks)
{
    hs_scheduler *w = *opened = hs_allocate(1, sizeof *w, "the simulation");
    if (!w)
        return HEARSAY_ERROR_SYSTEM;
    w->ranks = ranks;
    w->fibres = hs_allocate((size_t)ranks, sizeof *w->fibres, "the simulated ranks");
    w->stacks = hs_map_pages((size_t)ranks * STACK, "the simulated ranks");
    return w->fibres && w->stacks ? HEARSAY_OK : HEARSAY_ERROR_SYSTEM;
}

void hs_scheduler_close(hs_scheduler *w)
{
    if (!w)
        return;
    for (const event *e = w->heap; e && e < w->heap + w->count; e++)
        if (e->act)
            e->act(e->detail, true);
    hs_unmap_pages(w->stacks, (size_t)w->ranks * STACK);
    free(w->fibres);
    free(w->heap);
    free(w);
}
