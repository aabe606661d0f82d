#include "runtime/checkpoint/state_dict.h"

#include "cpu/cpu.h"
#include "gpu/gpu.h"
#include "runtime/model/nonfinite.h"
#include "runtime/rounds/overlap.h"

#include <stdlib.h>

/* ---- Listing ---- */

/* The list owns the names of our own items. */
static void add(hs_contents *c, hs_item item, void *memory, char kind)
{
    bool is_on_gpu = c->arena->gpu && item.count > 0 && hs_gpu_of(memory) >= 0;
    c->items[c->count] = item;
    c->homes[c->count] = (hs_home){memory, is_on_gpu ? c->arena->gpu : c->arena->cpu};
    c->kinds[c->count++] = kind;
}

static hearsay_status add_ours(hs_contents *c, const char *prefix, hs_item item, float *vector)
{
    if (!vector || item.count == 0)
        return HEARSAY_OK;
    item.name = strdup(hs_path_of("%s%s", prefix, item.name).text);
    item.type = HEARSAY_FLOAT32;
    if (!item.name)
        return hs_fail(HEARSAY_ERROR_SYSTEM, "out of memory for the table of tensors");
    add(c, item, vector, HS_IS_OURS);
    return HEARSAY_OK;
}

static hearsay_status add_tensors(hs_contents *c, const hs_model *model)
{
    static const char kinds[] = {[HEARSAY_PARAMETER] = HS_IS_PARAMETER,
                                 [HEARSAY_STATISTIC] = HS_IS_STATISTIC,
                                 [HEARSAY_STATE] = HS_IS_PROGRAMS};
    for (const hearsay_tensor *t = model->tensors; t < model->tensors + model->count; t++) {
        hs_item item = {t->name, t->type, t->count};
        memcpy(item.shape, t->shape, sizeof item.shape);
        add(c, item, t->data, kinds[t->kind]);
        HS_TRY(add_ours(c, HS_MASTER_PREFIX, item, t->master));
    }
    return HEARSAY_OK;
}

hearsay_status hs_contents_open(hs_contents *c, const hs_rounds *r)
{
    const hs_rule *rule = &r->rule;
    size_t count = rule->whole.count;
    const struct {
        hs_item item;
        float *vector;
    } kept[] = {
        {{"residual", .count = count}, rule->wire.residual},
        {{"last_result", .count = count}, rule->wire.keeps_base ? rule->wire.base : NULL},
        {{"gradient_residual", .count = r->gradients.count}, r->gradients.residual},
        {{"lowrank_q", .count = rule->factors.lowrank.second_count}, rule->factors.lowrank.qs},
        {{"overlap_snapshot", .count = count}, r->snapshot},
        {{"overlap_result", .count = count}, hs_copies_model(r->config) ? rule->whole.x : NULL},
    };
    size_t most = 2 * r->model->count + HEARSAY_MAX_STATE + HS_COUNT(kept);
    *c = (hs_contents){hs_allocate(most, sizeof(hs_item), "the table of tensors"),
                       hs_allocate(most, sizeof(hs_home), "the table of tensors"),
                       hs_allocate(most + 1, 1, "the table of tensors"), .arena = &r->model->arena};
    if (!c->items || !c->homes || !c->kinds)
        return HEARSAY_ERROR_SYSTEM;
    HS_TRY(add_tensors(c, r->model));
    for (int i = 0; i < HEARSAY_MAX_STATE; i++)
        HS_TRY(add_ours(c, HS_OWN_PREFIX "algorithm/",
                        (hs_item){r->config->plan.state[i].name, .count = count},
                        rule->whole.state[i]));
    for (size_t i = 0; i < HS_COUNT(kept); i++)
        HS_TRY(add_ours(c, HS_OWN_PREFIX, kept[i].item, kept[i].vector));
    c->bytes = hs_place_items(c->items, c->count);
    return HEARSAY_OK;
}

void hs_contents_close(hs_contents *c)
{
    for (size_t i = 0; i < c->count; i++)
        if (c->kinds[i] == HS_IS_OURS)
            free((char *)c->items[i].name);
    free(c->items);
    free(c->homes);
    free(c->kinds);
}

/* ---- Copying ---- */

/* Copies are complete when they return, so the program's stream need not wait for ours. */
static hearsay_status await_program(const hs_arena *arena)
{
    if (arena->gpu)
        arena->gpu->copy_engine->wait_stream(arena->gpu, arena->cuda_stream);
    return hs_arena_wait(arena);
}

static hearsay_status copy_out(const hs_item *item, hs_home home, char *to)
{
    size_t bytes = hs_item_bytes(item);
    bool copies_apart = home.device->copy_engine || item->type == HEARSAY_BYTES;
    if (copies_apart)
        HS_TRY(home.device->copy(home.device, to, home.memory, bytes));
    if (item->type == HEARSAY_BYTES || hs_cpu_is_finite(copies_apart ? to : home.memory, bytes,
                                                        item->type, copies_apart ? NULL : to))
        return HEARSAY_OK;
    return hs_nonfinite_fail_in(item->name, to, item->count, item->type);
}

hearsay_status hs_take_snapshot(const hs_contents *c, char *snapshot)
{
    HS_TRY(await_program(c->arena));
    for (size_t i = 0; i < c->count; i++)
        HS_TRY(copy_out(&c->items[i], c->homes[i], snapshot + c->items[i].offset));
    return HEARSAY_OK;
}

static hearsay_status name_the_extra(const hs_contents *c, const hs_part *p)
{
    const hs_header *h = &p->header;
    bool *is_known = hs_allocate(h->item_count, sizeof(bool), "the table of tensors");
    if (!is_known)
        return HEARSAY_ERROR_SYSTEM;
    for (size_t i = 0; i < c->count; i++)
        is_known[hs_find_item(h, c->items[i].name) - h->items] = true;
    size_t extra = 0;
    while (is_known[extra])
        extra++;
    free(is_known);
    return hs_fail(HEARSAY_ERROR_MISMATCH, "it has a tensor '%s', and this program has not",
                   h->items[extra].name);
}

hearsay_status hs_check_contents(const hs_contents *c, const hs_part *p)
{
    const hs_item *previous = NULL;
    for (size_t i = 0; i < c->count; i++) {
        const hs_item *ours = &c->items[i], *saved = hs_find_item(&p->header, ours->name);
        if (!saved)
            return hs_fail(HEARSAY_ERROR_MISMATCH, "it has no tensor '%s'", ours->name);
        if (strcmp(hs_form_of(saved).text, hs_form_of(ours).text) != 0)
            return hs_fail(HEARSAY_ERROR_MISMATCH,
                           "its tensor '%s' is %s, and this program's is %s", ours->name,
                           hs_form_of(saved).text, hs_form_of(ours).text);
        /* The algorithm's vectors follow the order of the model. */
        bool is_ordered = c->kinds[i] != HS_IS_PROGRAMS;
        if (p->kinds[saved - p->header.items] != c->kinds[i] ||
            (is_ordered && previous && saved < previous))
            return hs_fail(HEARSAY_ERROR_MISMATCH,
                           "its tensor '%s' is of another kind, or was added in another order",
                           ours->name);
        previous = is_ordered ? saved : previous;
    }
    return p->header.item_count > c->count ? name_the_extra(c, p) : HEARSAY_OK;
}

hearsay_status hs_load_contents(const hs_contents *c, const hs_part *p, char *snapshot)
{
    for (const hs_item *item = c->items; item < c->items + c->count; item++)
        HS_TRY(hs_part_read(p, hs_find_item(&p->header, item->name), 0, hs_item_bytes(item),
                            snapshot + item->offset));
    HS_TRY(await_program(c->arena));
    for (size_t i = 0; i < c->count; i++) {
        hs_home home = c->homes[i];
        HS_TRY(home.device->copy(home.device, home.memory, snapshot + c->items[i].offset,
                                 hs_item_bytes(&c->items[i])));
    }
    return HEARSAY_OK;
}
