#include "runtime/rounds/replica.h"

#include <inttypes.h>
#include <stdlib.h>

/* ---- Slices ---- */

static hs_collective alltoallv(hs_sliced *s, const hs_buffer *outgoing, const hs_buffer *incoming)
{
    hs_collective c = hs_dense_collective(&s->whole, HEARSAY_EXCHANGE_MEAN);
    c.type = HS_ALLTOALLV;
    c.count = s->longest;
    c.outgoing = outgoing;
    c.incoming = incoming;
    return c;
}

static hs_collective reduce_scatter(hs_sliced *s)
{
    return alltoallv(s, s->slices, s->summed);
}

static hs_collective allgather(hs_sliced *s)
{
    hs_collective c = alltoallv(s, s->sent, s->gathered);
    c.reduce = NULL;
    c.same_send_buffer = true;
    return c;
}

hearsay_status hs_replica_gather(hs_replica *r, hs_sliced *s)
{
    hs_collective c = allgather(s);
    return hs_engine_run(r->engine, HS_REPLICA_STREAM, &c);
}

/* ---- The mean of the gradients ---- */

static void reduce_intents(const void *unused, hs_reduce_args args)
{
    hs_replica_intent all = *(const hs_replica_intent *)args.parts[0];
    for (int i = 1; i < args.n; i++) {
        const hs_replica_intent *one = args.parts[i];
        all = (hs_replica_intent){(int32_t)hs_max_signed(all.stepping_rank, one->stepping_rank),
                                  (int32_t)hs_max_signed(all.finishing_rank, one->finishing_rank),
                                  (int32_t)hs_max_signed(all.needs_whole, one->needs_whole)};
    }
    *(hs_replica_intent *)args.out = all;
}

/* The mean follows the intent by `then`, so the stream reads the mean only after this choice. */
static void choose_mean(void *self, size_t first, size_t count, void *const *received)
{
    hs_replica *r = self;
    if (r->intent.finishing_rank >= 0)
        r->mean.count = 0;
    else if (!r->intent.needs_whole)
        r->mean = reduce_scatter(&r->gradients);
}

static hs_collective intent_allreduce(hs_replica *r)
{
    return (hs_collective){HS_ALLREDUCE,
                           &r->intent,
                           1,
                           sizeof r->intent,
                           .self = r,
                           .merge = choose_mean,
                           .reduce = reduce_intents,
                           .hint = HS_HINT_TREE,
                           .then = &r->mean};
}

static hearsay_status announce(hs_replica *r, hs_replica_intent intent, hs_collective mean)
{
    hs_collective c = intent_allreduce(r);
    r->intent = intent;
    r->mean = mean;
    return hs_engine_start(r->engine, HS_REPLICA_STREAM, &c);
}

hs_collective hs_replica_mean(hs_replica *r)
{
    hs_collective c = hs_dense_collective(&r->gradients.whole, HEARSAY_EXCHANGE_MEAN);
    c.backwards = true;
    return c;
}

hearsay_status hs_replica_begin_mean(hs_replica *r, hs_collective mean, bool needs_whole)
{
    return announce(r, (hs_replica_intent){r->members[r->group.own], -1, needs_whole}, mean);
}

hearsay_status hs_replica_await_mean(hs_replica *r, int64_t steps_done)
{
    HS_TRY(hs_engine_wait(r->engine, HS_REPLICA_STREAM));
    if (r->intent.stepping_rank < 0 || r->intent.finishing_rank < 0)
        return HEARSAY_OK;
    return hs_fail(HEARSAY_ERROR_MISMATCH,
                   "the ranks disagree: rank %d called hearsay_finish after step %" PRId64
                   ", but rank %d took another. The ranks of a replica take the same steps",
                   r->intent.finishing_rank, steps_done, r->intent.stepping_rank);
}

hearsay_status hs_replica_finish(hs_replica *r, int64_t steps_done)
{
    HS_TRY(announce(r, (hs_replica_intent){-1, r->members[r->group.own]}, hs_replica_mean(r)));
    return hs_replica_await_mean(r, steps_done);
}

/* ---- Opening and closing ---- */

hearsay_status hs_replica_connect(hs_replica *r)
{
    hs_group group = {r->across.ranks, r->across.count, r->across.dense_rank};
    hs_engine_set_group(r->engine, HS_REPLICA_STREAM, r->group);
    hs_engine_set_group(r->engine, HS_ROUND_STREAM, group);
    hs_engine_set_group(r->engine, HS_DEFAULT_STREAM, group);
    const hs_collective all[] = {intent_allreduce(r), hs_replica_mean(r),
                                 reduce_scatter(&r->gradients), allgather(&r->gradients),
                                 allgather(&r->parameters)};
    for (size_t i = 0; i < HS_COUNT(all); i++)
        HS_TRY(hs_engine_reserve(r->engine, HS_REPLICA_STREAM, &all[i]));
    return HEARSAY_OK;
}

static hearsay_status open_sliced(hs_sliced *s, const hs_flat_buffer *v, size_t members)
{
    s->whole = hs_dense_of(v, v->flat);
    HS_TRY(HS_ALLOCATE(s->slices, 4 * members, "the table of ranks"));
    s->summed = s->slices + members;
    s->sent = s->summed + members;
    s->gathered = s->sent + members;
    return HEARSAY_OK;
}

static hs_buffer buffer_of(const hs_dense *w, hs_range range)
{
    return (hs_buffer){range.count ? (char *)(w->v + range.first) : NULL, range.count,
                       w->device->copy_engine != NULL};
}

static void lay_out(hs_sliced *s, hs_group group, int member, hs_range theirs, hs_range ours)
{
    bool is_own = member == group.own;
    hs_buffer own = buffer_of(&s->whole, ours), none = {0};
    s->slices[member] = buffer_of(&s->whole, theirs);
    s->summed[member] = is_own ? own : (hs_buffer){NULL, ours.count};
    s->sent[member] = is_own ? none : own;
    s->gathered[member] = is_own ? none : s->slices[member];
    s->longest = hs_max(s->longest, theirs.count);
}

hearsay_status hs_replica_open(hs_replica *r, const hs_config *config, hs_engine *engine,
                               const hs_model *model, const hs_rank_map *all)
{
    int size = config->replica_size, own = all->dense_rank % size, replicas = all->count / size;
    *r = (hs_replica){engine, .across = {all->hosts, NULL, replicas, all->dense_rank / size}};
    HS_TRY(HS_ALLOCATE(r->members, (size_t)size, "the table of ranks"));
    HS_TRY(HS_ALLOCATE(r->across.ranks, (size_t)replicas, "the table of ranks"));
    r->group = (hs_group){r->members, size, own};
    for (int i = 0; i < replicas; i++)
        r->across.ranks[i] = i * size + own;

    HS_TRY(hs_arena_status(&model->arena, config->algorithm->name));
    HS_TRY(open_sliced(&r->parameters, &model->parameters, (size_t)size));
    HS_TRY(open_sliced(&r->gradients, &model->gradients, (size_t)size));
    if (config->settings[HS_LOSS_SCALING].number != 0)
        r->gradients.whole.checked = NULL;
    hs_replica_slice ours = hs_replica_slice_of(model, config, own);
    for (int member = 0; member < size; member++) {
        hs_replica_slice theirs = hs_replica_slice_of(model, config, member);
        r->members[member] = all->dense_rank - own + member;
        lay_out(&r->parameters, r->group, member, theirs.parameters, ours.parameters);
        lay_out(&r->gradients, r->group, member, theirs.gradients, ours.gradients);
    }
    r->parameters.own = hs_flat_buffer_slice(&model->parameters, ours.parameters);
    r->gradients.own = hs_flat_buffer_slice(&model->gradients, ours.gradients);
    return hs_arena_status(&model->arena, config->algorithm->name);
}

void hs_replica_close(hs_replica *r)
{
    free(r->members);
    free(r->across.ranks);
    free(r->parameters.slices);
    free(r->gradients.slices);
}
