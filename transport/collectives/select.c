/* The ways in which stripes travel. Every all-reduce folds its parts in rank order. */
#include "base/memory.h"
#include "transport/collectives/pipeline.h"

#include <string.h>

/* A piece is one message. Pieces shrink as the peers grow many, so that a lane's inboxes stay
 * within POOL bytes, but never below what is worth a message. */
enum { POOL = 4 << 20, LARGEST_PIECE = 256 << 10, SMALLEST_PIECE = 4 << 10 };

static size_t weight_of(const hs_transport *transport, const hs_collective *job)
{
    return hs_max(job->width, (size_t)((double)job->width * transport->byte_scale));
}

size_t hs_pipeline_message_elements(const hs_transport *transport, const hs_collective *job,
                                    size_t receive_buffers)
{
    size_t bytes = hs_max(SMALLEST_PIECE, POOL / HS_WINDOW / hs_max(1, receive_buffers)) / 64 * 64;
    bytes = hs_min(hs_min(bytes, LARGEST_PIECE), transport->max_message);
    return hs_max(1, hs_min(bytes / weight_of(transport, job), job->count));
}

/* ---- All-reduce among all ---- */

static void receive_parts(hs_pipeline *t, hs_slot *s, size_t count)
{
    int rank = t->job.group.own;
    for (int i = 0; count > 0 && i < t->job.group.size - 1; i++)
        hs_pipeline_receive(t, s, HS_FIRST_PHASE, i + (i >= rank),
                            hs_pipeline_receive_buffer(t, s, i), count);
    s->awaited = s->used;
}

static hs_reduce_args parts_of(hs_pipeline *t, hs_slot *s, char *own, size_t count)
{
    int rank = t->job.group.own, n = 0;
    for (int from = 0; from < t->job.group.size; from++) {
        int i = from - (from > rank);
        if (from == rank && !t->job.no_contribution)
            t->pointers[n++] = own;
        else if (from != rank && s->requests[i].length > 0) /* an absent rank sends no bytes */
            t->pointers[n++] = s->requests[i].buffer;
    }
    return (hs_reduce_args){own, (const void *const *)t->pointers, n, count, n};
}

/* Directly: everyone sends everyone all of it, and each folds. That is one hop, for a short vector.
 */
static void begin_direct(hs_pipeline *t, hs_slot *s)
{
    int rank = t->job.group.own, size = t->job.group.size;
    receive_parts(t, s, s->count);
    for (int i = 1; i < size; i++)
        hs_pipeline_send(t, s, HS_FIRST_PHASE, (rank + i) % size, s->data,
                         t->job.no_contribution ? 0 : s->count);
    s->awaited = s->used; /* the result overwrites what is being sent */
}

static void fold_direct(hs_pipeline *t, hs_slot *s)
{
    hs_reduce_args reduce = parts_of(t, s, s->data, s->count);
    if (reduce.n > 0)
        t->job.reduce(t->job.reduce_context, reduce);
}

/* By owners: each rank folds everyone's copy of one piece of the stripe, and hands the result back.
 * A rank sends 2(n − 1)/n of the vector, which is the least possible. */

/* Equal shares, except that a short stripe has few owners and so takes few messages. */
hs_share hs_pipeline_share_of(const hs_pipeline *t, const hs_slot *s, int owner)
{
    size_t least = hs_max(1, SMALLEST_PIECE / weight_of(t->transport, &t->job));
    size_t even = hs_divide_up(s->count, (size_t)t->job.group.size);
    size_t share = hs_min(t->algorithm.message_elements, hs_max(least, even));
    size_t first = hs_min((size_t)owner * share, s->count);
    return (hs_share){first * t->job.width, hs_min(share, s->count - first)};
}

static void begin_owned(hs_pipeline *t, hs_slot *s)
{
    int rank = t->job.group.own, size = t->job.group.size;
    receive_parts(t, s, hs_pipeline_share_of(t, s, rank).count);
    for (int i = 1; i < size; i++) {
        int owner = (rank + i) % size;
        hs_share theirs = hs_pipeline_share_of(t, s, owner);
        if (theirs.count == 0 || !hs_pipeline_validate(t, s, theirs, NULL))
            continue;
        hs_pipeline_send(t, s, HS_FIRST_PHASE, owner, s->data + theirs.offset,
                         t->job.no_contribution ? 0 : theirs.count);
        /* The result cannot come before the owner has our copy, so they may share a buffer. */
        hs_pipeline_receive(t, s, HS_SECOND_PHASE, owner, s->data + theirs.offset, theirs.count);
    }
}

static void relay_owned(hs_pipeline *t, hs_slot *s)
{
    int rank = t->job.group.own, size = t->job.group.size;
    hs_share mine = hs_pipeline_share_of(t, s, rank);
    if (mine.count == 0 ||
        !hs_pipeline_reduce(t, s, mine, parts_of(t, s, s->data + mine.offset, mine.count)))
        return;
    for (int i = 1; i < size; i++)
        hs_pipeline_send(t, s, HS_SECOND_PHASE, (rank + i) % size, s->data + mine.offset,
                         mine.count);
}

static hs_collective_algorithm among_all(const hs_transport *transport, const hs_collective *job)
{
    enum { DIRECT_BYTES = 16 << 10, DIRECT_RANKS = 8 };
    size_t size = (size_t)job->group.size,
           each = hs_pipeline_message_elements(transport, job, size - 1);
    bool direct =
        size <= DIRECT_RANKS && job->count * weight_of(transport, job) * (size - 1) <= DIRECT_BYTES;
    return (hs_collective_algorithm){direct ? begin_direct : begin_owned,
                                     direct ? fold_direct : relay_owned,
                                     .reads = !job->no_contribution,
                                     .writes = true,
                                     .message_elements = each,
                                     .chunk = direct ? each : hs_min(each * size, job->count),
                                     .receive_buffers = size - 1,
                                     .receive_buffer_bytes = each * job->width,
                                     .peers = size,
                                     .validates = !direct};
}

/* ---- Handing on: a broadcast, down a tree or along a chain ---- */

static void begin_handing_on(hs_pipeline *t, hs_slot *s)
{
    if (t->algorithm.from >= 0)
        hs_pipeline_receive(t, s, t->algorithm.phase, t->algorithm.from, s->data, s->count);
    s->awaited = s->used;
}

static void hand_on(hs_pipeline *t, hs_slot *s)
{
    for (int i = 0; i < 2; i++)
        if (t->algorithm.to[i] >= 0 && t->algorithm.to[i] < t->job.group.size)
            hs_pipeline_send(t, s, t->algorithm.phase, t->algorithm.to[i], s->data, s->count);
}

static hs_collective_algorithm handing_on(size_t each, int phase, int from, int to, int also_to)
{
    return (hs_collective_algorithm){
        begin_handing_on, hand_on,        from < 0,     from >= 0,          each, each,
        .peers = 1,       .phase = phase, .from = from, .to = {to, also_to}};
}

/* ---- All-reduce along a chain ----
 * The running sum goes from rank 0 to the last, and the result comes back. Where a host's ranks are
 * consecutive, each of the two crosses its link once, however many they are.
 */

/* An element after the running sum holds the number of ranks in it, since some may be absent. */
static void begin_summing(hs_pipeline *t, hs_slot *s)
{
    if (t->algorithm.from >= 0)
        hs_pipeline_receive(t, s, HS_FIRST_PHASE, t->algorithm.from,
                            hs_pipeline_receive_buffer(t, s, 0), s->count + 1);
    s->awaited = s->used;
}

static void add_own_part(hs_pipeline *t, hs_slot *s)
{
    char *sum = hs_pipeline_receive_buffer(t, s, 0), *tally = sum + s->count * t->job.width;
    bool last = t->algorithm.writes;
    int32_t ranks = 0, n = 0;
    if (t->algorithm.from >= 0)
        memcpy(&ranks, tally, sizeof ranks);
    const void *parts[2];
    if (ranks > 0)
        parts[n++] = sum;
    if (!t->job.no_contribution)
        parts[n++] = s->data;
    ranks += !t->job.no_contribution;
    hs_reduce_args reduce = {last ? s->data : sum, parts, n, s->count, last ? ranks : 0};
    if (!hs_pipeline_reduce(t, s, (hs_share){0, s->count}, reduce))
        return;
    memcpy(tally, &ranks, sizeof ranks);
    if (!last)
        hs_pipeline_send(t, s, HS_FIRST_PHASE, t->job.group.own + 1, sum, s->count + 1);
}

/* A chain has a hop for each rank, so it pays only for a vector that can keep them all busy. */
static bool suits_a_chain(const hs_transport *transport, const hs_collective *job)
{
    enum { BYTES_FOR_EACH_RANK = 32 << 10 };
    enum { LEAST_RECEIVES = 80 }; /* its two routes would starve each other if they had to queue */
    bool pays = transport->grouped && !job->group.dense_ranks &&
                job->count * job->width >= (size_t)job->group.size * BYTES_FOR_EACH_RANK;
    bool spares = job->hint == HS_HINT_CHAIN && job->group.size >= HS_MANY_RANKS;
    return (pays || spares) && transport->max_receives >= LEAST_RECEIVES;
}

/* Its pieces are shorter, to fill it sooner and to leave room for a tally. */
static size_t link_for(const hs_transport *transport, const hs_collective *job)
{
    return hs_max(1, hs_pipeline_message_elements(transport, job, 1) / 2);
}

static int along_a_chain(const hs_transport *transport, const hs_collective *job,
                         hs_collective_algorithm algorithms[2])
{
    int rank = job->group.own;
    bool last = rank == job->group.size - 1;
    size_t link = link_for(transport, job);
    algorithms[0] = (hs_collective_algorithm){begin_summing,
                                              add_own_part,
                                              .reads = !job->no_contribution,
                                              .writes = last,
                                              .message_elements = link,
                                              .chunk = link,
                                              .receive_buffers = 1,
                                              .receive_buffer_bytes = (link + 1) * job->width,
                                              .peers = 1,
                                              .validates = true,
                                              .from = rank - 1};
    algorithms[1] = handing_on(link, HS_SECOND_PHASE, last ? -1 : rank + 1, rank - 1, -1);
    return 2;
}

/* ---- All-reduce up the overlay's tree and down again, for one element that all ranks give ---- */

static void begin_gathering(hs_pipeline *t, hs_slot *s)
{
    for (int i = 0, child = 2 * t->job.group.own + 1; i < 2 && child < t->job.group.size; i++)
        hs_pipeline_receive(t, s, HS_FIRST_PHASE, child++, hs_pipeline_receive_buffer(t, s, i),
                            s->count);
    s->awaited = s->used;
}

static void fold_and_pass_up(hs_pipeline *t, hs_slot *s)
{
    const void *parts[] = {s->data, hs_pipeline_receive_buffer(t, s, 0),
                           hs_pipeline_receive_buffer(t, s, 1)};
    t->job.reduce(t->job.reduce_context,
                  (hs_reduce_args){s->data, parts, 1 + s->awaited, s->count});
    if (t->algorithm.to[0] >= 0)
        hs_pipeline_send(t, s, HS_FIRST_PHASE, t->algorithm.to[0], s->data, s->count);
}

static hs_collective_algorithm down_the_tree(int rank, size_t each, int phase)
{
    return handing_on(each, phase, rank ? (rank - 1) / 2 : -1, 2 * rank + 1, 2 * rank + 2);
}

static int by_tree(const hs_transport *transport, const hs_collective *job,
                   hs_collective_algorithm algorithms[2])
{
    algorithms[1] = down_the_tree(job->group.own, 1, HS_SECOND_PHASE);
    algorithms[0] = (hs_collective_algorithm){begin_gathering,
                                              fold_and_pass_up,
                                              .reads = true,
                                              .writes = job->group.own == 0,
                                              .message_elements = 1,
                                              .chunk = 1,
                                              .receive_buffers = 2,
                                              .receive_buffer_bytes = job->width,
                                              .peers = 1,
                                              .to = {algorithms[1].from}};
    return 2;
}

/* ---- Broadcast. The route is laid as if the root were the first rank, and then turned ---- */

static int turned(int rank, const hs_collective *job)
{
    return rank < 0 || rank >= job->group.size ? -1 : (rank + job->root) % job->group.size;
}

/* Data that flows one way has nothing to fill the wait for a credit, but a longer window. */
static size_t long_piece_for(const hs_transport *transport, const hs_collective *job)
{
    size_t message_elements = hs_pipeline_message_elements(transport, job, 1);
    bool fits = 2 * message_elements * job->width <= transport->max_message;
    return fits ? hs_max(message_elements, hs_min(2 * message_elements, job->count))
                : message_elements;
}

static hs_collective_algorithm from_the_root(const hs_transport *transport,
                                             const hs_collective *job)
{
    int rank = (job->group.own + job->group.size - job->root) % job->group.size;
    hs_collective_algorithm r =
        suits_a_chain(transport, job)
            ? handing_on(link_for(transport, job), HS_FIRST_PHASE, rank - 1, rank + 1, -1)
            : down_the_tree(rank, long_piece_for(transport, job), HS_FIRST_PHASE);
    r.from = turned(r.from, job);
    r.to[0] = turned(r.to[0], job);
    r.to[1] = turned(r.to[1], job);
    return r;
}

/* ---- Exchange ---- */

static void begin_exchange(hs_pipeline *t, hs_slot *s)
{
    for (int j = 0; j < t->job.degree; j++)
        hs_pipeline_receive(t, s, HS_FIRST_PHASE, t->job.senders[j],
                            t->staged ? hs_pipeline_receive_buffer(t, s, j)
                                      : hs_pipeline_destination(t, s, j),
                            s->count);
    for (int j = 0; j < t->job.receiver_count; j++)
        hs_pipeline_send(t, s, HS_FIRST_PHASE, t->job.receivers[j], s->data, s->count);
}

/* Both ends must cut alike, so the cut depends on the busiest rank and not on this one. */
static hs_collective_algorithm with_neighbours(const hs_transport *transport,
                                               const hs_collective *job)
{
    size_t each = hs_pipeline_message_elements(transport, job, (size_t)job->greatest_degree);
    return (hs_collective_algorithm){begin_exchange,
                                     .reads = true,
                                     .message_elements = each,
                                     .chunk = each,
                                     .receive_buffers = (size_t)job->degree,
                                     .receive_buffer_bytes = each * job->width,
                                     .peers =
                                         hs_max((size_t)job->degree, (size_t)job->receiver_count)};
}

int hs_select_algorithms(const hs_transport *transport, const hs_collective *job,
                         hs_collective_algorithm algorithms[2])
{
    bool has_commons = transport->shared_pages && !job->group.dense_ranks;
    if (job->type == HS_NEIGHBOUR_EXCHANGE)
        algorithms[0] = with_neighbours(transport, job);
    else if (job->type == HS_ALLTOALLV)
        algorithms[0] = hs_alltoallv(transport, job);
    else if (job->type == HS_BROADCAST)
        algorithms[0] = (has_commons ? hs_shared_memory_collective : from_the_root)(transport, job);
    else if (job->hint == HS_HINT_TREE && job->group.size >= HS_MANY_RANKS)
        return by_tree(transport, job, algorithms);
    else if (has_commons)
        algorithms[0] = hs_shared_memory_collective(transport, job);
    else if (suits_a_chain(transport, job) && job->reduces_incrementally)
        return along_a_chain(transport, job, algorithms);
    else
        algorithms[0] = among_all(transport, job);
    return 1;
}
