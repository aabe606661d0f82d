#include "tests/support/layered_model.h"

#include "base/floats.h"
#include "base/memory.h"

#include <hearsay/replicas.h>
#include <math.h>
#include <stdlib.h>

enum { FROZEN = 1, HALF = 3, HOST_RESIDENT = 5, STATISTIC = 6 };

static float *value_of(const hearsay_tensor *t)
{
    return t->master ? t->master : t->data;
}

/* Reserves `bytes` in the mirror. Returns the host address, and sets the address for Hearsay. */
static void *place(layers *l, size_t *at, size_t bytes, bool on_gpu, void **given)
{
    *given = mirror_place(&l->mirror, *at, bytes, on_gpu);
    *at += hs_round_up(bytes, sizeof(float));
    return l->mirror.host + *at - hs_round_up(bytes, sizeof(float));
}

/* Unless the model is mixed, the values are contiguous, and so are the gradients. */
static void add_layers(layers *l)
{
    const hearsay_tensor kinds[LAYERS] = {
        {"first", .count = 2000, .shape = {40, 50}},
        [FROZEN] = {"frozen", .count = 77},
        {"large", .count = l->plan.count},
        [HALF] = {"half", .count = 301, l->plan.mixed ? HEARSAY_BFLOAT16 : HEARSAY_FLOAT32},
        {"empty"},
        [HOST_RESIDENT] = {"bias", .count = 3},
        [STATISTIC] = {"variance", .count = 5, .kind = HEARSAY_STATISTIC}};
    size_t values = 0, gradients = l->mirror.bytes / 2;
    for (int i = 0; i < LAYERS; i++) {
        hearsay_tensor *t = &l->tensors[i], given = *t = kinds[i];
        size_t bytes = t->count * hs_width(t->type);
        bool on_gpu = l->plan.mode != ON_HOST && !(l->plan.mixed && i == HOST_RESIDENT);
        t->data = place(l, &values, bytes, on_gpu, &given.data);
        if (t->type != HEARSAY_FLOAT32)
            t->master = place(l, &values, 2 * bytes, on_gpu, (void **)&given.master);
        if (i != FROZEN && i != STATISTIC)
            t->grad = place(l, &gradients, bytes, on_gpu, &given.grad);
        for (size_t j = 0; j < t->count; j++)
            value_of(t)[j] = hs_random_signed(10 * (uint64_t)hearsay_rank(l->h) + (uint64_t)i, j);
        ok(hearsay_add_tensor(l->h, &given));
    }
}

layers start_layers(hearsay_session *h, layers_options plan)
{
    layers l = {h, plan, mirror_open(h, 2 * sizeof(float) * (plan.count + 3000), plan.mode)};
    add_layers(&l);
    for (size_t i = 0, first, count; i < STATISTIC; i++) {
        ok(hearsay_slice(h, l.tensors[i].name, &first, &count));
        l.moment_count += i == FROZEN ? 0 : 2 * count;
    }
    l.moments = calloc(l.moment_count + 1, sizeof(float));
    ok(hearsay_add_tensor(
        h, &(hearsay_tensor){"moments", l.moments, NULL, l.moment_count, .kind = HEARSAY_STATE}));
    MIRRORED(&l.mirror, hearsay_start(h));
    return l;
}

/* The gradient of entry j, averaged over this rank's samples. */
static float gradient_at(const layers *l, int layer, size_t j)
{
    int samples = LAYERS_BATCH / hearsay_size(l->h), first = samples * hearsay_rank(l->h);
    uint64_t seed = (uint64_t)((hearsay_steps_done(l->h) * LAYERS + layer) * LAYERS_BATCH + first);
    float sum = 0;
    for (int i = 0; i < samples; i++)
        sum += hs_random_signed(seed + (uint64_t)i, j);
    return value_of(&l->tensors[layer])[j] - sum / (float)samples;
}

/* Copies on the program's stream, as a kernel of the backward pass would write. */
static void compute_gradient(layers *l, int layer)
{
    const hearsay_tensor *t = &l->tensors[layer];
    for (size_t j = 0; t->grad && j < t->count; j++) {
        if (t->master)
            ((uint16_t *)t->grad)[j] = hs_narrow(gradient_at(l, layer, j), t->type);
        else
            ((float *)t->grad)[j] = gradient_at(l, layer, j);
    }
    if (l->mirror.gpu && t->grad)
        REQUIRE(cudaMemcpyAsync(l->mirror.gpu + ((char *)t->grad - l->mirror.host), t->grad,
                                t->count * hs_width(t->type), cudaMemcpyDefault,
                                l->mirror.stream) == cudaSuccess);
}

void run_backward(layers *l)
{
    uint64_t draw = hs_random((uint64_t)hearsay_rank(l->h), (uint64_t)hearsay_steps_done(l->h));
    bool is_random = l->plan.marks == MARK_SOME;
    for (int i = LAYERS - 1; i >= 0; i--) {
        int layer = is_random ? (int)((draw + (uint64_t)i * 3) % LAYERS) : i;
        compute_gradient(l, layer);
        bool marks = is_random ? draw >> 32 & 3 && draw >> 2 * i & 3 : l->plan.marks == MARK_ALL;
        if (marks)
            ok(hearsay_gradient_ready(l->h, l->tensors[layer].name));
    }
}

static void update(layers *l, const hearsay_tensor *t, float **moment)
{
    size_t first, count;
    ok(hearsay_slice(l->h, t->name, &first, &count));
    for (size_t j = first; j < first + count; j++, *moment += 2) {
        float g = t->master ? hs_widen(((uint16_t *)t->grad)[j], t->type) : ((float *)t->grad)[j];
        float *m = *moment;
        m[0] = 0.5F * m[0] + 0.5F * g;
        m[1] = 0.9F * m[1] + 0.1F * g * g;
        value_of(t)[j] -= 0.05F * m[0] / (sqrtf(m[1]) + 0.5F);
        if (t->master)
            ((uint16_t *)t->data)[j] = hs_narrow(t->master[j], t->type);
    }
}

hearsay_status run_update(layers *l)
{
    HS_TRY(hearsay_after_backward(l->h));
    mirror_download(&l->mirror);
    float *moment = l->moments, *statistics = l->tensors[STATISTIC].data;
    for (const hearsay_tensor *t = l->tensors; t < l->tensors + LAYERS; t++)
        if (t->grad)
            update(l, t, &moment);
    REQUIRE(moment == l->moments + l->moment_count);
    for (size_t j = 0; j < l->tensors[STATISTIC].count; j++)
        statistics[j] -= 0.1F * gradient_at(l, STATISTIC, j);
    mirror_upload(&l->mirror);
    hearsay_status status = hearsay_after_update(l->h, 0.05);
    mirror_download(&l->mirror);
    return status;
}

void run_layers(layers *l, int64_t steps)
{
    while (hearsay_steps_done(l->h) < steps) {
        run_backward(l);
        ok(run_update(l));
    }
}

float *values_of(const layers *l, size_t *count)
{
    float *all = malloc(l->mirror.bytes);
    REQUIRE(all);
    *count = 0;
    for (const hearsay_tensor *t = l->tensors; t < l->tensors + LAYERS; *count += t++->count)
        memcpy(all + *count, value_of(t), t->count * sizeof(float));
    return all;
}

uint64_t hash_layers(const layers *l)
{
    return hash_bytes(0, l->mirror.host, l->mirror.bytes / 2);
}

void close_layers(layers *l)
{
    close_session(l->h);
    mirror_close(&l->mirror);
    free(l->moments);
}

uint64_t train_layers(hearsay_session *h, layers_options plan, int64_t steps)
{
    layers l = start_layers(h, plan);
    run_layers(&l, steps);
    MIRRORED(&l.mirror, hearsay_finish(h));
    uint64_t hash = hash_layers(&l);
    close_layers(&l);
    return hash;
}
