#include "runtime/rounds/overlap.h"

#include "base/clock.h"
#include "base/random.h"

bool hs_copies_model(const hs_config *c)
{
    return c->overlap > 0 || c->blends || hs_swaps(c);
}

static void blend(hs_rounds *r, bool lands, bool departs)
{
    const hs_flat_buffer *v = r->x;
    float kept = (float)r->config->settings[HS_BLEND].number;
    if (lands && r->flying.count > 0) {
        float *x = v->flat + r->flying.first, *result = r->rule.whole.x + r->flying.first;
        v->device->mix(v->device, &(hearsay_mix){x, 1, result, kept, x, result}, 1,
                       r->flying.count);
    }
    hs_range next = r->rule.wire.part;
    if (departs && next.count > 0)
        v->device->mix(
            v->device,
            &(hearsay_mix){r->rule.whole.x + next.first, .b = 1, .q = v->flat + next.first}, 1,
            next.count);
}

hearsay_status hs_overlap(hs_rounds *r, bool lands, bool departs)
{
    const hs_flat_buffer *v = r->x;
    float *x = v->flat, *result = r->rule.whole.x;
    const hearsay_mix mixes[] = {
        {x, 1, x, 1, result, r->snapshot}, {r->snapshot, .b = 1, .q = x}, {result, .b = 1, .q = x}};
    double began = hs_now();
    hs_flat_buffer_flatten(v);
    hs_timeline_begin(v->arena->timeline, HS_PROGRAM_TRACK, lands ? "apply" : "snapshot");
    if (r->config->blends)
        blend(r, lands, departs);
    else
        v->device->mix(v->device, mixes + !lands, lands + 2 * departs, v->count);
    hs_timeline_end(v->arena->timeline, HS_PROGRAM_TRACK);
    if (departs)
        r->flying = r->rule.wire.part;
    hearsay_status status = lands ? hs_flat_buffer_unflatten(v) : hs_flat_buffer_release(v);
    r->rule.mixing_seconds += hs_now() - began;
    return status;
}

/* ---- Swaps ---- */

/* Each landing is a pass over the model. One between two asks keeps the ask's own swap fresh. */
bool hs_swaps_need_caller(hs_rounds *r, int64_t step)
{
    return step >= r->next_ask || (!r->has_landed && hs_engine_has_swapped(r->engine));
}

static int choose_partner(const hs_rule *rule)
{
    const hs_links *l = &rule->links;
    uint64_t own = hs_random(~rule->config->graph.seed, (uint64_t)rule->rank_map->dense_rank);
    if (l->receiver_count == 0)
        return -1;
    return l->receivers[hs_random(own, (uint64_t)rule->whole.number) % (uint64_t)l->receiver_count];
}

hearsay_status hs_take_part_in_swaps(hs_rounds *r, int64_t step, double lr, bool *has_asked)
{
    const hs_schedule *schedule = &r->config->schedule;
    *has_asked = false;
    if (!hs_engine_hold_swaps(r->engine))
        return HEARSAY_OK;
    hs_rule_aim(&r->rule, hs_schedule_latest(schedule, step), lr);
    hearsay_status status = hs_rule_status(&r->rule);
    status = status < 0 ? status : hs_overlap(r, true, true);
    *has_asked = step >= r->next_ask;
    r->has_landed = !*has_asked;
    r->next_ask = hs_schedule_next(schedule, step);
    hs_engine_release_swaps(r->engine, *has_asked ? choose_partner(&r->rule) : -1);
    return status;
}

hearsay_status hs_settle_swaps(hs_rounds *r)
{
    if (!hs_swaps(r->config))
        return HEARSAY_OK;
    HS_TRY(hs_rule_complete(&r->rule));
    HS_TRY(hs_overlap(r, r->in_flight, true));
    r->in_flight = r->unlaunched = true;
    r->has_landed = false;
    return HEARSAY_OK;
}

static void fold_nothing(const void *unused, hs_reduce_args f)
{
}

static hearsay_status wait_for_all(hs_rounds *r)
{
    char nothing = 0;
    hs_collective barrier = {HS_ALLREDUCE,        &nothing, 1, 1, .reduce = fold_nothing,
                             .hint = HS_HINT_TREE};
    return hs_engine_run(r->engine, HS_DEFAULT_STREAM, &barrier);
}

hearsay_status hs_settle_swaps_together(hs_rounds *r)
{
    HS_TRY(wait_for_all(r));
    HS_TRY(hs_settle_swaps(r));
    return wait_for_all(r);
}
