#include "algorithms/compressors/lowrank.h"

#include <limits.h>

#define FOR_EACH(f, l)                                                                             \
    for (const hs_factored *(f) = (l)->matrices; (f) < (l)->matrices + (l)->matrix_count; (f)++)

bool hs_lowrank_is_smaller(size_t rows, size_t columns, size_t rank)
{
    return rows <= INT_MAX && columns <= INT_MAX && rank * (rows + columns) < rows * columns;
}

static void add_e(hs_device *d, const hs_factored *f, float sign)
{
    d->mix(d, &(hearsay_mix){f->m.entries, 1, f->m.entries, sign, f->e}, 1,
           f->m.rows * f->m.columns);
}

static void copy(hs_device *d, float *to, const float *from, size_t count)
{
    d->mix(d, &(hearsay_mix){to, .b = 1, .q = from}, 1, count);
}

void hs_lowrank_start(const hs_lowrank *l, uint64_t seed)
{
    l->device->orthonormalise(l->device, l->q_table, l->matrix_count, seed);
}

void hs_lowrank_warm_up(const hs_lowrank *l)
{
    hs_device *d = l->device;
    FOR_EACH (f, l) {
        d->multiply(d, f->p, f->m, false, f->q);
        d->multiply(d, f->own_r, f->m, true, f->p);
    }
    d->clear(d, l->first, l->first_count * sizeof(float));
    d->clear(d, l->own_rs, l->second_count * sizeof(float));
}

void hs_lowrank_begin(const hs_lowrank *l)
{
    hs_device *d = l->device;
    if (l->dense_count > 0)
        d->flatten(d, l->first, (hs_range){0, l->dense_count}, l->dense, l->dense_length);
    FOR_EACH (f, l) {
        add_e(d, f, 1);
        d->multiply(d, f->p, f->m, false, f->q);
    }
}

void hs_lowrank_project(const hs_lowrank *l, bool contributes, uint64_t seed)
{
    hs_device *d = l->device;
    d->orthonormalise(d, l->p_table, l->matrix_count, ~seed);
    if (!contributes)
        return;
    FOR_EACH (f, l)
        d->multiply(d, f->own_r, f->m, true, f->p);
    copy(d, l->second, l->own_rs, l->second_count);
}

void hs_lowrank_end(const hs_lowrank *l, bool contributes, uint64_t seed)
{
    hs_device *d = l->device;
    if (l->dense_count > 0)
        d->unflatten(d, l->first, (hs_range){0, l->dense_count}, l->dense, l->dense_length);
    FOR_EACH (f, l) {
        if (contributes)
            d->add_outer(d, f->e, f->m.entries, -1, f->p, f->own_r);
        d->add_outer(d, f->m.entries, NULL, 1, f->p, f->mean_r);
    }
    copy(d, l->qs, l->second, l->second_count);
    d->orthonormalise(d, l->q_table, l->matrix_count, seed);
}

void hs_lowrank_abort(const hs_lowrank *l)
{
    FOR_EACH (f, l)
        add_e(l->device, f, -1);
}
