#include "engine/kernels/lanes_avx2.h"
#include "engine/kernels/recurrence.h"

#define STRIP_GROUPS (DELTA_STRIP_VALUES / LANES)

static void multiply_add_avx2(float *y, const float *a, const float *b, size_t count)
{
    for (size_t i = 0; i < count; i += LANES) {
        size_t n_left = count - i;
        __m256 sum = _mm256_fmadd_ps(load_some(a + i, n_left), load_some(b + i, n_left),
                                     load_some(y + i, n_left));
        store_some(y + i, sum, n_left);
    }
}

/* Does n_groups registers of columns from `first`. The decay is applied in both passes, which
 * costs less than storing the state twice. */
INLINE void delta_groups(const struct delta_strip *strip, size_t first, size_t n_groups)
{
    __m256 errors[STRIP_GROUPS], sums[STRIP_GROUPS];
    float *state = strip->state + first;
    const float *q = strip->q, *k = strip->k, *decays = strip->decay;
    size_t n_keys = strip->n_keys, n_left = strip->n_values - first;
    UNROLLED
    for (size_t g = 0; g < n_groups; g++)
        sums[g] = _mm256_setzero_ps();
    for (size_t i = 0; i < n_keys; i++) {
        __m256 decay = _mm256_set1_ps(decays[i]), key = _mm256_set1_ps(k[i]);
        UNROLLED
        for (size_t g = 0; g < n_groups; g++) {
            __m256 cells = _mm256_loadu_ps(state + i * DELTA_STRIP_VALUES + g * LANES);
            sums[g] = _mm256_fmadd_ps(key, _mm256_mul_ps(cells, decay), sums[g]);
        }
    }
    UNROLLED
    for (size_t g = 0; g < n_groups; g++) {
        __m256 values = load_some(strip->v + first + g * LANES, n_left - g * LANES);
        errors[g] = _mm256_mul_ps(_mm256_set1_ps(strip->beta), _mm256_sub_ps(values, sums[g]));
        sums[g] = _mm256_setzero_ps();
    }
    for (size_t i = 0; i < n_keys; i++) {
        __m256 decay = _mm256_set1_ps(decays[i]), key = _mm256_set1_ps(k[i]);
        __m256 query = _mm256_set1_ps(q[i]);
        UNROLLED
        for (size_t g = 0; g < n_groups; g++) {
            float *at = state + i * DELTA_STRIP_VALUES + g * LANES;
            __m256 cells =
                _mm256_fmadd_ps(key, errors[g], _mm256_mul_ps(_mm256_loadu_ps(at), decay));
            _mm256_storeu_ps(at, cells);
            sums[g] = _mm256_fmadd_ps(query, cells, sums[g]);
        }
    }
    UNROLLED
    for (size_t g = 0; g < n_groups; g++)
        store_some(strip->out + first + g * LANES, sums[g], n_left - g * LANES);
}

static void delta_avx2(const struct delta_strip *strip)
{
    if (strip->n_values == DELTA_STRIP_VALUES)
        delta_groups(strip, 0, STRIP_GROUPS);
    else
        for (size_t first = 0; first < strip->n_values; first += LANES)
            delta_groups(strip, first, 1);
}

const struct recurrence_kernels recurrence_kernels_avx2 = {
    .multiply_add = multiply_add_avx2,
    .delta = delta_avx2,
};
