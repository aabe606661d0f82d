#include "runtime/rounds/gradients.h"

#include "base/clock.h"
#include "cpu/cpu.h"
#include "runtime/model/nonfinite.h"

#include <math.h>

/* What a message's opening says. */
enum { GIVEN, ABSENT, OVERFLOWED };

/* A compressor need not notice a NaN, and the error feedback would keep it for ever. */
static hearsay_status look_at(const hs_flat_buffer *v, const hs_messages *m, bool *is_finite)
{
    float norm = 0;
    if (v->device->copy_engine) {
        v->device->norm(v->device, (hs_difference){v->flat, NULL, v->count}, m->norm,
                        m->compressor.scratch);
        HS_TRY(v->device->copy(v->device, &norm, m->norm, sizeof norm));
    }
    *is_finite = v->device->copy_engine
                     ? hs_is_finite(norm)
                     : hs_cpu_is_finite(v->flat, v->count * sizeof(float), HEARSAY_FLOAT32, NULL);
    return HEARSAY_OK;
}

/* It leaves the gradients at 0. */
static void compress(hs_rule *rule)
{
    const hs_flat_buffer *v = rule->vector;
    hs_messages *m = &rule->messages;
    float *residual = rule->wire.residual;
    if (residual)
        v->device->mix(v->device, &(hearsay_mix){residual, 1, residual, 1, v->flat}, 1, v->count);
    else
        hs_rule_send(rule);
    v->device->clear(v->device, v->flat, v->count * sizeof(float));
    if (!residual)
        return;
    hs_compressor_compress(&m->compressor, residual, v->flat, m->own);
    hs_compressor_add(&m->compressor, residual, -1, m->own);
}

static hearsay_status gather(hs_rule *rule, uint32_t own)
{
    const hs_flat_buffer *v = rule->vector;
    hs_messages *m = &rule->messages;
    int dense_rank = rule->rank_map->dense_rank, givers = 0;
    bool has_overflowed = false;
    HS_TRY(hs_messages_say(m, own));
    hs_collective all = hs_rule_collective(rule);
    all.validate = own == GIVEN ? all.validate : NULL;
    HS_TRY(hs_engine_run(rule->engine, HS_ROUND_STREAM, &all));

    hs_timeline_begin(v->arena->timeline, HS_PROGRAM_TRACK, "merge");
    double began = hs_now();
    if (own != GIVEN)
        v->device->clear(v->device, v->flat, v->count * sizeof(float));
    for (int from = 0; from < rule->rank_map->count; from++) {
        int j = from - (from > dense_rank);
        uint32_t word = own;
        if (from != dense_rank)
            HS_TRY(hs_messages_hear(m, j, &word));
        if (from != dense_rank && word == GIVEN)
            HS_TRY(hs_messages_receive(m, j, hs_rank_map_rank(rule->rank_map, from)));
        if (word == GIVEN)
            hs_compressor_add(&m->compressor, v->flat, 1,
                              from == dense_rank ? m->own : hs_message_from(m, j));
        givers += word == GIVEN;
        has_overflowed |= word == OVERFLOWED;
    }
    float scale = has_overflowed ? NAN : 1 / fmaxf(1, (float)givers);
    v->device->mix(v->device, &(hearsay_mix){v->flat, .b = scale, .q = v->flat}, 1, v->count);
    rule->mixing_seconds += hs_now() - began;
    hs_timeline_end(v->arena->timeline, HS_PROGRAM_TRACK);
    return HEARSAY_OK;
}

/* Where the messages of all would outweigh it, the same sum goes by a plain all-reduce. */
static hearsay_status reduce(hs_rounds *r, uint32_t own)
{
    hs_messages *m = &r->rule.messages;
    hs_collective mean = hs_wire_collective(&r->gradients, HEARSAY_EXCHANGE_MEAN);
    mean.no_contribution = own == ABSENT;
    if (own == GIVEN)
        hs_compressor_add(&m->compressor, r->gradients.v, 1, m->own);
    return hs_engine_run(r->engine, HS_DEFAULT_STREAM, &mean);
}

hearsay_status hs_average_compressed_gradients(hs_rounds *r, int64_t step, double lr, bool finished)
{
    hs_rule *rule = &r->rule;
    const hs_flat_buffer *v = rule->vector;
    if (v->count == 0)
        return HEARSAY_OK;
    if (r->config->low_rank)
        return hs_average_by_factors(&rule->factors, r->engine, &r->gradients, step, !finished);
    double began = hs_now();
    bool is_finite = true;
    hs_rule_aim(rule, (hs_schedule_entry){step, step - 1}, lr);
    hs_flat_buffer_flatten(v);
    hs_timeline_begin(v->arena->timeline, HS_PROGRAM_TRACK, "compress");
    if (!finished)
        HS_TRY(look_at(v, &rule->messages, &is_finite));
    if (!is_finite && r->gradients.guarded)
        return hs_nonfinite_fail(v, v->flat);
    uint32_t own = finished ? ABSENT : is_finite ? GIVEN : OVERFLOWED;
    if (own == GIVEN)
        compress(rule);
    rule->compression_seconds += hs_now() - began;
    hs_timeline_end(v->arena->timeline, HS_PROGRAM_TRACK);
    HS_TRY(hs_rule_status(rule));
    HS_TRY(hs_pays_to_gather(&rule->messages, rule->rank_map->count) ? gather(rule, own)
                                                                     : reduce(r, own));
    return hs_flat_buffer_unflatten(v);
}
