/* The delta rule with Gated DeltaNet's shape: shared key heads, one decay for a head, and queries,
 * keys and values side by side in a row. Kimi K3's tests cover a decay for each key. */
#include "engine/blocks/delta_rule.h"
#include "tests/support/numbers.h"

#define LENGTH ((size_t)20)
#define HEADS ((size_t)6)
#define KEY_HEADS ((size_t)2)
#define KEY_DIM ((size_t)13)
#define VALUE_DIM ((size_t)43)
#define KEY_WIDTH (KEY_HEADS * KEY_DIM)
#define OUT_WIDTH (HEADS * VALUE_DIM)
#define STRIDE (2 * KEY_WIDTH + OUT_WIDTH)

static const struct delta_shape shape = {HEADS, KEY_HEADS, KEY_DIM, VALUE_DIM, .norm_eps = 0.1F};

struct inputs {
    float *qkv, *log_decay, *beta;
};

static void run_chunks(struct compute *compute, const struct inputs *in, size_t chunk, float *out)
{
    void *state = fenced_new(delta_state_bytes(&shape));
    struct row_state states[LENGTH];
    for (size_t row = 0; row < LENGTH; row++)
        states[row] = (struct row_state){state};
    for (size_t first = 0; first < LENGTH; first += chunk) {
        const float *q = in->qkv + first * STRIDE;
        struct delta_batch batch = {min_size(chunk, LENGTH - first),
                                    states,
                                    q,
                                    q + KEY_WIDTH,
                                    q + 2 * KEY_WIDTH,
                                    STRIDE,
                                    STRIDE,
                                    in->log_decay + first * HEADS,
                                    in->beta + first * HEADS};
        batch.out = out + first * OUT_WIDTH;
        delta_rule_forward(compute, &shape, &batch);
    }
    fenced_free(state, delta_state_bytes(&shape));
}

static void check_column(const struct inputs *in, const float *out, size_t head, size_t j)
{
    double column[KEY_DIM] = {0};
    for (size_t t = 0; t < LENGTH; t++) {
        const float *row = in->qkv + t * STRIDE;
        const float *q = row + head / (HEADS / KEY_HEADS) * KEY_DIM, *k = q + KEY_WIDTH;
        double q_norm = sqrt((plain_dot(q, q, KEY_DIM) + shape.norm_eps) * KEY_DIM);
        double k_norm = sqrt(plain_dot(k, k, KEY_DIM) + shape.norm_eps);
        double error = row[2 * KEY_WIDTH + head * VALUE_DIM + j], expected = 0;
        for (size_t i = 0; i < KEY_DIM; i++) {
            column[i] *= exp((double)in->log_decay[t * HEADS + head]);
            error -= column[i] * k[i] / k_norm;
        }
        for (size_t i = 0; i < KEY_DIM; i++) {
            column[i] += k[i] / k_norm * error * in->beta[t * HEADS + head];
            expected += column[i] * q[i] / q_norm;
        }
        assert_near(out[t * OUT_WIDTH + head * VALUE_DIM + j], expected, 1e-6);
    }
}

static void test_right_and_the_same_in_any_chunks(void **state)
{
    struct compute **computes = *state;
    const struct inputs in = {floats_new(LENGTH * STRIDE, 1), floats_new(LENGTH * HEADS, 0.3F),
                              floats_new(LENGTH * HEADS, 1)};
    for (size_t i = 0; i < LENGTH * HEADS; i++) {
        in.log_decay[i] = -fabsf(in.log_decay[i]);
        in.beta[i] = fabsf(in.beta[i]);
    }
    float *expected = floats_new(LENGTH * OUT_WIDTH, 0), *out = floats_new(LENGTH * OUT_WIDTH, 0);
    run_chunks(computes[0], &in, LENGTH, expected);
    for (size_t i = 0; i < OUT_WIDTH; i++)
        check_column(&in, expected, i / VALUE_DIM, i % VALUE_DIM);
    for (struct compute **compute = computes; *compute; compute++) {
        for (size_t chunk = 1; chunk < LENGTH; chunk += 6) {
            memset(out, 0, LENGTH * OUT_WIDTH * sizeof *out);
            run_chunks(*compute, &in, chunk, out);
            assert_same_floats(out, expected, LENGTH * OUT_WIDTH);
        }
    }
    floats_free(out, LENGTH * OUT_WIDTH);
    floats_free(expected, LENGTH * OUT_WIDTH);
    floats_free(in.qkv, LENGTH * STRIDE);
    floats_free(in.log_decay, LENGTH * HEADS);
    floats_free(in.beta, LENGTH * HEADS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_right_and_the_same_in_any_chunks)};
    return cmocka_run_group_tests(tests, computes_setup, computes_teardown);
}
