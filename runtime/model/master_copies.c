#include "runtime/model/master_copies.h"

#include "base/memory.h"
#include "cpu/cpu.h"
#include "runtime/model/array_copy.h"

#include <math.h>
#include <stdlib.h>

enum { CHUNK = 1 << 18, FIRST_CHUNK = 1 << 6 };

typedef struct {
    hs_arena *arena;
    hs_range range; /* of the entries in `values` */
    float values[CHUNK], stored[CHUNK];
} reader;

static hearsay_status read_values(reader *r, const hearsay_tensor *t, hs_array_id id,
                                  hs_range range)
{
    hs_array array = hs_tensor_array(t, id);
    r->range = range;
    HS_TRY(hs_array_read(r->arena, &array, range, r->stored));
    hs_cpu_widen(r->values, r->stored, range.count, array.type);
    return HEARSAY_OK;
}

/* Gives the first entry that is not 0, or the count. Most tensors need only the first, short read.
 */
static hearsay_status find_nonzero_master(reader *r, const hearsay_tensor *t, size_t *index)
{
    for (*index = 0; *index < t->count;) {
        size_t count = hs_min(*index == 0 ? FIRST_CHUNK : CHUNK, t->count - *index);
        HS_TRY(read_values(r, t, HS_MASTER, (hs_range){*index, count}));
        for (size_t i = 0; i < count; i++, ++*index)
            if (r->values[i] != 0)
                return HEARSAY_OK;
    }
    return HEARSAY_OK;
}

typedef enum {
    AGREES,   /* or there is no master copy */
    DIFFERS,  /* the master copy is filled, and the data is not its rounding */
    UNFILLED, /* the master copy is all zeros, and the data is not */
    JUNK      /* the same, but the data has a NaN or an Inf, so it cannot be the weights */
} finding;

static hearsay_status examine_unfilled(reader *r, const hearsay_tensor *t, finding *found)
{
    for (size_t done = 0; done < t->count && *found != JUNK; done += CHUNK) {
        HS_TRY(read_values(r, t, HS_DATA, (hs_range){done, hs_min(CHUNK, t->count - done)}));
        for (size_t i = 0; i < r->range.count && *found != JUNK; i++)
            if (r->values[i] != 0)
                *found = isfinite(r->values[i]) ? UNFILLED : JUNK;
    }
    return HEARSAY_OK;
}

/* One entry is compared, with room for any way of rounding to either 16-bit type. */
static hearsay_status examine(reader *r, const hearsay_tensor *t, finding *found)
{
    size_t index;
    *found = AGREES;
    if (!t->master)
        return HEARSAY_OK;
    HS_TRY(find_nonzero_master(r, t, &index));
    if (index == t->count)
        return examine_unfilled(r, t, found);
    float master = r->values[index - r->range.first];
    HS_TRY(read_values(r, t, HS_DATA, (hs_range){index, 1}));
    *found = fabsf(r->values[0] - master) <= fabsf(master) * 0x1p-7F + 0x1p-24F ? AGREES : DIFFERS;
    return HEARSAY_OK;
}

static hearsay_status fill(reader *r, const hearsay_tensor *t)
{
    hs_array master = hs_tensor_array(t, HS_MASTER);
    for (size_t done = 0; done < t->count; done += CHUNK) {
        HS_TRY(read_values(r, t, HS_DATA, (hs_range){done, hs_min(CHUNK, t->count - done)}));
        HS_TRY(hs_array_write(r->arena, &master, r->range, r->values));
    }
    return HEARSAY_OK;
}

static hearsay_status fill_all(reader *r, const hs_model *model, const hs_logger *logger)
{
    const char *unfilled = NULL;
    bool data_is_unset = false;
    finding found;
    HS_TRY(hs_arena_await_program(r->arena));
    for (size_t i = 0; i < model->count; i++) {
        HS_TRY(examine(r, &model->tensors[i], &found));
        data_is_unset |= found == DIFFERS || found == JUNK;
        if (found >= UNFILLED && !unfilled)
            unfilled = model->tensors[i].name;
    }
    for (size_t i = 0; unfilled && !data_is_unset && i < model->count; i++) {
        HS_TRY(examine(r, &model->tensors[i], &found));
        if (found == UNFILLED)
            HS_TRY(fill(r, &model->tensors[i]));
    }
    if (unfilled && logger)
        hs_log(logger, HS_WARNING,
               "the master copy of tensor '%s' is all zeros, but its data is not. %s", unfilled,
               data_is_unset ? "It starts at zero, since the model's data looks uninitialised"
                             : "Every such master copy is filled from its data");
    return HEARSAY_OK;
}

hearsay_status hs_master_copies_fill(hs_model *model, const hs_logger *logger)
{
    if (!model->parameters.copies && !model->statistics.copies)
        return HEARSAY_OK;
    reader *r;
    HS_TRY(HS_ALLOCATE(r, 1, "a transfer buffer"));
    r->arena = &model->arena;
    hearsay_status status = fill_all(r, model, logger);
    free(r);
    return status;
}
