#include "transport/collectives/allgather_in_waves.h"

#include "base/memory.h"

#include <stdlib.h>

/* ---- Rows and columns ---- */

/* Rows are as even as can be, so a last row that is not full has fewer ranks than there are rows
 * before it. */
int hs_waves_width(int ranks)
{
    return ranks / (int)hs_divide_up((size_t)ranks, HS_MAX_WAVE);
}

static bool is_one_wave(const hs_waves *w)
{
    return w->width == w->group.size;
}

hearsay_status hs_waves_connect(hs_waves *w, hs_group group)
{
    int width = hs_waves_width(group.size), column = group.own % width;
    int height = (int)hs_divide_up((size_t)(group.size - column), (size_t)width);
    hs_waves_close(w);
    *w = (hs_waves){group, .width = width};
    HS_TRY(HS_ALLOCATE(w->column_ranks, (size_t)height, "the table of ranks"));
    for (int row = 0, rank = column; row < height; row++, rank += width)
        w->column_ranks[row] = group.dense_ranks ? group.dense_ranks[rank] : rank;
    w->column = (hs_group){w->column_ranks, height, group.own / width};
    return HEARSAY_OK;
}

void hs_waves_close(hs_waves *w)
{
    free(w->column_ranks);
}

/* ---- Buffers. The last is for this rank's column, and a single wave does without it ---- */

int hs_waves_buffers(const hs_waves *w)
{
    return w->width - is_one_wave(w);
}

void *hs_waves_message(const hs_waves *w, int from)
{
    int column = from % w->width, own = w->group.own % w->width;
    if (from == w->group.own)
        return w->own.data;
    return w->own.into[column == own ? w->width - 1 : column - (column > own)];
}

/* ---- The steps of a wave ---- */

static bool is_last_wave(const hs_waves *w)
{
    return w->consumed + w->width >= w->group.size;
}

static hs_collective step_like(hs_collective own, hs_collective_type type, void *data)
{
    return (hs_collective){type, data, own.count, own.width, .device = own.device};
}

/* Plans the wave that begins with the message of rank `consumed`. */
static void plan_wave(hs_waves *w)
{
    int width = w->width, own = w->group.own, size = w->group.size, first = w->consumed;
    int column = own % width, full_rows = size / width;
    bool listens = own / width == full_rows, carries = first + column < size;
    int row = listens ? column : own / width, listener = full_rows * width + row;
    void *carried = hs_waves_message(w, first + column);

    hs_collective *exchange = &w->exchange;
    *exchange = step_like(w->own, HS_NEIGHBOUR_EXCHANGE, carried);
    exchange->senders = w->senders;
    exchange->receivers = w->receivers;
    exchange->into = w->into;
    exchange->greatest_degree = hs_waves_buffers(w);
    exchange->then = is_last_wave(w) ? NULL : &w->consumer;
    for (int other = 0; other < width; other++) {
        if (other != column && first + other < size) {
            w->into[exchange->degree] = hs_waves_message(w, first + other);
            w->senders[exchange->degree++] = row * width + other;
        }
        if (other != column && carries && !listens)
            w->receivers[exchange->receiver_count++] = row * width + other;
    }
    if (listener < size && row != column && carries && !listens)
        w->receivers[exchange->receiver_count++] = listener;

    w->broadcast = step_like(w->own, HS_BROADCAST, carried);
    w->broadcast.count = carries ? w->own.count : 0;
    w->broadcast.group = w->column;
    w->broadcast.root = carries ? first / width : 0;
    w->broadcast.then = exchange;
}

/* A stream has read a collective's `then` before it calls `merge`. So this sets what follows the
 * consumer's next run. */
static void consume(void *waves, size_t first, size_t count, void *const *received)
{
    hs_waves *w = waves;
    w->own.merge(w->own.self, (size_t)w->consumed++, 1, NULL);
    w->consumer.then = (w->consumed + 1) % w->width == 0 ? &w->broadcast : &w->consumer;
    if (w->consumed % w->width == 0)
        plan_wave(w);
}

/* The consumer is a collective of this rank alone, which runs once for each message. Between two
 * runs the engine takes a progress step, so a wave of long messages holds up no heartbeat. */
hs_collective hs_waves_begin(hs_waves *w, hs_collective own)
{
    w->own = own;
    w->consumed = 0;
    w->consumer = (hs_collective){HS_BROADCAST,         .count = 1,       .self = w,
                                  .group = {.size = 1}, .merge = consume, .then = &w->consumer};
    plan_wave(w);
    hs_collective first = w->exchange;
    if (!is_one_wave(w)) { /* An exchange with no neighbours only validates the message. */
        first = step_like(own, HS_NEIGHBOUR_EXCHANGE, own.data);
        first.greatest_degree = w->width;
        first.then = &w->broadcast;
    }
    first.validate = own.validate;
    first.validate_context = own.validate_context;
    return first;
}

int hs_waves_largest_steps(const hs_waves *w, hs_collective own, hs_collective steps[2])
{
    steps[0] = step_like(own, HS_NEIGHBOUR_EXCHANGE, own.data);
    steps[0].into = own.into;
    steps[0].degree = w->width - 1;
    steps[0].receiver_count = steps[0].greatest_degree = hs_waves_buffers(w);
    steps[1] = step_like(own, HS_BROADCAST, own.data);
    steps[1].group = w->column;
    return is_one_wave(w) ? 1 : 2;
}
