#include "tests/gpu/mixed_model.h"

#include "base/floats.h"
#include "base/memory.h"
#include "tests/support/rank.h"

static float get(const void *array, hearsay_type type, size_t i)
{
    uint32_t bits = 0;
    memcpy(&bits, (const char *)array + i * hs_width(type), hs_width(type));
    return type == HEARSAY_FLOAT32 ? hs_from_bits(bits) : hs_widen((uint16_t)bits, type);
}

static void set(void *array, hearsay_type type, size_t i, float value)
{
    uint32_t bits = type == HEARSAY_FLOAT32 ? hs_bits(value) : hs_narrow(value, type);
    memcpy((char *)array + i * hs_width(type), &bits, hs_width(type));
}

static float value_of(const hearsay_tensor *t, size_t i)
{
    return t->master ? get(t->master, HEARSAY_FLOAT32, i) : get(t->data, t->type, i);
}

/* The 16-bit copy of a master is truncated, whereas Hearsay rounds, so it shows who wrote it last.
 */
static void set_value(const hearsay_tensor *t, size_t i, float value)
{
    if (t->master)
        set(t->master, HEARSAY_FLOAT32, i, value);
    set(t->data, t->type, i, t->master ? hs_from_bits(hs_bits(value) & 0xffff0000U) : value);
}

typedef struct {
    const char *name;
    size_t count;
    hearsay_type type;
    bool has_grad, has_master, is_statistic;
} kind;

/* All data comes first, then the gradients, then the master copies. */
static void place(mixed_model *s, mixed_options plan, const kind *kinds, hearsay_tensor *given)
{
    size_t offset = 0;
    for (int array = 0; array < 3; array++) {
        for (int i = 0; i < s->tensor_count; i++) {
            kind k = kinds[i];
            if ((array == 1 && !k.has_grad) || (array == 2 && !k.has_master))
                continue;
            size_t bytes = k.count * (array == 2 ? sizeof(float) : hs_width(k.type));
            if (plan.varied)
                offset = array == 2 ? hs_round_up(offset, 4) : offset + (size_t)i % 3;
            bool on_gpu = plan.mode != ON_HOST && !(plan.on_host >> (3 * i + array) & 1);
            void *places[] = {s->mirror.host + offset,
                              mirror_place(&s->mirror, offset, bytes, on_gpu)};
            hearsay_tensor *both[] = {&s->tensors[i], &given[i]};
            for (int j = 0; j < 2; j++) {
                both[j]->data = array == 0 ? places[j] : both[j]->data;
                both[j]->grad = array == 1 ? places[j] : both[j]->grad;
                both[j]->master = array == 2 ? places[j] : both[j]->master;
            }
            offset += bytes;
        }
    }
}

mixed_model add_mixed_model(hearsay_session *h, mixed_options plan)
{
    const kind kinds[MIXED_TENSORS] = {
        {"first", plan.count, HEARSAY_FLOAT32, .has_grad = true},
        {"second", plan.count, plan.varied ? HEARSAY_BFLOAT16 : HEARSAY_FLOAT32, .has_grad = true,
         .has_master = plan.varied},
        {"frozen", 37, HEARSAY_FLOAT32},
        {"empty", 0, HEARSAY_FLOAT16},
        {"half", 301, HEARSAY_FLOAT16, .has_grad = true},
        {"variance", 19, HEARSAY_FLOAT32, .is_statistic = true},
        {"mean", 5, HEARSAY_FLOAT16, .has_master = true, .is_statistic = true},
    };
    mixed_model s = {h, mirror_open(h, 16 * plan.count + 4096, plan.mode),
                     .tensor_count = plan.varied ? MIXED_TENSORS : 2};
    hearsay_tensor given[MIXED_TENSORS];
    for (int i = 0; i < s.tensor_count; i++)
        given[i] = s.tensors[i] =
            (hearsay_tensor){kinds[i].name, .count = kinds[i].count, .type = kinds[i].type,
                             .kind = kinds[i].is_statistic ? HEARSAY_STATISTIC : HEARSAY_PARAMETER};
    place(&s, plan, kinds, given);
    for (int i = 0; i < s.tensor_count; i++) {
        for (size_t e = 0; e < kinds[i].count; e++)
            set_value(&s.tensors[i], e, hs_random_signed(100 * (uint64_t)hearsay_rank(h) + i, e));
        ok(hearsay_add_tensor(h, &given[i]));
    }
    return s;
}

void step_mixed_model(mixed_model *s)
{
    uint64_t seed = 1000 * (uint64_t)hearsay_steps_done(s->h) + (uint64_t)hearsay_rank(s->h);
    const hearsay_tensor *end = s->tensors + s->tensor_count;
    for (const hearsay_tensor *t = s->tensors; t < end; t++)
        for (size_t e = 0; t->grad && e < t->count; e++)
            set(t->grad, t->type, e, get(t->data, t->type, e) - hs_random_signed(seed, e));
    MIRRORED(&s->mirror, hearsay_after_backward(s->h));
    for (const hearsay_tensor *t = s->tensors; t < end; t++)
        for (size_t e = 0; e < t->count; e++)
            set_value(t, e,
                      value_of(t, e) -
                          0.1F * (t->grad ? get(t->grad, t->type, e) : hs_random_signed(seed, e)));
    MIRRORED(&s->mirror, hearsay_after_update(s->h, 0.1));
}

uint64_t close_mixed_model(mixed_model *s)
{
    close_session(s->h);
    return mirror_close(&s->mirror);
}
