/* Changing one weight moves a float32 loss by less than its rounding error. So a whole matrix is
 * moved at once, along several random directions, and an error in any entry shows in each of
 * them. */
#include "check.h"

#include "program.h"
#include "random.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { DIRECTIONS = 8 };
static const double TOLERANCE = 0.01;
static const float STEP_SIZE = 0.01F; /* relative to the bound on the initial weights */

typedef struct {
    model *model;
    float *value, *grad, *moved; /* on the host, for all parameters */
} checker;

/* Moves the matrix along the direction that the seed `random` selects. Gives the loss there, and
 * the change that the gradient predicts. */
static bool probe(const checker *c, const matrix *w, uint64_t random, float scale, double *loss,
                  double *predicted)
{
    model *m = c->model;
    const float *value = c->value + (w->value - m->value), *grad = c->grad + (w->value - m->value);
    float step_size = scale * STEP_SIZE / sqrtf((float)w->columns);
    size_t count = (size_t)w->rows * w->columns, bytes = count * sizeof *value;
    *predicted = 0;
    for (size_t i = 0; i < count; i++) {
        c->moved[i] = value[i] + step_size * random_signed(&random);
        *predicted += (double)grad[i] * (c->moved[i] - value[i]);
    }
    if (!m->on->copy(w->value, c->moved, bytes))
        return false;
    forward(m);
    return find_loss(m, loss) && m->on->copy(w->value, value, bytes);
}

static bool find_error(const checker *c, const matrix *w, uint64_t *random, float scale,
                       double *error)
{
    double missed = 0, measured = 0;
    for (int i = 0; i < DIRECTIONS; i++) {
        uint64_t direction = next_random(random);
        double loss[2], predicted[2];
        if (!probe(c, w, direction, scale, &loss[0], &predicted[0]) ||
            !probe(c, w, direction, -scale, &loss[1], &predicted[1]))
            return false;
        measured = hypot(measured, loss[0] - loss[1]);
        missed = hypot(missed, loss[0] - loss[1] - (predicted[0] - predicted[1]));
    }
    *error = missed / measured;
    return true;
}

static bool check_all(const checker *c, uint64_t random)
{
    model *m = c->model;
    size_t bytes = (size_t)m->parameters * sizeof(float);
    double loss, error, worst = 0;
    forward(m);
    if (!find_loss(m, &loss) || !backward(m, NULL) || !m->on->copy(c->value, m->value, bytes) ||
        !m->on->copy(c->grad, m->grad, bytes))
        return false;
    for (const matrix *w = m->matrices; w < m->matrices + m->matrix_count; w++) {
        /* A very narrow model is too curved for the full step, so retry with a shorter one. A wrong
         * gradient fails at any step. */
        if (!find_error(c, w, &random, 1, &error) ||
            (error > TOLERANCE && !find_error(c, w, &random, 0.125F, &error)))
            return false;
        printf("%-14s %.1e\n", w->name, error);
        worst = error > worst || isnan(error) ? error : worst;
    }
    printf("gradient_error=%.1e\n", worst);
    return worst <= TOLERANCE ||
           complain("a gradient is over %g%% from its finite differences", 100 * TOLERANCE);
}

bool check_gradients(model *m, uint64_t seed)
{
    size_t count = (size_t)m->parameters;
    float *host = calloc(3 * count, sizeof *host);
    if (!host)
        return complain("out of memory");
    bool agree = check_all(&(checker){m, host, host + count, host + 2 * count}, seed);
    free(host);
    return agree;
}
