#include "runtime/checkpoint/init_from.h"

#include "base/memory.h"
#include "cpu/cpu.h"
#include "runtime/checkpoint/float_values.h"
#include "runtime/checkpoint/model_file.h"
#include "runtime/checkpoint/name_matching.h"
#include "runtime/checkpoint/slices.h"

#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNK = 1 << 18 }; /* elements */

/* Where one of the program's tensors gets its values. */
typedef struct {
    const hs_tensor_entry *entry; /* or NULL */
    bool is_excepted;
} source;

typedef struct {
    hs_model *model;
    const hs_logger *logger;
    hs_model_file file;
    hs_name_match *matches; /* for the names of the model's tensors, and then of its ties */
    size_t match_count;
    hs_name_prefix prefix;
    source *sources; /* for each of the model's tensors */
    bool *is_used;   /* for each of the file's tensors */
    double *stored;  /* a chunk as the file has it */
    float *values;   /* and as float32 */
} loader;

/* The first few of many names, for a message. Starts zeroed. */
typedef struct {
    char text[3 * (HS_MAX_NAME + 4) + 32];
    int length;
    size_t count;
} name_list;

static void list_name(name_list *list, const char *name)
{
    enum { SHOWN = 3 };
    char *end = list->text + list->length;
    size_t room = sizeof list->text - (size_t)list->length;
    if (++list->count <= SHOWN)
        list->length += hs_format(end, room, "%s'%.255s'", list->count > 1 ? ", " : "", name);
    else
        hs_format(end, room, " and %zu more", list->count - SHOWN);
}

static bool is_float(hearsay_type type)
{
    return hs_is_trainable_type(type) || type == HEARSAY_FLOAT64;
}

/* ---- Finding each tensor's source ---- */

static size_t tensor_of(const loader *l, const hs_name_match *match)
{
    return hs_model_lookup(l->model, match->name)->tensor;
}

static hearsay_status match_names(loader *l)
{
    const hs_model *model = l->model;
    HS_TRY(HS_ALLOCATE(l->matches, model->count + model->tie_count, "the table of tensors"));
    for (size_t i = 0; i < model->count; i++)
        if (model->tensors[i].kind != HEARSAY_STATE)
            l->matches[l->match_count++].name = model->tensors[i].name;
    for (size_t i = 0; i < model->tie_count; i++)
        l->matches[l->match_count++].name = model->ties[i].name;
    return hs_name_matching_run(l->matches, l->match_count, &l->file.header, &l->prefix);
}

/* Each pattern must name some tensor, so that a misspelt one is noticed. */
static hearsay_status mark_exceptions(loader *l, const char *list)
{
    static const char separators[] = ", \t";
    while (*(list += strspn(list, separators))) {
        hs_path pattern = hs_path_of("%.*s", (int)strcspn(list, separators), list);
        list += strcspn(list, separators);
        bool has_match = false;
        for (const hs_name_match *m = l->matches; m < l->matches + l->match_count; m++)
            if (fnmatch(pattern.text, m->name, 0) == 0)
                has_match = l->sources[tensor_of(l, m)].is_excepted = true;
        if (!has_match)
            return hs_fail(HEARSAY_ERROR_CONFIG,
                           "checkpoint.init_except has '%s', which is no tensor of the model's",
                           pattern.text);
    }
    return HEARSAY_OK;
}

static bool has_same_shape(const hs_tensor_entry *a, const size_t shape[HEARSAY_MAX_DIMENSIONS])
{
    int dimensions = hs_shape_dimensions(shape);
    return hs_shape_dimensions(a->shape) == dimensions &&
           memcmp(a->shape, shape, (size_t)dimensions * sizeof *shape) == 0;
}

/* A tensor with no shape takes any tensor with as many elements. */
static hearsay_status check_fit(const hearsay_tensor *t, const hs_tensor_entry *entry)
{
    if (entry->unknown_dtype)
        return hs_fail(HEARSAY_ERROR_MISMATCH,
                       "its tensor '%s' has the type %.20s, which Hearsay cannot convert",
                       entry->name, entry->unknown_dtype);
    hs_tensor_entry ours = hs_slice_of(t).whole;
    bool is_shaped = ours.count > 0 && ours.shape[0] && !entry->is_scalar;
    bool has_shape =
        entry->count == ours.count && (!is_shaped || has_same_shape(entry, ours.shape));
    if (has_shape && (entry->type == t->type || (is_float(entry->type) && is_float(t->type))))
        return HEARSAY_OK;
    const size_t transposed[HEARSAY_MAX_DIMENSIONS] = {ours.shape[1], ours.shape[0]};
    const char *why = has_shape ? "only floating-point types are converted"
                      : hs_shape_dimensions(ours.shape) == 2 && has_same_shape(entry, transposed)
                          ? "one is the other's transpose"
                          : "the shapes differ";
    return hs_fail(HEARSAY_ERROR_MISMATCH,
                   "its tensor '%s' is %s, and this program's '%s' is %s: %s", entry->name,
                   hs_safetensors_dtype_and_shape(entry).text, t->name,
                   hs_safetensors_dtype_and_shape(&ours).text, why);
}

/* Both fit the same tensor. If a file has a tie's two names, it must have one value for them. */
static hearsay_status check_tie(const loader *l, const hs_tensor_entry *a, const hs_tensor_entry *b)
{
    enum { HALF = CHUNK / 2 };
    bool is_equal = a->type == b->type;
    for (size_t done = 0; is_equal && done < a->count; done += HALF) {
        hs_range range = {done, hs_min(HALF, a->count - done)};
        HS_TRY(hs_model_file_read(&l->file, a, range, l->stored));
        HS_TRY(hs_model_file_read(&l->file, b, range, l->stored + HALF));
        is_equal = memcmp((char *)l->stored, (char *)(l->stored + HALF),
                          range.count * hs_element_bytes(a->type)) == 0;
    }
    if (is_equal)
        return HEARSAY_OK;
    return hs_fail(HEARSAY_ERROR_MISMATCH,
                   "its tensors '%s' and '%s' differ, and this program ties them", a->name,
                   b->name);
}

static hearsay_status choose_sources(loader *l)
{
    for (const hs_name_match *m = l->matches; m < l->matches + l->match_count; m++) {
        size_t i = tensor_of(l, m);
        source *s = &l->sources[i];
        if (!m->found || s->is_excepted)
            continue;
        HS_TRY(check_fit(&l->model->tensors[i], m->found));
        if (s->entry)
            HS_TRY(check_tie(l, s->entry, m->found));
        else
            s->entry = m->found;
        l->is_used[m->found - l->file.header.tensors] = true;
    }
    return HEARSAY_OK;
}

/* ---- What one side has and the other lacks ---- */

static name_list unused_tensors(const loader *l)
{
    name_list unused = {0};
    for (size_t i = 0; i < l->file.header.tensor_count; i++)
        if (!l->is_used[i])
            list_name(&unused, l->file.header.tensors[i].name);
    return unused;
}

/* Adapters are new by their nature. They are known by their names, or because the file has given
 * the model a frozen base and no parameter at all. */
static bool may_be_missing(const hearsay_tensor *t, bool has_only_frozen_base)
{
    bool is_adapter = has_only_frozen_base || strcasestr(t->name, "lora_");
    return t->kind == HEARSAY_BUFFER || (t->kind == HEARSAY_PARAMETER && is_adapter);
}

/* Lists in `kept` the tensors that are to keep the program's values. */
static hearsay_status check_missing(const loader *l, name_list *kept, size_t *loaded)
{
    const hs_model *model = l->model;
    bool has_kind[HEARSAY_BUFFER + 1] = {0};
    for (size_t i = 0; i < model->count; i++) {
        has_kind[model->tensors[i].kind] |= l->sources[i].entry != NULL;
        *loaded += l->sources[i].entry != NULL;
    }
    bool has_only_frozen_base = has_kind[HEARSAY_CONSTANT] && !has_kind[HEARSAY_PARAMETER];
    name_list missing = {0}, unused = unused_tensors(l);
    for (size_t i = 0; i < model->count; i++) {
        const hearsay_tensor *t = &model->tensors[i];
        if (l->sources[i].entry || t->kind == HEARSAY_STATE || hs_tensor_whole_count(t) == 0)
            continue;
        bool is_allowed = l->sources[i].is_excepted || may_be_missing(t, has_only_frozen_base);
        list_name(is_allowed ? kept : &missing, t->name);
    }
    if (missing.count == 0 && *loaded > 0)
        return HEARSAY_OK;
    if (missing.count == 0)
        return hs_fail(HEARSAY_ERROR_MISMATCH, "it gives this program no tensor");
    return hs_fail(HEARSAY_ERROR_MISMATCH,
                   "it lacks %s%s%s. If a tensor is to keep the program's values, name it in "
                   "checkpoint.init_except",
                   missing.text, unused.count ? ". This program has no use for its " : "",
                   unused.text);
}

/* ---- Loading ---- */

static void widen_chunk(const loader *l, size_t count, hearsay_type type)
{
    if (type != HEARSAY_FLOAT64)
        hs_cpu_widen(l->values, l->stored, count, type);
    for (size_t i = 0; type == HEARSAY_FLOAT64 && i < count; i++)
        l->values[i] = (float)l->stored[i];
}

/* A constant may hold an Inf, but must not gain one by rounding. A buffer may, as a mask does. */
static hearsay_status check_values(const loader *l, const hearsay_tensor *t,
                                   const hs_tensor_entry *entry, hs_range range)
{
    /* The least magnitudes that round to Inf. */
    float limit = t->type == HEARSAY_FLOAT16    ? 65520
                  : t->type == HEARSAY_BFLOAT16 ? 0x1.ffp127F
                                                : INFINITY;
    for (size_t i = 0; t->kind != HEARSAY_BUFFER && i < range.count; i++) {
        double value = entry->type == HEARSAY_FLOAT64 ? l->stored[i] : (double)l->values[i];
        if (!(fabsf(l->values[i]) < limit) && (isfinite(value) || t->kind != HEARSAY_CONSTANT))
            return hs_fail(HEARSAY_ERROR_MISMATCH, "its tensor '%s' has %g at index %zu, which %s",
                           entry->name, value, range.first + i,
                           isfinite(value) ? "is too large for this program's type"
                                           : "cannot be trained");
    }
    return HEARSAY_OK;
}

/* Copies `count` elements that are consecutive in both tensors, from the entry's element `from` to
 * the program's element `to`. */
static hearsay_status load_run(const loader *l, const hearsay_tensor *t,
                               const hs_tensor_entry *entry, size_t from, size_t to, size_t count)
{
    hs_arena *arena = &l->model->arena;
    hs_array data = hs_tensor_array(t, HS_DATA);
    bool is_verbatim =
        entry->type == t->type && (t->kind == HEARSAY_CONSTANT || t->kind == HEARSAY_BUFFER);
    for (size_t done = 0; done < count; done += CHUNK) {
        size_t length = hs_min(CHUNK, count - done);
        hs_range theirs = {from + done, length}, ours = {to + done, length};
        HS_TRY(hs_model_file_read(&l->file, entry, theirs, l->stored));
        if (is_verbatim) {
            HS_TRY(hs_array_write(arena, &data, ours, l->stored));
            continue;
        }
        widen_chunk(l, length, entry->type);
        HS_TRY(check_values(l, t, entry, theirs));
        HS_TRY(hs_float_values_write(arena, t, ours, l->values));
    }
    return HEARSAY_OK;
}

/* If the file is a checkpoint's shard, it may have a master copy, which is more exact. */
static hearsay_status load_tensor(const loader *l, const hearsay_tensor *t,
                                  const hs_tensor_entry *entry)
{
    const hs_tensor_entry *master = hs_safetensors_find_tensor(
        &l->file.header, hs_path_of(HS_MASTER_PREFIX "%s", entry->name).text);
    if (master && check_fit(t, master) == HEARSAY_OK)
        entry = master;
    hs_slice slice = hs_slice_of(t);
    for (size_t at = 0, run = hs_slice_run_length(&slice); at < t->count; at += run)
        HS_TRY(load_run(l, t, entry, hs_slice_index_in_whole(&slice, at), at, run));
    return HEARSAY_OK;
}

static void report(const loader *l, const char *path, size_t loaded, const name_list *kept)
{
    const hs_name_prefix *p = &l->prefix;
    name_list unused = unused_tensors(l);
    hs_log(l->logger, HS_INFO, "starting from %zu tensors of %s", loaded, path);
    if (*p->text)
        hs_log(l->logger, HS_INFO, "the %s names have the prefix '%s', and the %s have not",
               p->is_in_file ? "file's" : "program's", p->text,
               p->is_in_file ? "program's" : "file's");
    if (unused.count > 0)
        hs_log(l->logger, kept->count > 0 ? HS_WARNING : HS_INFO,
               "these tensors of the file are not used: %s", unused.text);
    if (kept->count > 0)
        hs_log(l->logger, HS_WARNING,
               "these tensors are not taken from the file, and keep the program's values: %s",
               kept->text);
}

static hearsay_status load(loader *l, const char *path, const char *except)
{
    hs_model *model = l->model;
    HS_TRY(hs_model_file_open(&l->file, path));
    HS_TRY(HS_ALLOCATE(l->sources, model->count, "the table of tensors"));
    HS_TRY(HS_ALLOCATE(l->is_used, l->file.header.tensor_count, "the table of tensors"));
    HS_TRY(HS_ALLOCATE(l->stored, CHUNK, "reading a model"));
    HS_TRY(HS_ALLOCATE(l->values, CHUNK, "reading a model"));
    HS_TRY(match_names(l));
    HS_TRY(mark_exceptions(l, except ? except : ""));
    HS_TRY(choose_sources(l));
    name_list kept = {0};
    size_t loaded = 0;
    HS_TRY(check_missing(l, &kept, &loaded));
    HS_TRY(hs_arena_await_program(&model->arena));
    bool is_first = l->logger->rank == 0;
    for (size_t i = 0; i < model->count; i++)
        if (l->sources[i].entry && (is_first || hs_tensor_is_slice(&model->tensors[i])))
            HS_TRY(load_tensor(l, &model->tensors[i], l->sources[i].entry));
    if (is_first)
        report(l, path, loaded, &kept);
    return HEARSAY_OK;
}

hearsay_status hs_init_from(hs_model *model, const char *path, const char *except,
                            const hs_logger *logger)
{
    loader l = {model, logger};
    hearsay_status status = load(&l, path, except);
    hs_model_file_close(&l.file);
    free(l.matches);
    free(l.sources);
    free(l.is_used);
    free(l.stored);
    free(l.values);
    return status < 0 ? hs_fail(status, "cannot start from checkpoint.init_from (%s): %s", path,
                                hearsay_last_error())
                      : status;
}
