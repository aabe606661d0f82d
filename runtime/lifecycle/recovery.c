/* How the ranks' callers get back in step after their engines have regrouped.
 *
 * They may be anywhere: computing, in a round that broke, or in a meeting that ended for some of
 * them. Rounds that any rank has been through are passed over by the rest, and later ones are
 * played by all. A meeting that any rank saw to its end has that outcome for all.
 */
#include "runtime/config/topology.h"
#include "runtime/lifecycle/session.h"

typedef struct {
    int64_t served, half_step;
    int64_t barriers;
    hs_barrier barrier; /* the last of those */
    int64_t all_have_done;
} standing;

static int64_t later(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static void reduce(const void *unused, hs_reduce_args f)
{
    standing all = *(const standing *)f.parts[0];
    for (int i = 1; i < f.n; i++) {
        const standing *one = f.parts[i];
        all.served = later(all.served, one->served);
        all.half_step = later(all.half_step, one->half_step);
        all.all_have_done &= one->all_have_done;
        if (one->barriers > all.barriers) {
            all.barriers = one->barriers;
            all.barrier = one->barrier;
        }
    }
    *(standing *)f.out = all;
}

hearsay_status hs_recovery_run(hearsay_session *h)
{
    HS_TRY(hs_engine_enter_epoch(h->engine, &h->rank_map, &h->epoch));
    standing all = {h->served, h->half_step, h->barriers, h->barrier, h->duty_is_done};
    hs_collective compare = {HS_ALLREDUCE,        &all, 1, sizeof all, .reduce = reduce,
                             .hint = HS_HINT_TREE};
    HS_TRY(hs_engine_run(h->engine, HS_BARRIER_STREAM, &compare));
    hs_engine_all_entered_epoch(h->engine);

    if (all.barriers > h->barriers) {
        h->barriers = all.barriers;
        h->barrier = all.barrier;
        h->has_met_already = true;
    }
    /* A mean that all hold stands, since a lost rank may have returned it. A save needs the parts
     * of those that are left. */
    if (!h->has_met_already && (!all.all_have_done || h->duty == HS_TO_STOP))
        h->duty_is_done = false;
    if (h->barrier.latest.half_step > all.half_step)
        h->barrier.latest.half_step = all.half_step;
    h->served = all.served;
    h->stop_delay = 0;
    if (h->rank_map.dense_rank == 0)
        hs_writer_take_lock(&h->writer);

    HS_TRY(hs_config_replan(&h->config, h->rank_map.count));
    HS_TRY(hs_rebuild_graph(&h->config, h->rank_map.ranks, h->rank_map.count));
    HS_TRY(hs_rounds_repair(&h->rounds, &h->config.graph, later(all.half_step, all.served)));
    hs_position_find_next_event(h);
    return HEARSAY_OK;
}
