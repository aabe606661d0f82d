#include "runtime/rounds/powersgd.h"

#include "base/clock.h"
#include "runtime/rounds/compressed_messages.h"

#include <math.h>
#include <stdlib.h>

/* ---- A round ---- */

/* A NaN or an Inf anywhere in a matrix shows in its factors, so the wire's look at those is enough.
 */
static hs_collective mean_of(hs_wire *gradients, float *numbers, size_t count)
{
    hs_collective c = hs_wire_collective(gradients, HEARSAY_EXCHANGE_MEAN);
    c.data = numbers;
    c.count = count;
    return c;
}

static hearsay_status run(hs_factors *f, hs_engine *engine, hs_collective c, bool giving)
{
    double began = hs_now();
    c.no_contribution = !giving;
    hearsay_status status = c.count > 0 ? hs_engine_run(engine, HS_DEFAULT_STREAM, &c) : HEARSAY_OK;
    f->seconds -= hs_now() - began;
    return status;
}

static hearsay_status take_means(hs_factors *f, hs_engine *engine, hs_wire *wire, bool giving,
                                 uint64_t seed)
{
    const hs_lowrank *l = &f->lowrank;
    HS_TRY(run(f, engine, mean_of(wire, l->first, l->first_count), giving));
    hs_timeline_begin(f->vector->arena->timeline, HS_PROGRAM_TRACK, "compress");
    hs_lowrank_project(l, giving, seed);
    hs_timeline_end(f->vector->arena->timeline, HS_PROGRAM_TRACK);
    return run(f, engine, mean_of(wire, l->second, l->second_count), giving);
}

/* All ranks look at the same means, and so decide alike. */
static hearsay_status conclude(hs_factors *f, bool giving, uint64_t seed)
{
    const hs_lowrank *l = &f->lowrank;
    const hs_flat_buffer *v = f->vector;
    hs_device *d = v->device;
    float norm;
    hs_timeline_begin(v->arena->timeline, HS_PROGRAM_TRACK, "merge");
    d->norm(d, (hs_difference){l->first, NULL, l->first_count + l->second_count}, f->norm,
            f->scratch);
    HS_TRY(d->copy(d, &norm, f->norm, sizeof norm));
    if (hs_is_finite(norm))
        hs_lowrank_end(l, giving, seed);
    else
        d->mix(d, &(hearsay_mix){v->flat, .b = NAN, .q = v->flat}, 1, v->count);
    hs_timeline_end(v->arena->timeline, HS_PROGRAM_TRACK);
    f->selected += giving ? l->first_count + l->second_count : 0;
    return hs_flat_buffer_unflatten(v);
}

hearsay_status hs_average_by_factors(hs_factors *f, hs_engine *engine, hs_wire *wire, int64_t step,
                                     bool giving)
{
    double began = hs_now();
    uint64_t seed = hs_random(f->seed, (uint64_t)step);
    hs_flat_buffer_flatten(f->vector);
    hs_timeline_begin(f->vector->arena->timeline, HS_PROGRAM_TRACK, "compress");
    if (giving)
        hs_lowrank_begin(&f->lowrank);
    hs_timeline_end(f->vector->arena->timeline, HS_PROGRAM_TRACK);
    hearsay_status status = take_means(f, engine, wire, giving, seed);
    if (status == HEARSAY_OK) {
        status = conclude(f, giving, seed);
    } else if (giving) { /* after a loss the round is played again, or passed over */
        hs_lowrank_abort(&f->lowrank);
        hs_flat_buffer_release(f->vector);
    }
    f->seconds += hs_now() - began;
    return status;
}

/* ---- Starting, and starting again ---- */

static hs_collective sharing_of_q(const hs_factors *f)
{
    const hs_lowrank *l = &f->lowrank;
    return (hs_collective){HS_BROADCAST, l->qs, l->second_count, sizeof(float),
                           .device = l->device};
}

hearsay_status hs_factors_reserve(const hs_factors *f, hs_engine *engine)
{
    const hs_lowrank *l = &f->lowrank;
    hs_wire wire = hs_wire_for(f->vector, f->vector->flat);
    const hs_collective all[] = {mean_of(&wire, l->first, l->first_count),
                                 mean_of(&wire, l->second, l->second_count), sharing_of_q(f)};
    for (size_t i = 0; i < HS_COUNT(all); i++)
        if (all[i].count > 0)
            HS_TRY(hs_engine_reserve(engine, HS_DEFAULT_STREAM, &all[i]));
    return HEARSAY_OK;
}

hearsay_status hs_factors_repair(const hs_factors *f, hs_engine *engine)
{
    hs_collective c = sharing_of_q(f);
    return c.count > 0 ? hs_engine_run(engine, HS_DEFAULT_STREAM, &c) : HEARSAY_OK;
}

/* ---- Laying out ---- */

static size_t rank_of(const hs_config *c)
{
    return (size_t)c->settings[HS_FACTOR_RANK].number;
}

static bool is_factored(const hs_config *c, hs_tensor_info t)
{
    return t.rows > 0 && hs_config_tensor_compressor(c, t).method == HS_LOWRANK &&
           hs_lowrank_is_smaller(t.rows, t.count / t.rows, rank_of(c));
}

static void measure(hs_lowrank *l, const hs_config *c, const hs_flat_buffer *v)
{
    for (const hs_tensor_info *t = v->infos; t < v->infos + v->tensor_count; t++) {
        if (is_factored(c, *t)) {
            l->matrix_count++;
            l->first_count += rank_of(c) * t->rows;
            l->second_count += rank_of(c) * (t->count / t->rows);
        } else {
            l->dense_length++;
            l->dense_count += t->count;
        }
    }
    l->first_count += l->dense_count;
}

static void take_memory(hs_factors *f)
{
    hs_lowrank *l = &f->lowrank;
    hs_arena *arena = f->vector->arena;
    hs_device *d = l->device;
    size_t sent = l->first_count + l->second_count;
    const char *table = "the table of tensors", *factors = "the low-rank factors";
    l->matrices =
        hs_arena_allocate(arena, arena->cpu, l->matrix_count * sizeof *l->matrices, table);
    l->p_table = hs_arena_allocate(arena, d, l->matrix_count * sizeof *l->p_table, table);
    l->q_table = hs_arena_allocate(arena, d, l->matrix_count * sizeof *l->q_table, table);
    l->dense = hs_arena_allocate(arena, d, l->dense_length * sizeof *l->dense, table);
    l->first = hs_arena_allocate(arena, d, sent * sizeof(float), factors);
    l->second = l->first ? l->first + l->first_count : NULL;
    l->own_rs = hs_arena_allocate(arena, d, l->second_count * sizeof(float), factors);
    l->qs = hs_arena_allocate(arena, d, l->second_count * sizeof(float), factors);
    f->norm = hs_arena_allocate(arena, d, sizeof *f->norm, "scratch");
    f->scratch = hs_arena_allocate(arena, d, hs_norm_scratch(sent), "scratch");
}

/* Gives each tensor its place. `dense` is the host's draft of that table. */
static void place(hs_factors *f, const hs_config *c, float *residual, hs_segment *dense)
{
    const hs_lowrank *l = &f->lowrank;
    const hs_flat_buffer *v = f->vector;
    hs_factored *matrix = l->matrices;
    size_t rank = rank_of(c), at = 0, dense_at = 0, p_at = l->dense_count, q_at = 0;
    for (const hs_tensor_info *t = v->infos; t < v->infos + v->tensor_count; at += t++->count) {
        if (!is_factored(c, *t)) {
            *dense++ = (hs_segment){v->flat + at, dense_at, t->count, HEARSAY_FLOAT32};
            dense_at += t->count;
            continue;
        }
        size_t rows = t->rows, columns = t->count / rows;
        *matrix++ = (hs_factored){{v->flat + at, rows, columns},
                                  residual + at,
                                  .p = {l->first + p_at, rows, rank},
                                  .q = {l->qs + q_at, columns, rank},
                                  .own_r = {l->own_rs + q_at, columns, rank},
                                  .mean_r = {l->second + q_at, columns, rank}};
        p_at += rank * rows;
        q_at += rank * columns;
    }
}

static hearsay_status fill_tables(hs_factors *f, const hs_config *c, float *residual)
{
    const hs_lowrank *l = &f->lowrank;
    hs_device *d = l->device;
    hs_segment *dense = hs_allocate(l->dense_length, sizeof *dense, "the table of tensors");
    if (!dense)
        return HEARSAY_ERROR_SYSTEM;
    place(f, c, residual, dense);
    hearsay_status status = d->copy(d, l->dense, dense, l->dense_length * sizeof *dense);
    free(dense);
    for (size_t i = 0; i < l->matrix_count; i++) {
        HS_TRY(d->copy(d, &l->p_table[i], &l->matrices[i].p, sizeof(hs_factor)));
        HS_TRY(d->copy(d, &l->q_table[i], &l->matrices[i].q, sizeof(hs_factor)));
    }
    return status;
}

hearsay_status hs_factors_open(hs_factors *f, const hs_config *c, const hs_flat_buffer *v,
                               float *residual, int rank)
{
    hs_lowrank *l = &f->lowrank;
    *f = (hs_factors){{v->device}, v, (uint64_t)c->settings[HS_SEED].number};
    HS_TRY(hs_arena_status(v->arena, c->algorithm->name));
    HS_TRY(hs_check_patterns(c, v));
    if (v->count == 0)
        return HEARSAY_OK;
    measure(l, c, v);
    take_memory(f);
    HS_TRY(hs_arena_status(v->arena, c->algorithm->name));
    HS_TRY(fill_tables(f, c, residual));
    hs_lowrank_start(l, hs_random(f->seed, 0));
    if (l->matrix_count == 0 && rank == 0)
        hs_log(&(hs_logger){(hs_level)c->settings[HS_LOG].number, rank}, HS_WARNING,
               "lowrank finds no matrix to factor at rank %zu, so all gradients travel dense. Give "
               "each matrix its `shape`",
               rank_of(c));
    hearsay_status status = l->matrix_count > 0 ? l->device->open_blas(l->device) : HEARSAY_OK;
    return status < 0 ? hs_fail(status, "lowrank needs a BLAS: %s", hearsay_last_error()) : status;
}
