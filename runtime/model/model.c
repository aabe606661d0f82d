#include "runtime/model/model.h"

#include "base/memory.h"
#include "cpu/cpu.h"
#include "gpu/gpu.h"

#include <search.h>
#include <stdlib.h>

/* ---- Names ---- */

static int by_name(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* A tie has an entry of its own, in which only `name` and `tensor` count. */
static hs_model_entry *entry_named(const hs_model *model, const char *name)
{
    hs_model_entry **found = name ? tfind(&name, &model->names, by_name) : NULL;
    return found ? *found : NULL;
}

hs_model_entry *hs_model_lookup(const hs_model *model, const char *name)
{
    hs_model_entry *entry = entry_named(model, name);
    const char *own_name = entry ? model->tensors[entry->tensor].name : NULL;
    return entry && entry->name != own_name ? entry_named(model, own_name) : entry;
}

hearsay_status hs_model_find(const hs_model *model, const char *call, const char *name,
                             hs_model_entry **entry)
{
    *entry = hs_model_lookup(model, name);
    if (!*entry)
        return hs_fail(HEARSAY_ERROR_USAGE, "%s: no tensor named '%.*s' has been added", call,
                       HS_MAX_NAME, name ? name : "(NULL)");
    return HEARSAY_OK;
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
    if (model->count + model->tie_count == HS_MAX_TENSORS)
        return hs_fail(HEARSAY_ERROR_USAGE, "tensor '%s' is past the limit of %d tensors", name,
                       HS_MAX_TENSORS);
    if (entry_named(model, name))
        return hs_fail(HEARSAY_ERROR_USAGE, "duplicate name: tensor '%s' has been added already",
                       name);
    return HEARSAY_OK;
}

/* Returns NULL, and sets the error, if memory runs out. */
static hs_model_entry *add_entry(hs_model *model, const char *name, size_t tensor)
{
    size_t bytes = strlen(name) + 1;
    hs_model_entry *entry = malloc(sizeof *entry + bytes);
    if (entry)
        *entry = (hs_model_entry){memcpy(entry + 1, name, bytes), tensor, model->parameter_entries};
    if (entry && tsearch(entry, &model->names, by_name))
        return entry;
    free(entry);
    hs_set_error("out of memory for tensor '%s'", name);
    return NULL;
}

static void remove_entry(hs_model *model, hs_model_entry *entry)
{
    tdelete(entry, &model->names, by_name);
    free(entry);
}

/* ---- Memory ---- */

/* *gpu is the GPU that the tensor's earlier arrays are on, or -1. */
static hearsay_status check_device(const hs_model *model, const hearsay_tensor *t, hs_array_id id,
                                   int *gpu)
{
    hs_array array = hs_tensor_array(t, id);
    int here = array.data && array.count > 0 ? hs_gpu_of(array.data) : -1;
    if (here < 0)
        return HEARSAY_OK;
    if (!hs_gpu_is_one_allocation(array.data, hs_array_span(&array)))
        return hs_fail(HEARSAY_ERROR_USAGE,
                       "tensor '%s' has a count that runs past the end of its %s on the GPU",
                       t->name, hs_array_names[id]);
    int there = *model->on_gpu ? model->gpu : *gpu;
    if (there >= 0 && there != here)
        return hs_fail(
            HEARSAY_ERROR_USAGE,
            "tensor '%s' has its %s on GPU %d, but tensor '%s' is on GPU %d. A rank uses "
            "one GPU: start a rank for each",
            t->name, hs_array_names[id], here, *model->on_gpu ? model->on_gpu : t->name, there);
    *gpu = here;
    return HEARSAY_OK;
}

/* State may be the first tensor on a GPU, long after the devices were opened. */
static hearsay_status use_gpu(hs_model *model, const hearsay_tensor *t, int gpu)
{
    if (gpu < 0)
        return HEARSAY_OK;
    if (model->arena.cpu && !model->arena.gpu)
        HS_TRY(hs_gpu_open(&model->arena.gpu, gpu));
    model->gpu = gpu;
    memcpy(model->on_gpu, t->name, strlen(t->name) + 1);
    return HEARSAY_OK;
}

static hearsay_status check_memory(hs_model *model, const hearsay_tensor *t)
{
    HS_TRY(hs_extents_check(&model->extents, t));
    int gpu = -1;
    for (hs_array_id id = 0; id < HS_ARRAYS; id++)
        HS_TRY(check_device(model, t, id, &gpu));
    return use_gpu(model, t, gpu);
}

/* ---- Adding and removing ---- */

/* Returns the tensor with its name, strides and whole kept in the entry. */
static hearsay_tensor kept_in(hs_model_entry *entry, hearsay_tensor t)
{
    hs_array data = hs_tensor_array(&t, HS_DATA);
    size_t dimensions = hs_max(1, (size_t)hs_shape_dimensions(t.shape));
    t.name = entry->name;
    t.strides = hs_array_is_strided(&data)
                    ? memmove(entry->strides, t.strides, dimensions * sizeof *t.strides)
                    : NULL;
    if (t.slice_of) {
        entry->whole = *t.slice_of;
        t.slice_of = &entry->whole;
    }
    return t;
}

static bool lacks_gradient(const hearsay_tensor *t)
{
    return hs_tensor_is_trained(t) && !t->grad && t->count > 0;
}

static hearsay_status add_tie(hs_model *model, const hearsay_tensor *t)
{
    const hs_model_entry *target = entry_named(model, t->tied_to);
    if (!target || model->tensors[target->tensor].kind == HEARSAY_STATE)
        return hs_fail(HEARSAY_ERROR_USAGE, "tensor '%s' is tied to '%.*s', which %s", t->name,
                       HS_MAX_NAME, t->tied_to,
                       target ? "is state, and so in no export" : "has not been added");
    HS_TRY(hs_grow(&model->ties, model->tie_count, sizeof *model->ties, "the table of tensors"));
    const hs_model_entry *entry = add_entry(model, t->name, target->tensor);
    if (!entry)
        return HEARSAY_ERROR_SYSTEM;
    model->ties[model->tie_count++] = (hs_tie){entry->name, entry->tensor};
    return HEARSAY_OK;
}

static hearsay_status append_tensor(hs_model *model, hearsay_tensor t)
{
    HS_TRY(hs_grow(&model->tensors, model->count, sizeof t, "the table of tensors"));
    hs_model_entry *entry = add_entry(model, t.name, model->count);
    if (!entry)
        return HEARSAY_ERROR_SYSTEM;
    t = kept_in(entry, t);
    if (hs_extents_add(&model->extents, &t) < 0) {
        remove_entry(model, entry);
        return HEARSAY_ERROR_SYSTEM;
    }
    model->tensors[model->count++] = t;
    model->parameter_entries += t.kind == HEARSAY_PARAMETER ? t.count : 0;
    model->gradient_entries += hs_tensor_is_trained(&t) ? t.count : 0;
    model->missing_gradients += lacks_gradient(&t);
    return HEARSAY_OK;
}

hearsay_status hs_model_add(hs_model *model, const hearsay_tensor *t)
{
    HS_TRY(check_name(model, t->name));
    HS_TRY(hs_tensor_check(t));
    if (t->tied_to)
        return add_tie(model, t);
    HS_TRY(check_memory(model, t));
    return append_tensor(model, *t);
}

/* The last tensor fills the gap if it is state too, which spares a pass over all the others. */
void hs_model_remove(hs_model *model, hs_model_entry *entry)
{
    size_t gap = entry->tensor, last = --model->count;
    hs_extents_remove(&model->extents, &model->tensors[gap]);
    size_t next = model->tensors[last].kind == HEARSAY_STATE ? hs_max(last, gap + 1) : gap + 1;
    for (size_t i = 0; next == gap + 1 && i < model->tie_count; i++)
        if (model->ties[i].tensor > gap)
            entry_named(model, model->ties[i].name)->tensor = --model->ties[i].tensor;
    for (; next <= last; gap = next++) {
        model->tensors[gap] = model->tensors[next];
        entry_named(model, model->tensors[gap].name)->tensor = gap;
    }
    remove_entry(model, entry);
}

void hs_model_warn_of_frozen(const hs_model *model, const hs_logger *logger)
{
    size_t frozen = model->parameter_entries - model->gradient_entries;
    if (frozen == 0 || model->gradient_entries == 0)
        return;
    const hearsay_tensor *t = model->tensors;
    while (t->kind != HEARSAY_PARAMETER || t->count == 0 || hs_tensor_is_trained(t))
        t++;
    hs_log(logger, HS_WARNING,
           "%zu of the %zu parameter values have no gradient, beginning with tensor '%s'. They are "
           "sent and mixed like the others, so give frozen tensors the kind HEARSAY_CONSTANT",
           frozen, model->parameter_entries, t->name);
}

void hs_model_describe(const hs_model *model, hs_text *out)
{
    size_t described = 0;
    for (const hearsay_tensor *t = model->tensors; t < model->tensors + model->count; t++) {
        if (t->kind == HEARSAY_STATE)
            continue;
        hs_append(out, "tensor %zu '%s' (", described++, t->name);
        hs_tensor_describe(t, out);
        hs_append(out, ")\n");
    }
    for (size_t i = 0; i < model->tie_count; i++)
        hs_append(out, "'%s' tied to '%s'\n", model->ties[i].name,
                  model->tensors[model->ties[i].tensor].name);
    hs_append(out, "no more than %zu tensors\n", described + model->tie_count);
}

/* ---- Flat buffers ---- */

/* The buffer that holds the tensor's values or its gradient, or NULL. */
static hs_flat_buffer *buffer_of(hs_model *model, const hearsay_tensor *t, bool is_gradient)
{
    if (t->count == 0)
        return NULL;
    if (is_gradient)
        return hs_tensor_is_trained(t) ? &model->gradients : NULL;
    return t->kind == HEARSAY_PARAMETER   ? &model->parameters
           : t->kind == HEARSAY_STATISTIC ? &model->statistics
                                          : NULL;
}

static hs_flat_tensor flat_tensor_of(const hearsay_tensor *t, bool is_gradient)
{
    hs_array_id id = is_gradient ? HS_GRAD : t->master ? HS_MASTER : HS_DATA;
    hs_array copy = id == HS_MASTER ? hs_tensor_array(t, HS_DATA) : (hs_array){.count = t->count};
    return (hs_flat_tensor){hs_tensor_array(t, id), copy, t->name, t->shape[0],
                            t->flags & HEARSAY_MOVABLE};
}

/* A gradient that does not exist yet is expected beside its data. */
static bool needs_gpu(const hs_arena *arena, const hearsay_tensor *t, bool is_gradient)
{
    if (is_gradient)
        return hs_arena_device_of(arena, t->grad ? t->grad : t->data) != arena->cpu;
    return hs_arena_device_of(arena, t->data) != arena->cpu ||
           hs_arena_device_of(arena, t->master) != arena->cpu;
}

static hearsay_status lay_out(hs_flat_buffer *v, hs_model *model, hs_need need, const char *what)
{
    bool is_gradient = v == &model->gradients;
    hs_device *device = model->arena.cpu;
    hs_flat_tensor *inputs;
    HS_TRY(HS_ALLOCATE(inputs, model->count, "the table of tensors"));
    size_t n = 0;
    for (int slices = 0; slices < 2; slices++) {
        for (const hearsay_tensor *t = model->tensors; t < model->tensors + model->count; t++) {
            if (buffer_of(model, t, is_gradient) != v || hs_tensor_is_slice(t) != slices)
                continue;
            if (needs_gpu(&model->arena, t, is_gradient))
                device = model->arena.gpu;
            hs_model_entry *entry = entry_named(model, t->name);
            *(is_gradient ? &entry->gradient : &entry->place) = n;
            inputs[n++] = flat_tensor_of(t, is_gradient);
        }
    }
    bool whole = need == HS_WHOLE || (need == HS_WHOLE_ON_GPU && device->copy_engine);
    hearsay_status status = hs_flat_buffer_open(v, &model->arena, device, inputs, n, whole, what);
    v->is_gradient = is_gradient;
    free(inputs);
    return status;
}

hearsay_status hs_model_lay_out(hs_model *model, int threads, hs_model_needs needs)
{
    /* Below this many entries, waking threads costs as much as they save. */
    enum { LARGE = 1 << 21 };
    size_t count = 0;
    for (size_t i = 0; i < model->count; i++)
        count += buffer_of(model, &model->tensors[i], false) ? model->tensors[i].count : 0;
    HS_TRY(hs_cpu_open(&model->arena.cpu, count >= LARGE && !*model->on_gpu ? threads : 1, LARGE));
    hs_extents_forget_movable(&model->extents);
    if (*model->on_gpu)
        HS_TRY(hs_gpu_open(&model->arena.gpu, model->gpu));
    HS_TRY(lay_out(&model->parameters, model, needs.parameters, "the flattened parameters"));
    HS_TRY(lay_out(&model->statistics, model, HS_WHOLE, "the flattened statistics"));
    if (needs.gradients != HS_UNUSED)
        HS_TRY(lay_out(&model->gradients, model, needs.gradients, "the flattened gradients"));
    return HEARSAY_OK;
}

/* ---- Moving ---- */

/* The same as buffer_of, but NULL for a buffer that has not been laid out. */
static const hs_flat_buffer *open_buffer_of(hs_model *model, const hearsay_tensor *t,
                                            bool is_gradient)
{
    const hs_flat_buffer *v = buffer_of(model, t, is_gradient);
    return v && v->count > 0 ? v : NULL;
}

/* A buffer keeps its device, and the CPU's kernels cannot reach the GPU. */
static hearsay_status check_reach(hs_model *model, const hearsay_tensor *t, hs_array_id id)
{
    const hs_flat_buffer *v = open_buffer_of(model, t, id == HS_GRAD);
    const void *data = hs_tensor_array(t, id).data;
    if (!v || v->device != model->arena.cpu || !data || hs_gpu_of(data) < 0)
        return HEARSAY_OK;
    return hs_fail(
        HEARSAY_ERROR_USAGE,
        "tensor '%s' cannot move its %s to a GPU, since all such tensors were on the host "
        "at hearsay_start: move the model before that call",
        t->name, hs_array_names[id]);
}

hearsay_status hs_model_move(hs_model *model, hs_model_entry *entry, const hearsay_tensor *to)
{
    hearsay_tensor *t = &model->tensors[entry->tensor], moved = *t;
    HS_TRY(hs_tensor_move(&moved, to));
    hs_extents_forget_movable(&model->extents);
    for (hs_array_id id = 0; id < HS_ARRAYS; id++)
        HS_TRY(check_reach(model, &moved, id));
    HS_TRY(check_memory(model, &moved));
    for (int is_gradient = 0; is_gradient < 2; is_gradient++) {
        const hs_flat_buffer *v = open_buffer_of(model, &moved, is_gradient);
        hs_flat_tensor flat = flat_tensor_of(&moved, is_gradient);
        if (v)
            HS_TRY(hs_flat_buffer_move(v, is_gradient ? entry->gradient : entry->place, &flat));
    }
    model->missing_gradients -= lacks_gradient(t);
    *t = kept_in(entry, moved);
    model->missing_gradients += lacks_gradient(t);
    return HEARSAY_OK;
}

hearsay_status hs_model_check_gradients(const hs_model *model, const char *call)
{
    for (size_t i = 0; model->missing_gradients > 0 && i < model->count; i++)
        if (lacks_gradient(&model->tensors[i]))
            return hs_tensor_refuse_null_gradient(&model->tensors[i], call);
    return HEARSAY_OK;
}

void hs_model_free(hs_model *model)
{
    hs_arena_close(&model->arena);
    tdestroy(model->names, free);
    hs_extents_free(&model->extents);
    free(model->ties);
    free(model->tensors);
    *model = (hs_model){0};
}
