/* Attention: right, and the same however its rows are batched. */
#include "engine/blocks/attention.h"
#include "tests/support/numbers.h"

#define LENGTH 150 /* two pages and a part */

struct sequence {
    struct attention_shape shape;
    size_t q_width, kv_width, cache_bytes;
    float *q, *k, *v, *out;
    uint8_t *cache;
};

/* Values that f16 holds exactly, so that one reference serves both kinds of cache. */
static float *coarse_floats(size_t count)
{
    float *values = floats_new(count, 2);
    for (size_t i = 0; i < count; i++)
        values[i] = rintf(values[i] * 256) / 256;
    return values;
}

static struct sequence sequence_new(struct attention_shape shape)
{
    struct sequence s = {
        .shape = shape,
        .q_width = shape.n_heads * shape.head_dim,
        .kv_width = shape.n_kv_heads * shape.head_dim,
        .cache_bytes = divide_up(LENGTH, ATTENTION_PAGE_POSITIONS) * attention_page_bytes(&shape),
    };
    s.q = floats_new(LENGTH * s.q_width, 2);
    s.out = floats_new(LENGTH * s.q_width, 0);
    s.k = coarse_floats(LENGTH * s.kv_width);
    s.v = coarse_floats(LENGTH * s.kv_width);
    s.cache = fenced_new(s.cache_bytes);
    return s;
}

static void sequence_free(const struct sequence *s)
{
    floats_free(s->q, LENGTH * s->q_width);
    floats_free(s->out, LENGTH * s->q_width);
    floats_free(s->k, LENGTH * s->kv_width);
    floats_free(s->v, LENGTH * s->kv_width);
    fenced_free(s->cache, s->cache_bytes);
}

static void forward(struct compute *compute, const struct sequence *s,
                    const struct attention_row *rows, size_t first, size_t count)
{
    struct error err;
    assert_true(attention_forward(compute, &s->shape, rows, count, s->q + first * s->q_width,
                                  s->k + first * s->kv_width, s->v + first * s->kv_width,
                                  s->out + first * s->q_width, &err));
}

/* The whole sequence in chunks of random sizes, over a cache filled with one byte. */
static void run_chunks(struct compute *compute, const struct sequence *s, size_t least, size_t most,
                       int stale)
{
    struct attention_row rows[LENGTH];
    for (size_t i = 0; i < LENGTH; i++)
        rows[i] = (struct attention_row){s->cache, i};
    memset(s->cache, stale, s->cache_bytes);
    memset(s->out, 0, LENGTH * s->q_width * sizeof(float));
    for (size_t first = 0, count; first < LENGTH; first += count) {
        count = min_size(least + random_below(most - least + 1), LENGTH - first);
        forward(compute, s, rows + first, first, count);
    }
}

static void check_against_doubles(const struct sequence *s, size_t position, size_t head)
{
    const struct attention_shape *shape = &s->shape;
    size_t dim = shape->head_dim, kv = head / (shape->n_heads / shape->n_kv_heads) * dim;
    size_t query = position * s->q_width + head * dim;
    double weights[LENGTH], total = 0;
    for (size_t p = 0; p <= position; p++) {
        double score = shape->scale * plain_dot(s->q + query, s->k + p * s->kv_width + kv, dim);
        weights[p] = shape->window && position - p >= shape->window ? 0 : exp(score);
        total += weights[p];
    }
    for (size_t d = 0; d < dim; d++) {
        double sum = 0;
        for (size_t p = 0; p <= position; p++)
            sum += weights[p] * s->v[p * s->kv_width + kv + d];
        assert_near(s->out[query + d], sum / total, 2e-5);
    }
}

static void test_prefill_and_decode_agree_over_a_stale_cache(void **state)
{
    static const struct attention_shape shapes[] = {
        {4, 2, 64, 0.125F, 0, WEIGHT_F16}, {1, 1, 24, 1, 0, WEIGHT_F32},
        {5, 1, 13, 0.3F, 70, WEIGHT_F16},  {2, 2, 3, 8, 5, WEIGHT_F32},
        {2, 1, 8, 0.3F, 1, WEIGHT_F16},    {50, 1, 2, 0.7F, 64, WEIGHT_F32},
    };
    struct compute **computes = *state;
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        struct sequence s = sequence_new(shapes[i]);
        size_t count = LENGTH * s.q_width;
        run_chunks(computes[0], &s, 1, 1, 0);
        for (size_t query = 0; query < LENGTH * s.shape.n_heads; query++)
            check_against_doubles(&s, query / s.shape.n_heads, query % s.shape.n_heads);
        float *expected = memcpy(floats_new(count, 0), s.out, count * sizeof(float));
        for (struct compute **compute = computes + 1; *compute; compute++) {
            /* Bytes of 0xff make NaNs, and bytes of 0x7b make huge numbers. */
            run_chunks(*compute, &s, LENGTH, LENGTH, 0xff);
            assert_same_floats(s.out, expected, count);
            run_chunks(*compute, &s, 1, 40, 0x7b);
            assert_same_floats(s.out, expected, count);
            run_chunks(*compute, &s, 1, 1, 0xff);
            assert_same_floats(s.out, expected, count);
        }
        floats_free(expected, count);
        sequence_free(&s);
    }
}

/* A second sequence is forked from the first's leading page, and its rows then share a batch with
 * the first's, at the positions that follow them. */
static void test_sequences_in_one_batch_stay_apart(void **state)
{
    enum {
        FIRST = 50,
        FORK = 60,
        END = 100
    };
    struct sequence s = sequence_new((struct attention_shape){4, 2, 16, 0.25F, 0, WEIGHT_F16});
    size_t count = LENGTH * s.q_width;
    float *expected = floats_new(count, 0);
    uint8_t *fork = fenced_new(s.cache_bytes);
    struct attention_row rows[END];
    for (size_t i = 0; i < END; i++)
        rows[i] = (struct attention_row){i < FORK ? s.cache : fork, i};
    for (struct compute **compute = *state; *compute; compute++) {
        run_chunks(*compute, &s, LENGTH, LENGTH, 0);
        memcpy(expected, s.out, count * sizeof(float));
        memset(s.out, 0, count * sizeof(float));
        memcpy(fork, s.cache, attention_page_bytes(&s.shape));
        forward(*compute, &s, rows + FIRST, FIRST, END - FIRST);
        assert_same_floats(s.out + FIRST * s.q_width, expected + FIRST * s.q_width,
                           (END - FIRST) * s.q_width);
    }
    fenced_free(fork, s.cache_bytes);
    floats_free(expected, count);
    sequence_free(&s);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_prefill_and_decode_agree_over_a_stale_cache),
        cmocka_unit_test(test_sequences_in_one_batch_stay_apart),
    };
    return cmocka_run_group_tests(tests, computes_setup, computes_teardown);
}
