#include "tests/support/sliced_model.h"

#include "base/floats.h"
#include "base/memory.h"
#include "runtime/model/flat_buffer.h"

#include <hearsay/replicas.h>
#include <math.h>
#include <stdlib.h>

enum { ROWS, COMMON, COLUMNS, RANGE, ONE, HALF, FROZEN, TABLE, CODEBOOK, COUNTER, VARIANCE };

const hearsay_tensor sliced_wholes[SLICED_TENSORS + 1] = {
    [ROWS] = {"rows", .count = 3000, .shape = {50, 60}},
    [COMMON] = {"common", .count = 200, .shape = {200}},
    [COLUMNS] = {"columns", .count = 84, .shape = {3, 7, 4}},
    [RANGE] = {"range", .count = 35, .shape = {5, 7}},
    [ONE] = {"one", .count = 1, .shape = {1}},
    [HALF] = {"half", .count = 33, HEARSAY_BFLOAT16, .shape = {11, 3}},
    [FROZEN] = {"frozen", .count = 21, .kind = HEARSAY_CONSTANT, .shape = {7, 3}},
    [TABLE] = {"table", .count = 6, .kind = HEARSAY_CONSTANT, .shape = {6}},
    [CODEBOOK] = {"codebook", .count = 10, .kind = HEARSAY_BUFFER, .shape = {5, 2}},
    [COUNTER] = {"counter", .count = 2, .kind = HEARSAY_BUFFER, .shape = {2}},
    [VARIANCE] = {"variance", .count = 8, .kind = HEARSAY_STATISTIC, .shape = {8}}};

static float *value_of(const hearsay_tensor *t)
{
    return t->master ? t->master : t->data;
}

static void set_value(const hearsay_tensor *t, size_t j, float value)
{
    value_of(t)[j] = value;
    if (t->master)
        ((uint16_t *)t->data)[j] = hs_narrow(value, t->type);
}

/* ---- Cutting ---- */

static bool is_cut(cutting cut, int tensor)
{
    if (cut == UNCUT || tensor == TABLE || tensor >= COUNTER)
        return false;
    return tensor != COMMON || cut == LOPSIDED;
}

/* This rank's part of `length`, cut as torch.chunk cuts. */
static hs_range chunk_of(const sliced *s, size_t length)
{
    int size = hearsay_replica(s->h, NULL), place = hearsay_rank(s->h) % size;
    int pieces = s->plan.cut == HYBRID ? size / 2 : s->plan.cut == LOPSIDED ? size - 1 : size;
    int piece = s->plan.cut == LOPSIDED ? place - 1 : place % pieces;
    if (piece < 0)
        return (hs_range){0};
    size_t chunk = hs_divide_up(length, (size_t)pieces);
    size_t first = hs_min(chunk * (size_t)piece, length);
    return (hs_range){first, hs_min(chunk, length - first)};
}

/* Makes `t` this rank's slice, and returns the index of each of its entries in the whole. */
static size_t *cut_tensor(const sliced *s, int tensor, hearsay_tensor *t, hearsay_whole *whole)
{
    int axis = tensor == COLUMNS;
    size_t length = tensor == RANGE ? t->count : t->shape[axis], outer = axis ? t->shape[0] : 1;
    size_t inner = t->count / length / outer;
    hs_range part = is_cut(s->plan.cut, tensor) ? chunk_of(s, length) : (hs_range){0, length};
    memcpy(whole->shape, t->shape, sizeof t->shape);
    whole->offset[axis] = part.first;
    t->count = outer * part.count * inner;
    if (is_cut(s->plan.cut, tensor))
        t->shape[axis] = tensor == RANGE ? 0 : part.count;
    if (!t->shape[0])
        memset(t->shape, 0, sizeof t->shape);
    size_t *places = calloc(t->count + 1, sizeof *places), row = part.count * inner;
    for (size_t j = 0; j < t->count; j++)
        places[j] = (j / row * length + part.first) * inner + j % row;
    return places;
}

/* Reserves `bytes` in the mirror. Returns the host address, and sets the address for Hearsay. */
static void *place(sliced *s, size_t *at, size_t bytes, void **given)
{
    void *host = s->mirror.host + *at;
    *given = mirror_place(&s->mirror, *at, bytes, s->plan.mode != ON_HOST);
    *at += hs_round_up(bytes, sizeof(float));
    return host;
}

sliced *open_sliced(hearsay_session *h, sliced_options plan)
{
    sliced *s = calloc(1, sizeof *s);
    *s = (sliced){h, plan, mirror_open(h, 4 * sizeof(whole_model), plan.mode),
                  .replica = hearsay_rank(h) / hearsay_replica(h, NULL)};
    size_t values = 0, gradients = s->mirror.bytes / 2, before = 0;
    for (int i = 0; i < SLICED_TENSORS; before += sliced_wholes[i++].count) {
        hearsay_whole whole = {0};
        hearsay_tensor *t = &s->tensors[i];
        *t = sliced_wholes[i];
        s->places[i] = cut_tensor(s, i, t, &whole);
        hearsay_tensor given = *t;
        size_t bytes = t->count * hs_width(t->type);
        t->data = place(s, &values, bytes, &given.data);
        if (t->type != HEARSAY_FLOAT32)
            t->master = place(s, &values, 2 * bytes, (void **)&given.master);
        if (t->kind == HEARSAY_PARAMETER)
            t->grad = place(s, &gradients, bytes, &given.grad);
        for (size_t j = 0; j < t->count; j++)
            set_value(t, j, hs_random_signed((uint64_t)s->replica, s->places[i][j] += before));
        given.slice_of = is_cut(plan.cut, i) ? &whole : NULL;
        if (plan.edit && given.slice_of)
            plan.edit(&given, &whole, hearsay_rank(h));
        ok(hearsay_add_tensor(h, &given));
    }
    REQUIRE(before == SLICED_ENTRIES);
    ok(hearsay_add_tensor(h, &(hearsay_tensor){"velocity", s->velocity, NULL, SLICED_ENTRIES,
                                               .kind = HEARSAY_STATE}));
    return s;
}

sliced *start_sliced(hearsay_session *h, sliced_options plan)
{
    sliced *s = open_sliced(h, plan);
    MIRRORED(&s->mirror, hearsay_start(h));
    return s;
}

/* ---- Training ---- */

static float gradient_at(const sliced *s, int tensor, size_t j)
{
    int source = s->plan.is_unsync ? hearsay_rank(s->h) : s->replica;
    uint64_t seed = (uint64_t)(hearsay_steps_done(s->h) + 1) * 100 + (uint64_t)source;
    return value_of(&s->tensors[tensor])[j] - hs_random_signed(seed, s->places[tensor][j]);
}

void run_sliced_backward(sliced *s)
{
    for (int i = SLICED_TENSORS - 1; i >= 0; i--) {
        const hearsay_tensor *t = &s->tensors[i];
        for (size_t j = 0; t->grad && j < t->count; j++) {
            if (t->master)
                ((uint16_t *)t->grad)[j] = hs_narrow(gradient_at(s, i, j), t->type);
            else
                ((float *)t->grad)[j] = gradient_at(s, i, j);
        }
        if (s->mirror.gpu && t->grad)
            REQUIRE(cudaMemcpyAsync(s->mirror.gpu + ((char *)t->grad - s->mirror.host), t->grad,
                                    t->count * hs_width(t->type), cudaMemcpyDefault,
                                    s->mirror.stream) == cudaSuccess);
        if (s->plan.marks && t->grad)
            ok(hearsay_gradient_ready(s->h, t->name));
    }
}

/* SGD with momentum. Statistics and buffers follow their own gradients. */
static void update(sliced *s, int tensor)
{
    const hearsay_tensor *t = &s->tensors[tensor];
    for (size_t j = 0; j < t->count && t->kind != HEARSAY_CONSTANT; j++) {
        float *velocity = &s->velocity[s->places[tensor][j]];
        *velocity = 0.5F * *velocity + (!t->grad    ? gradient_at(s, tensor, j)
                                        : t->master ? hs_widen(((uint16_t *)t->grad)[j], t->type)
                                                    : ((float *)t->grad)[j]);
        set_value(t, j, value_of(t)[j] - 0.05F * *velocity);
    }
}

hearsay_status step_sliced(sliced *s)
{
    run_sliced_backward(s);
    HS_TRY(hearsay_after_backward(s->h));
    mirror_download(&s->mirror);
    for (int i = 0; i < SLICED_TENSORS; i++)
        update(s, i);
    mirror_upload(&s->mirror);
    hearsay_status status = hearsay_after_update(s->h, 0.05);
    mirror_download(&s->mirror);
    return status;
}

void run_sliced(sliced *s, int64_t steps)
{
    while (hearsay_steps_done(s->h) < steps)
        ok(step_sliced(s));
}

whole_model held_by(const sliced *s)
{
    whole_model model;
    for (size_t j = 0; j < SLICED_ENTRIES; j++)
        model.entries[j] = NAN;
    for (int i = 0; i < SLICED_TENSORS; i++) {
        for (size_t j = 0; j < s->tensors[i].count; j++) {
            model.entries[s->places[i][j]] = value_of(&s->tensors[i])[j];
            REQUIRE(isfinite(model.entries[s->places[i][j]]));
        }
    }
    return model;
}

double distance_between(const whole_model *a, const whole_model *b)
{
    double most = 0;
    for (size_t j = 0; j < SLICED_ENTRIES; j++)
        most = fmax(most, fabsf(a->entries[j] - b->entries[j])); /* fmax ignores a NaN */
    return most;
}

void close_sliced(sliced *s)
{
    close_session(s->h);
    mirror_close(&s->mirror);
    for (int i = 0; i < SLICED_TENSORS; i++)
        free(s->places[i]);
    free(s);
}
