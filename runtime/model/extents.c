#include "runtime/model/extents.h"

#include "base/error.h"

#include <search.h>
#include <stdlib.h>

typedef struct {
    uintptr_t begin, end;
    const char *owner;
} extent;

/* Extents that overlap compare as equal, so a search finds any overlap. */
static int by_address(const void *left, const void *right)
{
    const extent *a = left, *b = right;
    return a->end <= b->begin ? -1 : a->begin >= b->end;
}

/* Returns how many of the tensor's arrays occupy memory, and lists them. */
static int list_extents(const hearsay_tensor *t, extent out[HS_ARRAYS], hs_array_id ids[HS_ARRAYS])
{
    int n = 0;
    for (hs_array_id id = 0; id < HS_ARRAYS && t->count > 0; id++) {
        hs_array array = hs_tensor_array(t, id);
        uintptr_t begin = (uintptr_t)array.data;
        if (array.data) {
            out[n] = (extent){begin, begin + hs_array_gapless_span(&array), t->name};
            ids[n++] = id;
        }
    }
    return n;
}

hearsay_status hs_extents_check(const hs_extents *all, const hearsay_tensor *t)
{
    extent mine[HS_ARRAYS];
    hs_array_id ids[HS_ARRAYS];
    for (int i = 0, n = list_extents(t, mine, ids); i < n; i++) {
        extent **overlap = tfind(&mine[i], &all->fixed, by_address);
        if (overlap || (overlap = tfind(&mine[i], &all->movable, by_address)))
            return hs_fail(HEARSAY_ERROR_USAGE,
                           "tensor '%s' overlaps tensor '%s' in memory; add tied weights once, and "
                           "give their other names with `tied_to`",
                           t->name, (*overlap)->owner);
        for (int j = 0; j < i; j++)
            if (by_address(&mine[i], &mine[j]) == 0)
                return hs_fail(HEARSAY_ERROR_USAGE, "tensor '%s' has a %s that overlaps its %s",
                               t->name, hs_array_names[ids[i]], hs_array_names[ids[j]]);
    }
    return HEARSAY_OK;
}

/* NULL if the tensor occupies nothing. */
static void **tree_of(hs_extents *all, const hearsay_tensor *t)
{
    if (t->flags & HEARSAY_MOVABLE)
        return all->may_be_stale ? NULL : &all->movable;
    return &all->fixed;
}

hearsay_status hs_extents_add(hs_extents *all, const hearsay_tensor *t)
{
    extent mine[HS_ARRAYS];
    void **tree = tree_of(all, t);
    for (int i = 0, n = list_extents(t, mine, (hs_array_id[HS_ARRAYS]){0}); tree && i < n; i++) {
        extent *kept = malloc(sizeof *kept);
        if (kept)
            *kept = mine[i];
        if (!kept || !tsearch(kept, tree, by_address)) {
            free(kept);
            hs_extents_remove(all, t);
            return hs_fail(HEARSAY_ERROR_SYSTEM, "out of memory for tensor '%s'", t->name);
        }
    }
    return HEARSAY_OK; // NOLINT(clang-analyzer-unix.Malloc): the tree owns them
}

void hs_extents_remove(hs_extents *all, const hearsay_tensor *t)
{
    extent mine[HS_ARRAYS];
    void **tree = tree_of(all, t);
    for (int i = 0, n = list_extents(t, mine, (hs_array_id[HS_ARRAYS]){0}); tree && i < n; i++) {
        extent **found = tfind(&mine[i], tree, by_address), *kept = found ? *found : NULL;
        tdelete(&mine[i], tree, by_address);
        free(kept);
    }
}

void hs_extents_forget_movable(hs_extents *all)
{
    tdestroy(all->movable, free);
    *all = (hs_extents){all->fixed, NULL, true};
}

void hs_extents_free(hs_extents *all)
{
    tdestroy(all->fixed, free);
    tdestroy(all->movable, free);
    *all = (hs_extents){0};
}
