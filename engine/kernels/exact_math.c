/* Each function reduces its argument and sums a Taylor series. They fill tables at load time, so
 * they are written to be plain rather than fast. */
#include "engine/kernels/exact_math.h"

#include <math.h>

/* Each constant is the sum of its parts, to twice a double's precision. */
#define LN2_HIGH 0x1.62e42fefa39efp-1
#define LN2_LOW 0x1.abc9e3b39803fp-56
#define HALF_PI_HIGH 0x1.921fb54442d18p+0
#define HALF_PI_LOW 0x1.1a62633145c07p-54

double exact_exp(double x)
{
    if (isnan(x))
        return x;
    if (fabs(x) > 750)
        return x > 0 ? INFINITY : 0;
    double n = rint(x * M_LOG2E);
    double r = fma(-n, LN2_LOW, fma(-n, LN2_HIGH, x));
    double sum = 1;
    for (int k = 14; k > 0; k--)
        sum = fma(sum, r / k, 1);
    return ldexp(sum, (int)n);
}

double exact_log(double x)
{
    if (x == 0)
        return -INFINITY;
    if (x < 0)
        return NAN;
    if (!isfinite(x))
        return x;
    int exponent;
    double m = frexp(x, &exponent);
    if (m < M_SQRT1_2) {
        m *= 2;
        exponent--;
    }
    /* log m = 2 atanh s = 2 (s + s^3/3 + s^5/5 + ...) */
    double s = (m - 1) / (m + 1);
    double sum = 0;
    for (int k = 23; k > 1; k -= 2)
        sum = (sum + 1.0 / k) * (s * s);
    return fma(exponent, LN2_HIGH, fma(exponent, LN2_LOW, 2 * fma(s, sum, s)));
}

double exact_pow(double base, double exponent)
{
    return exact_exp(exponent * exact_log(base));
}

/* 1 - r^2/(k (k+1)) (1 - r^2/((k+2) (k+3)) (...)): cos r from k = 1, and sin r / r from k = 2. */
static double alternating_series(double r, int first)
{
    double sum = 1;
    for (int k = first + 16; k >= first; k -= 2)
        sum = fma(-sum, r * r / (k * (k + 1)), 1);
    return sum;
}

void exact_sincos(double angle, double *sine, double *cosine)
{
    if (!(fabs(angle) < 0x1p52)) {
        *sine = *cosine = NAN;
        return;
    }
    double n = rint(angle * M_2_PI);
    double r = fma(-n, HALF_PI_LOW, fma(-n, HALF_PI_HIGH, angle));
    double s = r * alternating_series(r, 2), c = alternating_series(r, 1);
    const double sine_by_quadrant[4] = {s, c, -s, -c};
    unsigned long long quadrant = (unsigned long long)(long long)n;
    *sine = sine_by_quadrant[quadrant % 4];
    *cosine = sine_by_quadrant[(quadrant + 1) % 4];
}

/* erf x = 2 / sqrt(pi) exp(-x^2) (x + 2 x^3 / 3 + 4 x^5 / 15 + ...), whose terms never cancel. */
double exact_erf(double x)
{
    if (!(fabs(x) < 6))
        return isnan(x) ? x : copysign(1, x);
    double sum = x, term = x;
    for (int k = 3; fabs(term) > fabs(sum) * 0x1p-54; k += 2) {
        term *= 2 * x * x / k;
        sum += term;
    }
    return M_2_SQRTPI * exact_exp(-x * x) * sum;
}
