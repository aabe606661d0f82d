#include "runtime/model.h"

#include "base/floats.h"
#include "base/memory.h"
#include "gpu/gpu.h"

#include <search.h>
#include <stdlib.h>

/* ---- Adding a tensor ---- */

typedef struct {
    uintptr_t begin, end;
    const char *owner;
} extent;

/* Extents that overlap count as equal, so a search finds the clash. */
static int by_address(const void *left, const void *right)
{
    const extent *a = left, *b = right;
    return a->end <= b->begin ? -1 : a->begin >= b->end;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(a, b);
}

static extent extent_of(const hearsay_tensor *t, const void *memory)
{
    return (extent){(uintptr_t)memory, (uintptr_t)memory + t->count * hs_width(t->type), t->name};
}

static hearsay_status refuse(const hearsay_tensor *t, const char *why)
{
    return hs_fail(HEARSAY_ERROR_USAGE, "tensor '%s' %s", t->name, why);
}

static hearsay_status check_name(const hs_model *model, const char *name)
{
    size_t length = name ? strnlen(name, HS_MAX_NAME + 1) : 0;
    bool printable = length > 0 && length <= HS_MAX_NAME;
    for (size_t i = 0; printable && i < length; i++)
        printable = (unsigned char)name[i] >= ' ';
    if (!printable)
        return hs_fail(HEARSAY_ERROR_USAGE,
                       "tensor %zu needs a name of 1 to %d bytes, with no control characters",
                       model->count, HS_MAX_NAME);
    if (tfind(name, &model->names, by_name))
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
    if ((unsigned)t->type > HEARSAY_BFLOAT16 || (unsigned)t->kind > HEARSAY_STATISTIC)
        return refuse(t, "has a type or a kind that does not exist");
    if (t->count > (size_t)1 << 48)
        return refuse(t, "has a count that is negative or larger than any memory");
    if (t->count > 0 && !t->data)
        return refuse(t, "has elements, but its data is NULL");
    if (t->kind == HEARSAY_STATISTIC && t->grad)
        return refuse(t, "is a statistic, so it cannot have a gradient");
    if (!shape_fits(t))
        return refuse(t, "has a shape whose product is not its count");
    return HEARSAY_OK;
}

static hearsay_status check_memory(const hs_model *model, const hearsay_tensor *t, void *memory)
{
    extent mine = extent_of(t, memory), data = extent_of(t, t->data);
    extent **clash = tfind(&mine, &model->extents, by_address);
    if (clash)
        return hs_fail(HEARSAY_ERROR_USAGE,
                       "tensor '%s' overlaps tensor '%s' in memory; add tied weights once", t->name,
                       (*clash)->owner);
    if (memory == t->grad && by_address(&mine, &data) == 0)
        return refuse(t, "has a gradient that overlaps its data");
    if (hs_gpu_of(memory) >= 0)
        return refuse(t, "is in GPU memory, and this version of Hearsay takes host tensors only");
    return HEARSAY_OK;
}

static bool note_extent(hs_model *model, const hearsay_tensor *t, const void *memory)
{
    if (!memory || t->count == 0)
        return true;
    extent *e = malloc(sizeof *e);
    if (e)
        *e = extent_of(t, memory);
    if (e && tsearch(e, &model->extents, by_address))
        return true; // NOLINT(clang-analyzer-unix.Malloc): the tree owns it
    free(e);
    return false;
}

static bool remember(hs_model *model, hearsay_tensor t)
{
    if (model->count == model->capacity) {
        size_t capacity = 2 * model->capacity + 16;
        hearsay_tensor *larger = realloc(model->tensors, capacity * sizeof t);
        if (!larger)
            return false;
        model->tensors = larger;
        model->capacity = capacity;
    }
    char *name = strdup(t.name);
    if (!name || !tsearch(name, &model->names, by_name)) {
        free(name);
        return false;
    }
    t.name = name;
    model->tensors[model->count++] = t;
    return note_extent(model, &t, t.data) && note_extent(model, &t, t.grad);
}

hearsay_status hs_model_add(hs_model *model, const hearsay_tensor *t)
{
    HS_TRY(check_name(model, t->name));
    HS_TRY(check_fields(t));
    if (t->count > 0)
        HS_TRY(check_memory(model, t, t->data));
    if (t->count > 0 && t->grad)
        HS_TRY(check_memory(model, t, t->grad));
    if (!remember(model, *t))
        return hs_fail(HEARSAY_ERROR_SYSTEM, "out of memory for tensor '%s'", t->name);
    return HEARSAY_OK;
}

void hs_model_describe(const hs_model *model, hs_text *out)
{
    static const char *const types[] = {"float32", "fp16", "bf16"};
    for (size_t i = 0; i < model->count; i++) {
        const hearsay_tensor *t = &model->tensors[i];
        hs_append(out, "tensor %zu '%s' (%zu %s", i, t->name, t->count, types[t->type]);
        for (int j = 0; j < HEARSAY_MAX_DIMENSIONS && t->shape[j]; j++)
            hs_append(out, "%s%zu", j ? "x" : ", shape ", t->shape[j]);
        hs_append(out, "%s)\n",
                  t->kind == HEARSAY_STATISTIC ? ", a statistic"
                  : t->grad || t->count == 0   ? ""
                                               : ", no gradient");
    }
}

/* ---- Vectors ---- */

/* Each returns the tensor's memory if it belongs in that vector. */
static void *parameter(const hearsay_tensor *t)
{
    return t->kind == HEARSAY_PARAMETER ? t->data : NULL;
}

static void *statistic(const hearsay_tensor *t)
{
    return t->kind == HEARSAY_STATISTIC ? t->data : NULL;
}

static void *gradient(const hearsay_tensor *t)
{
    return t->grad;
}

static bool continues(const hs_segment *s, const void *data, hearsay_type type)
{
    return s->type == type && (char *)s->data + s->count * hs_width(type) == data;
}

static hearsay_status lay_out(hs_vector *v, const hs_model *model, hs_device *device,
                              void *(*memory_of)(const hearsay_tensor *), const char *what)
{
    hs_segment *segments = hs_allocate(model->count, sizeof *segments, "the table of tensors");
    if (!segments)
        return HEARSAY_ERROR_SYSTEM;
    size_t n = 0, count = 0;
    for (const hearsay_tensor *t = model->tensors; t < model->tensors + model->count; t++) {
        if (!memory_of(t) || t->count == 0)
            continue;
        if (n == 0 || !continues(&segments[n - 1], memory_of(t), t->type))
            segments[n++] = (hs_segment){memory_of(t), count, 0, t->type};
        segments[n - 1].count += t->count;
        count += t->count;
    }
    *v = (hs_vector){segments[0].data, count, .device = device};
    if (n <= 1 && segments[0].type == HEARSAY_FLOAT32 && (uintptr_t)v->flat % sizeof(float) == 0) {
        free(segments);
        return HEARSAY_OK;
    }
    v->segments = segments;
    v->segment_count = n;
    v->flat = device->allocate(device, count * sizeof(float), what);
    return v->flat ? HEARSAY_OK : HEARSAY_ERROR_SYSTEM;
}

hearsay_status hs_model_lay_out(hs_model *model, hs_device *device, bool with_gradients)
{
    HS_TRY(lay_out(&model->parameters, model, device, parameter, "the flattened parameters"));
    HS_TRY(lay_out(&model->statistics, model, device, statistic, "the flattened statistics"));
    if (with_gradients)
        HS_TRY(lay_out(&model->gradients, model, device, gradient, "the flattened gradients"));
    return HEARSAY_OK;
}

void hs_vector_read(const hs_vector *v)
{
    if (v->segments)
        v->device->flatten(v->device, v->flat, v->count, v->segments, v->segment_count);
}

void hs_vector_write(const hs_vector *v)
{
    if (v->segments)
        v->device->unflatten(v->device, v->flat, v->count, v->segments, v->segment_count);
}

static void free_vector(hs_vector *v)
{
    if (v->segments)
        v->device->release(v->device, v->flat);
    free(v->segments);
}

void hs_model_free(hs_model *model)
{
    free_vector(&model->parameters);
    free_vector(&model->statistics);
    free_vector(&model->gradients);
    tdestroy(model->names, free);
    tdestroy(model->extents, free);
    free(model->tensors);
    *model = (hs_model){0};
}
