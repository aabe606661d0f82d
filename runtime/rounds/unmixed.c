#include "runtime/rounds/unmixed.h"

#include "base/memory.h"
#include "runtime/model/array_copy.h"

#include <stdlib.h>
#include <string.h>

/* The tensors are packed in logical order, and travel in pieces of at most this size. So the pieces
 * are the same on ranks whose layouts differ, and many small tensors share one broadcast. */
enum { PIECE_BYTES = 8 << 20 };

static bool travels(const hearsay_tensor *t, hs_unmixed which)
{
    return t->kind == which.kind && hs_tensor_is_slice(t) == which.slices;
}

/* ---- Choosing the root ---- */

typedef struct {
    int64_t steps_done, group_rank;
} candidate;

static void keep_furthest(const void *unused, hs_reduce_args args)
{
    candidate best = *(const candidate *)args.parts[0];
    for (int i = 1; i < args.n; i++) {
        const candidate *c = args.parts[i];
        if (c->steps_done > best.steps_done ||
            (c->steps_done == best.steps_done && c->group_rank < best.group_rank))
            best = *c;
    }
    *(candidate *)args.out = best;
}

static hearsay_status choose_root(hs_engine *engine, hs_group group, int64_t steps_done, int *root)
{
    candidate best = {steps_done, group.own};
    hs_collective c = {HS_ALLREDUCE,        &best,          1,
                       sizeof best,         .group = group, .reduce = keep_furthest,
                       .hint = HS_HINT_TREE};
    HS_TRY(hs_engine_run(engine, HS_DEFAULT_STREAM, &c));
    if (best.group_rank < 0 || best.group_rank >= group.size)
        return hs_fail(HEARSAY_ERROR_PEER, "a damaged message reached the broadcast of the model");
    *root = (int)best.group_rank;
    return HEARSAY_OK;
}

/* ---- Pieces ---- */

typedef struct {
    size_t tensor, entry;
} cursor;

typedef enum { MEASURE, PACK, UNPACK } action;

static hearsay_status unpack(hs_arena *arena, const hs_array *array, hs_range range,
                             const char *packed)
{
    bool is_equal = hs_array_is_packed(arena, array) &&
                    memcmp(hs_array_entry(array, range.first), packed,
                           range.count * hs_element_bytes(array->type)) == 0;
    return is_equal ? HEARSAY_OK : hs_array_write(arena, array, range, packed);
}

/* Goes through the piece that begins at the cursor, and leaves the cursor at its end. */
static hearsay_status walk(hs_model *model, hs_unmixed which, action what, cursor *at, char *piece,
                           size_t *bytes)
{
    for (*bytes = 0; at->tensor < model->count; *at = (cursor){at->tensor + 1}) {
        const hearsay_tensor *t = &model->tensors[at->tensor];
        if (!travels(t, which))
            continue;
        hs_array array = hs_tensor_array(t, HS_DATA);
        size_t width = hs_element_bytes(t->type);
        hs_range range = {at->entry, hs_min(t->count - at->entry, (PIECE_BYTES - *bytes) / width)};
        if (what == PACK)
            HS_TRY(hs_array_read(&model->arena, &array, range, piece + *bytes));
        else if (what == UNPACK && range.count > 0)
            HS_TRY(unpack(&model->arena, &array, range, piece + *bytes));
        *bytes += range.count * width;
        at->entry += range.count;
        if (at->entry < t->count)
            break;
    }
    return HEARSAY_OK;
}

static hearsay_status send_pieces(hs_engine *engine, hs_model *model, hs_unmixed which, int root,
                                  char *piece)
{
    bool is_root = which.group.own == root;
    HS_TRY(hs_arena_await_program(&model->arena));
    for (cursor at = {0}; at.tensor < model->count;) {
        cursor begin = at;
        hs_collective c = {HS_BROADCAST, piece, .width = 1, .group = which.group, .root = root};
        HS_TRY(walk(model, which, is_root ? PACK : MEASURE, &at, piece, &c.count));
        HS_TRY(hs_engine_run(engine, HS_DEFAULT_STREAM, &c));
        if (!is_root)
            HS_TRY(walk(model, which, UNPACK, &begin, piece, &c.count));
    }
    return HEARSAY_OK;
}

hearsay_status hs_unmixed_broadcast(hs_engine *engine, hs_model *model, hs_unmixed which,
                                    int64_t steps_done)
{
    size_t total = 0;
    for (const hearsay_tensor *t = model->tensors; t < model->tensors + model->count; t++)
        total += travels(t, which) ? t->count * hs_element_bytes(t->type) : 0;
    if (total == 0 || which.group.size == 1)
        return HEARSAY_OK;
    int root;
    HS_TRY(choose_root(engine, which.group, steps_done, &root));
    char *piece;
    HS_TRY(HS_ALLOCATE(piece, hs_min(total, PIECE_BYTES), "a transfer buffer"));
    hearsay_status status = send_pieces(engine, model, which, root, piece);
    free(piece);
    return status;
}
