/* Beta(a, b) is G(a) / (G(a) + G(b)), for independent gamma variates G.
 *
 * The last bit of libm's log and exp differs between versions and processors, and one bit can turn
 * a rejection into an acceptance. So this file computes both functions from operations whose
 * rounding IEEE 754 fixes.
 */
#include "base/beta.h"

#include "base/random.h"

#include <math.h>

static const double LN_2 = 0x1.62e42fefa39efp-1;

/* log x for x > 0, by the series log m = 2·(s + s³/3 + s⁵/5 + …) with s = (m − 1)/(m + 1). */
static double logarithm(double x)
{
    int exponent;
    double m = frexp(x, &exponent);
    if (m < 0.75) {
        m *= 2;
        exponent--;
    }
    double s = (m - 1) / (m + 1), sum = 0;
    for (int k = 23; k > 0; k -= 2)
        sum = sum * s * s + 1.0 / k;
    return exponent * LN_2 + 2 * s * sum;
}

/* exp x, with x clamped to ±500 so that the result is finite and above 0. */
static double exponential(double x)
{
    x = fmax(-500, fmin(x, 500));
    double twos = round(x / LN_2), rest = x - twos * LN_2, sum = 1;
    for (int k = 14; k > 0; k--)
        sum = 1 + sum * rest / k;
    return ldexp(sum, (int)twos);
}

typedef struct {
    uint64_t seed, counter;
} generator;

/* A uniform variate in (0, 1) that is never exactly 1/2. */
static double uniform(generator *s)
{
    return ((double)(hs_random(s->seed, s->counter++) >> 12) + 0.5) * 0x1p-52;
}

/* A standard normal variate, by the polar method. */
static double normal(generator *s)
{
    for (;;) {
        double x = 2 * uniform(s) - 1, y = 2 * uniform(s) - 1, square = x * x + y * y;
        if (square < 1)
            return x * sqrt(-2 * logarithm(square) / square);
    }
}

/* G(a) for a ≥ 1, by Marsaglia and Tsang's rejection. For a huge `a` the second test is mostly
 * rounding, but the first ends the loop, and the spread is then too small to matter. */
static double gamma_variate(generator *s, double a)
{
    double d = a - 1.0 / 3, c = 1 / sqrt(9 * d);
    for (;;) {
        double x = normal(s), u = uniform(s), root = 1 + c * x, v = root * root * root;
        if (v > 0 && (u < 1 - 0.0331 * x * x * x * x ||
                      logarithm(u) < x * x / 2 + d * (1 - v + logarithm(v))))
            return d * v;
    }
}

/* G(a) is G(a + 1)·U^(1/a) for a uniform U. For a tiny `a` that power underflows, so the ratio of
 * the two powers is computed from their logarithms. */
double hs_beta(uint64_t seed, double a, double b)
{
    generator s = {seed};
    double first = gamma_variate(&s, a + 1), first_power = logarithm(uniform(&s)) / a;
    double second = gamma_variate(&s, b + 1), second_power = logarithm(uniform(&s)) / b;
    return 1 / (1 + second / first * exponential(second_power - first_power));
}
