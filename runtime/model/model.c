#include "runtime/model/model.h"

#include "base/memory.h"
#include "cpu/cpu.h"
#include "gpu/gpu.h"

#include <search.h>
#include <stdlib.h>

/* ---- Adding a tensor ---- */

typedef struct {
    const char *begin, *end;
    const char *owner;
} extent;

/* Extents that overlap compare as equal, so a search finds any overlap. */
static int by_address(const void *left, const void *right)
{
    const extent *a = left, *b = right;
    return (uintptr_t)a->end <= (uintptr_t)b->begin ? -1 : (uintptr_t)a->begin >= (uintptr_t)b->end;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const hs_model_entry *)a)->name, ((const hs_model_entry *)b)->name);
}

/* A tensor has up to three arrays. The extent of an absent array is empty. */
enum { ARRAYS = 3 };
static const char *const array_names[ARRAYS] = {"data", "gradient", "master copy"};

static extent extent_of(const hearsay_tensor *t, int array)
{
    const char *begin = (const void *[]){t->data, t->grad, t->master}[array];
    size_t width = array == ARRAYS - 1 ? sizeof(float) : hs_element_bytes(t->type);
    return (extent){begin, begin ? begin + t->count * width : NULL, t->name};
}

static hearsay_status refuse(const hearsay_tensor *t, const char *why)
{
    return hs_fail(HEARSAY_ERROR_USAGE, "tensor '%s' %s", t->name, why);
}

static hearsay_status check_name(const hs_model *model, const char *name)
{
    size_t length = name ? strnlen(name, HS_MAX_NAME + 1) : 0;
    bool printable = length > 0 && length <= HS_MAX_NAME && hs_is_utf8(name);
    for (size_t i = 0; printable && i < length; i++)
        printable = (unsigned char)name[i] >= ' ';
    if (!printable)
        return hs_fail(
            HEARSAY_ERROR_USAGE,
            "tensor %zu needs a name of 1 to %d bytes of UTF-8, with no control characters",
            model->count, HS_MAX_NAME);
    if (strncmp(name, HS_OWN_PREFIX, strlen(HS_OWN_PREFIX)) == 0 ||
        strcmp(name, "__metadata__") == 0)
        return hs_fail(HEARSAY_ERROR_USAGE, "tensor '%s' has a name that checkpoints reserve",
                       name);
    if (model->count == HS_MAX_TENSORS)
        return hs_fail(HEARSAY_ERROR_USAGE, "tensor '%s' is past the limit of %d tensors", name,
                       HS_MAX_TENSORS);
    if (tfind(&(hs_model_entry){name}, &model->names, by_name))
        return hs_fail(HEARSAY_ERROR_USAGE, "duplicate name: tensor '%s' has been added already",
                       name);
    return HEARSAY_OK;
}

static bool shape_fits(const hearsay_tensor *t)
{
    size_t product = 1;
    for (int i = 0; i < HEARSAY_MAX_DIMENSIONS && t->shape[i]; i++)
        if (__builtin_mul_overflow(product, t->shape[i], &product))
            return false;
    return t->shape[0] == 0 || t->count == 0 || product == t->count;
}

static hearsay_status check_fields(const hearsay_tensor *t)
{
    for (size_t i = 0; i < HS_COUNT(t->reserved); i++)
        if (t->reserved[i] != 0)
            return refuse(t, "sets a reserved field: zero the struct first, or update Hearsay");
    if ((unsigned)t->type > HEARSAY_INT64 || (unsigned)t->kind > HEARSAY_STATE)
        return refuse(t, "has a type or a kind that does not exist");
    if (t->type > HEARSAY_BYTES)
        return refuse(t, "has a type that only collectives take: give such state as HEARSAY_BYTES");
    if (t->count > (size_t)1 << 48)
        return refuse(t, "has a count that is negative or larger than any memory");
    if (t->count > 0 && !t->data)
        return refuse(t, "has elements, but its data is NULL");
    if (t->kind == HEARSAY_STATISTIC && t->grad)
        return refuse(t, "is a statistic, so it cannot have a gradient");
    if (t->kind == HEARSAY_STATE && (t->grad || t->master))
        return refuse(t, "is state, so it cannot have a gradient or a master copy");
    if (t->kind != HEARSAY_STATE && t->type == HEARSAY_BYTES)
        return refuse(t, "is of bytes, so its kind must be HEARSAY_STATE");
    if (t->master && t->type == HEARSAY_FLOAT32)
        return refuse(t, "has a master copy, but is float32 itself: set its type");
    if (!shape_fits(t))
        return refuse(t, "has a shape whose product is not its count");
    return HEARSAY_OK;
}

static hearsay_status check_overlap(const hs_model *model, const hearsay_tensor *t, int array)
{
    extent mine = extent_of(t, array);
    extent **overlap = tfind(&mine, &model->extents, by_address);
    if (overlap)
        return hs_fail(HEARSAY_ERROR_USAGE,
                       "tensor '%s' overlaps tensor '%s' in memory; add tied weights once", t->name,
                       (*overlap)->owner);
    for (int other = 0; other < array; other++) {
        extent theirs = extent_of(t, other);
        if (by_address(&mine, &theirs) == 0)
            return hs_fail(HEARSAY_ERROR_USAGE, "tensor '%s' has a %s that overlaps its %s",
                           t->name, array_names[array], array_names[other]);
    }
    return HEARSAY_OK;
}

/* *gpu is the GPU that the tensor's earlier arrays are on, or -1. */
static hearsay_status check_device(const hs_model *model, const hearsay_tensor *t, int array,
                                   int *gpu)
{
    extent mine = extent_of(t, array);
    int here = hs_gpu_of(mine.begin);
    if (here < 0)
        return HEARSAY_OK;
    if (!hs_gpu_is_one_allocation(mine.begin, (size_t)(mine.end - mine.begin)))
        return hs_fail(HEARSAY_ERROR_USAGE,
                       "tensor '%s' has a count that runs past the end of its %s on the GPU",
                       t->name, array_names[array]);
    int there = model->on_gpu ? model->gpu : *gpu;
    if (there >= 0 && there != here)
        return hs_fail(
            HEARSAY_ERROR_USAGE,
            "tensor '%s' has its %s on GPU %d, but tensor '%s' is on GPU %d. A rank uses "
            "one GPU: start a rank for each",
            t->name, array_names[array], here, model->on_gpu ? model->on_gpu : t->name, there);
    *gpu = here;
    return HEARSAY_OK;
}

static bool add_extent(hs_model *model, extent mine)
{
    if (mine.begin == mine.end)
        return true;
    extent *e = malloc(sizeof *e);
    if (e)
        *e = mine;
    if (e && tsearch(e, &model->extents, by_address))
        return true; // NOLINT(clang-analyzer-unix.Malloc): the tree owns it
    free(e);
    return false;
}

static bool append_tensor(hs_model *model, hearsay_tensor t)
{
    if (hs_grow(&model->tensors, model->count, sizeof t, "the table of tensors") < 0)
        return false;
    size_t bytes = strlen(t.name) + 1;
    hs_model_entry *entry = malloc(sizeof *entry + bytes);
    if (!entry)
        return false;
    t.name = memcpy(entry + 1, t.name, bytes);
    *entry =
        (hs_model_entry){t.name, model->count, model->parameter_entries, model->gradient_count};
    if (!tsearch(entry, &model->names, by_name)) {
        free(entry);
        return false;
    }
    model->tensors[model->count++] = t;
    model->parameter_entries += t.kind == HEARSAY_PARAMETER ? t.count : 0;
    model->gradient_entries += t.grad ? t.count : 0;
    model->gradient_count += t.grad && t.count > 0;
    for (int array = 0; array < ARRAYS; array++)
        if (!add_extent(model, extent_of(&t, array)))
            return false;
    return true;
}

hearsay_status hs_model_add(hs_model *model, const hearsay_tensor *t)
{
    HS_TRY(check_name(model, t->name));
    HS_TRY(check_fields(t));
    int gpu = -1;
    for (int array = 0; array < ARRAYS && t->count > 0; array++) {
        if (extent_of(t, array).begin) {
            HS_TRY(check_overlap(model, t, array));
            HS_TRY(check_device(model, t, array, &gpu));
        }
    }
    if (!append_tensor(model, *t))
        return hs_fail(HEARSAY_ERROR_SYSTEM, "out of memory for tensor '%s'", t->name);
    if (gpu >= 0) {
        model->gpu = gpu;
        model->on_gpu = model->tensors[model->count - 1].name;
    }
    return HEARSAY_OK;
}

hearsay_status hs_model_find(const hs_model *model, const char *call, const char *name,
                             hs_model_entry **entry)
{
    hs_model_entry **found = name ? tfind(&(hs_model_entry){name}, &model->names, by_name) : NULL;
    if (!found)
        return hs_fail(HEARSAY_ERROR_USAGE, "%s: no tensor named '%.*s' has been added", call,
                       HS_MAX_NAME, name ? name : "(NULL)");
    *entry = *found;
    return HEARSAY_OK;
}

void hs_model_describe(const hs_model *model, hs_text *out)
{
    static const char *const types[] = {"float32", "fp16", "bf16"};
    size_t described = 0;
    for (const hearsay_tensor *t = model->tensors; t < model->tensors + model->count; t++) {
        if (t->kind == HEARSAY_STATE)
            continue;
        hs_append(out, "tensor %zu '%s' (%zu %s", described++, t->name, t->count, types[t->type]);
        for (int j = 0; j < HEARSAY_MAX_DIMENSIONS && t->shape[j]; j++)
            hs_append(out, "%s%zu", j ? "x" : ", shape ", t->shape[j]);
        hs_append(out, "%s%s)\n", t->master && t->count > 0 ? ", with a master copy" : "",
                  t->kind == HEARSAY_STATISTIC ? ", a statistic"
                  : t->grad || t->count == 0   ? ""
                                               : ", no gradient");
    }
    hs_append(out, "no more than %zu tensors\n", described);
}

/* ---- Flat buffers ---- */

static hs_flat_tensor flat_tensor_of(const hearsay_tensor *t, bool is_gradient)
{
    hs_flat_tensor flat = {is_gradient ? t->grad : t->data, t->type, .count = t->count};
    if (t->master && !is_gradient)
        flat = (hs_flat_tensor){t->master, HEARSAY_FLOAT32, t->data, t->type, t->count};
    flat.name = t->name;
    flat.rows = t->shape[0];
    return flat;
}

/* Lays out the tensors of one kind, or their gradients if `v` is the model's buffer for those. */
static hearsay_status lay_out(hs_flat_buffer *v, hs_model *model, hearsay_kind kind,
                              const char *what)
{
    bool is_gradient = v == &model->gradients;
    hs_flat_tensor *inputs;
    HS_TRY(HS_ALLOCATE(inputs, model->count, "the table of tensors"));
    size_t n = 0;
    for (const hearsay_tensor *t = model->tensors; t < model->tensors + model->count; t++)
        if (t->kind == kind && t->count > 0 && (t->grad || !is_gradient))
            inputs[n++] = flat_tensor_of(t, is_gradient);
    hearsay_status status = hs_flat_buffer_open(v, &model->arena, inputs, n, what);
    if (status == HEARSAY_OK && is_gradient)
        status = hs_flat_buffer_make_gradients(v, inputs);
    free(inputs);
    return status;
}

hearsay_status hs_model_lay_out(hs_model *model, int threads, bool with_gradients)
{
    /* Below this many entries, waking threads costs as much as they save. */
    enum { LARGE = 1 << 21 };
    size_t count = 0;
    for (size_t i = 0; i < model->count; i++)
        count += model->tensors[i].kind == HEARSAY_STATE ? 0 : model->tensors[i].count;
    HS_TRY(hs_cpu_open(&model->arena.cpu, count >= LARGE && !model->on_gpu ? threads : 1, LARGE));
    if (model->on_gpu)
        HS_TRY(hs_gpu_open(&model->arena.gpu, model->gpu));
    HS_TRY(lay_out(&model->parameters, model, HEARSAY_PARAMETER, "the flattened parameters"));
    HS_TRY(lay_out(&model->statistics, model, HEARSAY_STATISTIC, "the flattened statistics"));
    if (with_gradients)
        HS_TRY(lay_out(&model->gradients, model, HEARSAY_PARAMETER, "the flattened gradients"));
    return HEARSAY_OK;
}

void hs_model_free(hs_model *model)
{
    hs_arena_close(&model->arena);
    tdestroy(model->names, free);
    tdestroy(model->extents, free);
    free(model->tensors);
    *model = (hs_model){0};
}
