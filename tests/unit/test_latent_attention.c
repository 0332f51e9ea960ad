/* Latent attention against attention over expanded keys and values. */
#include "engine/blocks/latent_attention.h"
#include "tests/support/numbers.h"

#define LENGTH ((size_t)140) /* two tiles and a part, even of the selected ones */
#define HEADS ((size_t)3)
#define RANK ((size_t)21)
#define NOPE ((size_t)35)
#define ROPE ((size_t)6)
#define VALUE ((size_t)5)
#define Q_WIDTH (HEADS * (NOPE + ROPE))
#define OUT_WIDTH (HEADS * VALUE)

struct example {
    struct latent_shape shape;
    struct test_matrix kv_up;
    float q[LENGTH * Q_WIDTH], latents[LENGTH][RANK + ROPE];
    uint32_t seen[LENGTH][LENGTH];
    size_t n_seen[LENGTH];
    bool selects;
};

static void fill(struct example *e)
{
    for (size_t i = 0; i < LENGTH * Q_WIDTH; i++)
        e->q[i] = 4 * random_float();
    for (size_t t = 0; t < LENGTH; t++) {
        /* f16 holds these exactly, so one reference serves both kinds of cache. */
        for (size_t i = 0; i < RANK + ROPE; i++)
            e->latents[t][i] = rintf(random_float() * 512) / 256;
        e->n_seen[t] = 0;
        for (uint32_t s = 0; s <= t; s++)
            if (!e->selects || s == t / 2 || random_below(4) > 0)
                e->seen[t][e->n_seen[t]++] = s;
    }
}

static void run_chunks(struct compute *compute, const struct example *e, size_t chunk, float *out)
{
    size_t cache_bytes = LENGTH * latent_position_bytes(&e->shape);
    void *cache = fenced_new(cache_bytes);
    struct latent_row rows[LENGTH];
    for (size_t t = 0; t < LENGTH; t++)
        rows[t] = (struct latent_row){cache, t, e->selects ? e->seen[t] : NULL, e->n_seen[t]};
    for (size_t first = 0; first < LENGTH; first += chunk) {
        struct latent_batch batch = {min_size(chunk, LENGTH - first), rows + first,
                                     e->q + first * Q_WIDTH, (const float *)(e->latents + first)};
        batch.out = out + first * OUT_WIDTH;
        struct error err;
        const struct latent_up up = {.kv = e->kv_up.matrix};
        assert_true(latent_attention_forward(compute, &e->shape, &up, &batch, &err));
    }
    fenced_free(cache, cache_bytes);
}

static void check_head(const struct example *e, size_t t, size_t head, const float *out)
{
    const float *q = e->q + t * Q_WIDTH + head * (NOPE + ROPE);
    const float *up = e->kv_up.values + head * (NOPE + VALUE) * RANK;
    double sums[VALUE] = {0}, total = 0;
    for (size_t s = 0; s < e->n_seen[t]; s++) {
        const float *latent = e->latents[e->seen[t][s]];
        double score = plain_dot(q + NOPE, latent + RANK, ROPE);
        for (size_t i = 0; i < NOPE; i++)
            score += q[i] * plain_dot(up + i * RANK, latent, RANK);
        double weight = exp(score * e->shape.scale);
        total += weight;
        for (size_t j = 0; j < VALUE; j++)
            sums[j] += weight * plain_dot(up + (NOPE + j) * RANK, latent, RANK);
    }
    for (size_t j = 0; j < VALUE; j++)
        assert_near(out[t * OUT_WIDTH + head * VALUE + j], sums[j] / total, 1e-5);
}

static void test_right_and_the_same_in_any_chunks(void **state)
{
    struct compute **computes = *state;
    static struct example e;
    for (int variant = 0; variant < 4; variant++) {
        enum weight_type cache_type = variant & 1 ? WEIGHT_F16 : WEIGHT_F32;
        e.shape = (struct latent_shape){HEADS, RANK, NOPE, ROPE, VALUE, 0.2F, cache_type};
        e.kv_up = test_matrix_new(WEIGHT_BF16, HEADS * (NOPE + VALUE), RANK, 0);
        e.selects = variant & 2;
        fill(&e);
        float expected[LENGTH * OUT_WIDTH];
        run_chunks(computes[0], &e, LENGTH, expected);
        for (size_t i = 0; i < LENGTH * HEADS; i++)
            check_head(&e, i / HEADS, i % HEADS, expected);
        for (struct compute **compute = computes; *compute; compute++) {
            for (size_t chunk = 1; chunk < LENGTH; chunk += 54) {
                float out[LENGTH * OUT_WIDTH] = {0};
                run_chunks(*compute, &e, chunk, out);
                assert_same_floats(out, expected, COUNT_OF(out));
            }
        }
        test_matrix_free(&e.kv_up);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_right_and_the_same_in_any_chunks)};
    return cmocka_run_group_tests(tests, computes_setup, computes_teardown);
}
