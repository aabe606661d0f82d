/* Conjugate gradients on the Rayleigh quotient, with an exact search along each direction. */
#include "algorithms/graphs/eigen.h"

#include "base/random.h"

#include <math.h>

static const double TOLERANCE = 1e-8;

static double dot(const double *a, const double *b, size_t n)
{
    double sum = 0;
    for (size_t i = 0; i < n; i++)
        sum += a[i] * b[i];
    return sum;
}

double hs_eigen_centre(double *v, size_t n)
{
    double mean = 0;
    for (size_t i = 0; i < n; i++)
        mean += v[i];
    mean /= (double)n;
    for (size_t i = 0; i < n; i++)
        v[i] -= mean;
    double length = sqrt(dot(v, v, n));
    for (size_t i = 0; length > 0 && i < n; i++)
        v[i] /= length;
    return length;
}

/* Rotates x and the unit vector u, which is orthogonal to x, within their plane, so that x has the
 * greatest Rayleigh quotient. */
static void rotate(size_t n, double *x, double *ax, double *u, const double *au)
{
    double half = (dot(x, ax, n) - dot(u, au, n)) / 2, across = dot(u, ax, n);
    double root = sqrt(half * half + across * across);
    double c = half >= 0 ? half + root : across, s = half >= 0 ? across : root - half;
    double length = sqrt(c * c + s * s);
    if (length == 0)
        return;
    c /= length;
    s /= length;
    for (size_t i = 0; i < n; i++) {
        double before = x[i];
        x[i] = c * before + s * u[i];
        u[i] = c * u[i] - s * before;
        ax[i] = c * ax[i] + s * au[i];
    }
}

double hs_eigen_top(hs_eigen *e)
{
    size_t n = e->n;
    double *x = e->vectors, *ax = x + n, *u = ax + n, *au = u + n, *gradient = au + n;
    /* Perturb the start: in a symmetric graph the last answer may still be an eigenvector, but no
     * longer the top one. */
    e->searches++;
    for (size_t i = 0; i < n; i++)
        x[i] += 0.1 * hs_random_signed(e->searches, i) / sqrt((double)n);
    hs_eigen_centre(x, n);
    e->apply(e->self, x, ax);

    double norm2 = 0, stride = 0;
    for (size_t step = 0; step < e->max_steps; step++) {
        double value = dot(x, ax, n), before = norm2, overlap = 0;
        norm2 = 0;
        for (size_t i = 0; i < n; i++) {
            double residual = ax[i] - value * x[i];
            overlap += residual * gradient[i];
            norm2 += residual * residual;
            gradient[i] = residual;
        }
        e->is_exact = norm2 < TOLERANCE * TOLERANCE;
        if (e->is_exact)
            break;
        double kept = step > 0 ? fmax(0, (norm2 - overlap) / before) * stride : 0;
        double along = kept * dot(u, x, n) + dot(gradient, x, n);
        for (size_t i = 0; i < n; i++)
            u[i] = gradient[i] + kept * u[i] - along * x[i];
        stride = hs_eigen_centre(u, n);
        e->apply(e->self, u, au);
        rotate(n, x, ax, u, au);
    }
    return dot(x, ax, n);
}
