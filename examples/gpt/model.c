/* Allocates the model's parameters and activations, and initialises its weights. */
#include "model.h"

#include "operations.h"
#include "program.h"
#include "random.h"

#include <stdio.h>
#include <stdlib.h>

/* Limits the sizes, so that an index into any array fits an int. */
static bool fits(dimensions d)
{
    const double MOST = 1 << 30, width = d.width, rows = (double)d.batch * d.context;
    if ((12 * width * d.layers + 2 * BYTES + d.context) * width > MOST)
        return complain("the model has over 2^30 parameters: lower train.width or train.layers");
    if (rows * fmax(fmax(4 * width, BYTES), (double)d.heads * d.context) > MOST)
        return complain("an activation has over 2^30 entries: lower train.batch or train.context");
    return true;
}

/* `name` may have a %d for the layer. */
static matrix *add_matrix(model *m, const char *name, int layer, int rows, int columns)
{
    matrix *added = &m->matrices[m->matrix_count++];
    *added = (matrix){.rows = rows, .columns = columns};
    snprintf(added->name, sizeof added->name, name, layer);
    m->parameters += rows * columns;
    return added;
}

static void list_matrices(model *m)
{
    int width = m->size.width;
    m->bytes = add_matrix(m, "bytes", 0, BYTES, width);
    m->positions = add_matrix(m, "positions", 0, m->size.context, width);
    for (int layer = 0; layer < m->size.layers; layer++) {
        block *b = &m->blocks[layer];
        b->qkv = add_matrix(m, "block%d.qkv", layer, 3 * width, width);
        matrix *merge = add_matrix(m, "block%d.merge", layer, width, width);
        merge->by_head = true;
        b->merge = merge;
        b->up = add_matrix(m, "block%d.up", layer, 4 * width, width);
        b->down = add_matrix(m, "block%d.down", layer, width, 4 * width);
    }
    m->head = add_matrix(m, "head", 0, BYTES, width);
}

static bool place_matrices(model *m, uint64_t random)
{
    size_t bytes = (size_t)m->parameters * sizeof(float);
    m->value = m->on->allocate(bytes);
    m->grad = m->on->allocate(bytes);
    if (!m->value || !m->grad)
        return false;
    float *values = malloc(bytes);
    if (!values)
        return complain("out of memory");
    for (int i = 0, at = 0; i < m->matrix_count; i++) {
        matrix *w = &m->matrices[i];
        w->value = m->value + at;
        w->grad = m->grad + at;
        float bound = 1 / sqrtf((float)w->columns);
        for (int end = at + w->rows * w->columns; at < end; at++)
            values[at] = bound * random_signed(&random);
    }
    bool copied = m->on->copy(m->value, values, bytes);
    free(values);
    return copied;
}

typedef struct {
    float *memory; /* NULL while measuring */
    size_t rows, used;
} arena;

static float *take(arena *a, int columns)
{
    enum { ALIGNMENT = 64 };
    float *taken = a->memory ? a->memory + a->used : NULL;
    a->used += (a->rows * (size_t)columns + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    return taken;
}

static void take_normed(arena *a, normed *n, int width)
{
    n->y = take(a, width);
    n->scale = take(a, 1);
}

/* Returns the bytes that the activations need. While m->activations is NULL, it only measures. */
static size_t place_activations(model *m)
{
    int width = m->size.width, weights = m->size.heads * m->size.context;
    arena a = {m->activations, (size_t)m->size.batch * m->size.context};
    for (block *b = m->blocks; b < m->blocks + m->size.layers; b++) {
        take_normed(&a, &b->attention_input, width);
        b->projected = take(&a, 3 * width);
        b->weights = take(&a, weights);
        b->attended = take(&a, width);
        take_normed(&a, &b->hidden_input, width);
        b->hidden = take(&a, 4 * width);
    }
    take_normed(&a, &m->output, width);
    m->stream = take(&a, width);
    m->scores = take(&a, BYTES);
    m->losses = take(&a, 1);
    m->d_stream = take(&a, width);
    m->d_narrow = take(&a, width);
    m->d_wide = take(&a, 4 * width);
    m->d_weights = take(&a, weights);
    return a.used * sizeof(float);
}

bool open_model(model *m, const backend *on, dimensions size, uint64_t seed)
{
    *m = (model){on, size};
    if (!fits(size))
        return false;
    list_matrices(m);
    m->activations = on->allocate(place_activations(m));
    place_activations(m);
    m->text = on->allocate((size_t)size.batch * (size.context + 1));
    m->host_losses = calloc((size_t)size.batch * size.context, sizeof(float));
    return m->activations && m->text && (m->host_losses || complain("out of memory")) &&
           place_matrices(m, seed);
}

void close_model(model *m)
{
    if (!m->on)
        return;
    void *all[] = {m->value, m->grad, m->activations, m->text};
    for (size_t i = 0; i < COUNT(all); i++)
        m->on->release(all[i]);
    free(m->host_losses);
}
