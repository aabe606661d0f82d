/* The model's forward and backward passes. Each part is followed by its gradient. */
#include "model.h"
#include "operations.h"
#include "program.h"

bool set_batch(model *m, const uint8_t *text, int sequences, int length)
{
    m->sequences = sequences;
    m->length = length;
    m->rows = sequences * length;
    return m->on->copy(m->text, text, (size_t)m->rows + sequences);
}

/* ---- Matrices and norms ---- */

/* y = x·wᵀ + beta·y */
static void linear(model *m, float *y, const float *x, const matrix *w, float beta)
{
    m->on->multiply(y, plain(x), transposed(w->value), beta, m->rows, w->rows, w->columns);
}

/* dw = dyᵀ·x, and dx = dy·w */
static void linear_back(model *m, float *dx, const float *dy, const float *x, const matrix *w)
{
    m->on->multiply(w->grad, transposed(dy), plain(x), 0, w->rows, w->columns, m->rows);
    m->on->multiply(dx, plain(dy), plain(w->value), 0, m->rows, w->columns, w->rows);
}

/* y = norm(stream)·wᵀ */
static void read_stream(model *m, float *y, normed n, const matrix *w)
{
    m->on->run->normalise((rms_norm){n.y, n.scale, m->stream, m->size.width}, m->rows);
    linear(m, y, n.y, w, 0);
}

/* The head comes first in the backward pass. It sets d_stream, and the blocks add to that. */
static void read_stream_back(model *m, const float *dy, normed n, const matrix *w)
{
    linear_back(m, m->d_narrow, dy, n.y, w);
    m->on->run->normalise_back(
        (rms_norm_back){m->d_stream, m->d_narrow, n.y, n.scale, m->size.width, w != m->head},
        m->rows);
}

/* ---- Attention: each stack has a matrix for every head of every sequence ---- */

enum { Q, K, V };

/* Each row holds `parts` vectors for each head. Returns the per-head matrices of vector `part`. */
static stack by_head(const model *m, float *rows, int part, int parts)
{
    int size = m->size.width / m->size.heads;
    return (stack){rows + part * size, parts * size, parts * m->size.width * m->sequences};
}

static stack square(const model *m, float *weights)
{
    return (stack){weights, m->length * m->length, m->length};
}

static stack transpose(stack s)
{
    s.transposed = true;
    return s;
}

/* scores = x·yᵀ: every position against every other. */
static void compare(model *m, float *scores, stack x, stack y)
{
    m->on->multiply_each(square(m, scores), x, transpose(y), m->sequences * m->size.heads,
                         m->length, m->length, m->size.width / m->size.heads);
}

/* y = weights·x */
static void blend(model *m, stack y, stack weights, stack x)
{
    m->on->multiply_each(y, weights, x, m->sequences * m->size.heads, m->length,
                         m->size.width / m->size.heads, m->length);
}

static attention attention_of(const model *m, const block *b)
{
    return (attention){b->weights, m->d_weights, m->length,
                       sqrtf((float)m->size.heads / (float)m->size.width)};
}

static void self_attention(model *m, const block *b)
{
    read_stream(m, b->projected, b->attention_input, b->qkv);
    compare(m, b->weights, by_head(m, b->projected, Q, 3), by_head(m, b->projected, K, 3));
    m->on->run->attend(attention_of(m, b), m->rows * m->size.heads);
    blend(m, by_head(m, b->attended, 0, 1), square(m, b->weights), by_head(m, b->projected, V, 3));
    linear(m, m->stream, b->attended, b->merge, 1);
}

static void self_attention_back(model *m, const block *b)
{
    stack d_attended = by_head(m, m->d_narrow, 0, 1), d_scores = square(m, m->d_weights);
    linear_back(m, m->d_narrow, m->d_stream, b->attended, b->merge);
    blend(m, by_head(m, m->d_wide, V, 3), transpose(square(m, b->weights)), d_attended);
    compare(m, m->d_weights, d_attended, by_head(m, b->projected, V, 3));
    m->on->run->attend_back(attention_of(m, b), m->rows * m->size.heads);
    blend(m, by_head(m, m->d_wide, Q, 3), d_scores, by_head(m, b->projected, K, 3));
    blend(m, by_head(m, m->d_wide, K, 3), transpose(d_scores), by_head(m, b->projected, Q, 3));
    read_stream_back(m, m->d_wide, b->attention_input, b->qkv);
}

/* ---- The hidden layer ---- */

static void feed_forward(model *m, const block *b)
{
    read_stream(m, b->hidden, b->hidden_input, b->up);
    m->on->run->activate((activation){b->hidden}, m->rows * b->up->rows);
    linear(m, m->stream, b->hidden, b->down, 1);
}

static void feed_forward_back(model *m, const block *b)
{
    linear_back(m, m->d_wide, m->d_stream, b->hidden, b->down);
    m->on->run->activate_back((activation){b->hidden, m->d_wide}, m->rows * b->up->rows);
    read_stream_back(m, m->d_wide, b->hidden_input, b->up);
}

/* ---- The whole ---- */

void forward(model *m)
{
    m->on->run->embed((embedding){m->stream, m->bytes->value, m->positions->value, m->text,
                                  m->size.width, m->sequences, m->length},
                      m->rows);
    for (int layer = 0; layer < m->size.layers; layer++) {
        self_attention(m, &m->blocks[layer]);
        feed_forward(m, &m->blocks[layer]);
    }
    read_stream(m, m->scores, m->output, m->head);
}

bool find_loss(model *m, double *loss)
{
    const uint8_t *next_bytes = m->text + m->sequences;
    m->on->run->softmax_loss((prediction){m->scores, m->losses, next_bytes, 1 / (float)m->rows},
                             m->rows);
    if (!m->on->copy(m->host_losses, m->losses, (size_t)m->rows * sizeof *m->losses))
        return false;
    *loss = 0;
    for (int row = 0; row < m->rows; row++)
        *loss += (double)m->host_losses[row] / m->rows;
    return true;
}

static bool mark_ready(hearsay_session *h, const matrix *first, const matrix *last)
{
    for (const matrix *w = first; h && w <= last; w++)
        if (!ok(hearsay_gradient_ready(h, w->name)))
            return false;
    return true;
}

bool backward(model *m, hearsay_session *h)
{
    read_stream_back(m, m->scores, m->output, m->head);
    if (!mark_ready(h, m->head, m->head))
        return false;
    for (int layer = m->size.layers - 1; layer >= 0; layer--) {
        const block *b = &m->blocks[layer];
        feed_forward_back(m, b);
        self_attention_back(m, b);
        if (!mark_ready(h, b->qkv, b->down))
            return false;
    }
    m->on->run->embed_back((embedding){m->d_stream, m->bytes->grad, m->positions->grad, m->text,
                                       m->size.width, m->sequences, m->length},
                           m->size.width);
    return true;
}
