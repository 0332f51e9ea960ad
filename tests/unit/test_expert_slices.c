/* An expert's sums: right, and the same however its slices and tokens are dealt out. */
#include "engine/blocks/expert.h"
#include "tests/support/numbers.h"

#define MAX_TOKENS 128
#define MAX_SLICES 128

struct trial {
    struct test_matrix matrices[EXPERT_MATRIX_COUNT];
    struct expert_batch batch;
    struct expert_run whole;
    size_t n_channels, n_sums;
    uint32_t tokens[MAX_TOKENS];
    float weights[MAX_TOKENS];
    float *x;          /* the inputs, as their form keeps them */
    int64_t *expected; /* from the scalar kernels, on the whole expert */
};

static void accumulate(struct compute *compute, const struct trial *trial,
                       const struct expert_run *runs, size_t n_runs)
{
    struct error err;
    assert_true(experts_accumulate(compute, &trial->batch, runs, n_runs, &err));
}

/* The tokens are in reverse, and row 0 of the batch is not among them. */
static void trial_open(struct trial *trial, struct compute *scalar, int type, size_t hidden,
                       size_t n_channels, size_t slice_width, size_t n_tokens)
{
    *trial = (struct trial){.n_channels = n_channels, .n_sums = (n_tokens + 1) * hidden};
    trial->whole = (struct expert_run){
        .n_tokens = n_tokens, .tokens = trial->tokens, .weights = trial->weights};
    for (int i = 0; i < EXPERT_MATRIX_COUNT; i++) {
        bool down = i == EXPERT_DOWN;
        trial->matrices[i] =
            test_matrix_new(type > WEIGHT_BF16 ? type : (type + i) % (WEIGHT_BF16 + 1),
                            down ? hidden : n_channels, down ? n_channels : hidden, 0);
        trial->whole.matrices[i] = trial->matrices[i].matrix;
    }
    for (size_t t = 0; t < n_tokens; t++) {
        trial->tokens[t] = (uint32_t)(n_tokens - t);
        trial->weights[t] = random_float();
    }
    trial->expected = fenced_new(trial->n_sums * sizeof(int64_t));
    enum input_form form = expert_input_form(type, type, false);
    size_t row_bytes = input_bytes(form, hidden);
    uint8_t *inputs = fenced_new((n_tokens + 1) * row_bytes);
    trial->x = floats_new(trial->n_sums, 2);
    for (size_t row = 0; row <= n_tokens; row++) {
        input_encode(scalar, form, trial->x + row * hidden, hidden, inputs + row * row_bytes);
        round_as_form(form, trial->x + row * hidden, hidden);
    }
    trial->batch = (struct expert_batch){
        .hidden = hidden,
        .slice_width = slice_width,
        .n_rows = n_tokens + 1,
        .form = form,
        .inputs = inputs,
        .sums = trial->expected,
    };
    accumulate(scalar, trial, &trial->whole, 1);
    trial->batch.sums = fenced_new(trial->n_sums * sizeof(int64_t));
}

static void trial_close(struct trial *trial)
{
    for (int i = 0; i < EXPERT_MATRIX_COUNT; i++)
        test_matrix_free(&trial->matrices[i]);
    floats_free(trial->x, trial->n_sums);
    fenced_free(trial->batch.inputs,
                trial->batch.n_rows * input_bytes(trial->batch.form, trial->batch.hidden));
    fenced_free(trial->expected, trial->n_sums * sizeof(int64_t));
    fenced_free(trial->batch.sums, trial->n_sums * sizeof(int64_t));
}

/* Also clears the sums. */
static void assert_sums(const struct trial *trial, int64_t times)
{
    for (size_t i = 0; i < trial->n_sums; i++)
        assert_int_equal(trial->batch.sums[i], times * trial->expected[i]);
    memset(trial->batch.sums, 0, trial->n_sums * sizeof(int64_t));
}

static void check_against_doubles(const struct trial *trial)
{
    size_t hidden = trial->batch.hidden, n_channels = trial->n_channels;
    float *activations = floats_new(n_channels, 0);
    for (size_t t = 0; t < trial->whole.n_tokens; t++) {
        const float *x = trial->x + trial->tokens[t] * hidden;
        for (size_t c = 0; c < n_channels; c++) {
            double gate = plain_dot(trial->matrices[EXPERT_GATE].values + c * hidden, x, hidden);
            double up = plain_dot(trial->matrices[EXPERT_UP].values + c * hidden, x, hidden);
            activations[c] = (float)(gate / (1 + exp(-gate)) * up);
        }
        double size = sqrt(plain_dot(activations, activations, n_channels));
        /* Rounding to int8 moves the activations by at most sqrt(32) / 254 of their length, in no
         * set direction, and weights are below 1/4. */
        double error = trial->batch.form == INPUT_F32 ? 1e-6 : sqrt(32) / 254 / 4 * 2;
        for (size_t h = 0; h < hidden; h++) {
            const float *down = trial->matrices[EXPERT_DOWN].values + h * n_channels;
            assert_near((double)trial->expected[trial->tokens[t] * hidden + h] * 0x1p-28,
                        trial->weights[t] * plain_dot(down, activations, n_channels),
                        error * size + 1e-8);
        }
    }
    for (size_t h = 0; h < hidden; h++)
        assert_int_equal(trial->expected[h], 0);
    floats_free(activations, n_channels);
}

static struct expert_run channels_of(const struct trial *trial, size_t first, size_t count)
{
    struct expert_run run = trial->whole;
    size_t hidden = trial->batch.hidden;
    count = min_size(count, trial->n_channels - first);
    for (int i = 0; i < EXPERT_MATRIX_COUNT; i++)
        run.matrices[i] = i == EXPERT_DOWN
                              ? matrix_window(&run.matrices[i], 0, hidden, first, count)
                              : matrix_window(&run.matrices[i], first, count, 0, hidden);
    return run;
}

/* Random runs of slices, each with its tokens in two lots, in calls of their own. */
static void check_random_split(struct compute *compute, const struct trial *trial)
{
    for (size_t first = 0, count; first < trial->n_channels; first += count) {
        count = (1 + random_below(3)) * trial->batch.slice_width;
        struct expert_run run = channels_of(trial, first, count), rest = run;
        run.n_tokens = random_below(run.n_tokens + 1);
        rest.n_tokens -= run.n_tokens;
        rest.tokens += run.n_tokens;
        rest.weights += run.n_tokens;
        accumulate(compute, trial, &rest, 1);
        accumulate(compute, trial, &run, 1);
    }
    assert_sums(trial, 1);
}

/* Each slice with a down matrix of its own, as a store keeps them, all in one call. */
static void check_stored_slices(struct compute *compute, const struct trial *trial)
{
    const struct matrix *whole = &trial->whole.matrices[EXPERT_DOWN];
    size_t size = MAX_SLICES * matrix_bytes(whole->type, whole->rows, trial->batch.slice_width),
           n_runs = 0;
    uint8_t *store = fenced_new(size), *at = store;
    struct expert_run runs[MAX_SLICES];
    for (size_t first = 0; first < trial->n_channels; first += trial->batch.slice_width) {
        runs[n_runs] = channels_of(trial, first, trial->batch.slice_width);
        struct matrix *down = &runs[n_runs++].matrices[EXPERT_DOWN];
        struct matrix stored = matrix_view(down->type, down->rows, down->cols, at, NULL);
        for (int plane = 0; plane < PLANE_COUNT && down->planes[plane]; plane++) {
            stored.planes[plane] = at;
            for (size_t row = 0; row < plane_rows(down->type, plane, down->rows);
                 row++, at += stored.strides[plane])
                memcpy(at, down->planes[plane] + row * down->strides[plane], stored.strides[plane]);
        }
        *down = stored;
    }
    accumulate(compute, trial, runs, n_runs);
    assert_sums(trial, 1);
    fenced_free(store, size);
}

static void test_any_split_gives_the_same_sums(void **state)
{
    static const struct {
        size_t hidden, n_channels, slice_width, n_tokens;
    } shapes[] = {
        {64, 512, 128, 1},  {37, 300, 128, 2},   {70, 5, 128, 7},    {133, 389, 128, 29},
        {9, 4500, 128, 48}, {1031, 140, 32, 25}, {40, 100, 12, 101}, {11, 2700, 1280, 28},
    };
    struct compute **computes = *state;
    for (size_t i = 0; i < COUNT_OF(shapes) * WEIGHT_TYPE_COUNT; i++) {
        size_t s = i / WEIGHT_TYPE_COUNT;
        int type = (int)(i % WEIGHT_TYPE_COUNT);
        /* The fp8 types share their kernels, so they take turns. */
        if (type >= WEIGHT_FP8_TILE32 && type <= WEIGHT_FP8_ROW32 && (s + (size_t)type) % 3 != 0)
            continue;
        struct trial trial;
        trial_open(&trial, computes[0], type, shapes[s].hidden, shapes[s].n_channels,
                   round_up(shapes[s].slice_width, column_unit(type)), shapes[s].n_tokens);
        check_against_doubles(&trial);
        for (struct compute **compute = computes + 1; *compute; compute++) {
            accumulate(*compute, &trial, &trial.whole, 1);
            assert_sums(&trial, 1);
            check_random_split(*compute, &trial);
            check_stored_slices(*compute, &trial);
        }
        trial_close(&trial);
    }
}

/* One token overflows the scratch's count of pieces, and eight overflow its bytes. */
static void test_a_call_may_hold_more_than_the_scratch(void **state)
{
    static struct expert_run runs[700];
    struct compute **computes = *state;
    for (size_t n_tokens = 1; n_tokens <= 8; n_tokens += 7) {
        struct trial trial;
        trial_open(&trial, computes[0], WEIGHT_BF16, 8, 256, 128, n_tokens);
        for (size_t i = 0; i < COUNT_OF(runs); i++)
            runs[i] = trial.whole;
        for (struct compute **compute = computes + 1; *compute; compute++) {
            accumulate(*compute, &trial, runs, COUNT_OF(runs));
            accumulate(*compute, &trial, runs, 0);
            assert_sums(&trial, COUNT_OF(runs));
        }
        trial_close(&trial);
    }
}

static void test_a_wild_term_is_an_error_and_the_next_call_works(void **state)
{
    static const float wild[] = {1e12F, INFINITY, NAN};
    struct compute **computes = *state;
    struct trial trial;
    trial_open(&trial, computes[0], WEIGHT_F32, 100, 200, 128, 3);
    float weight = trial.weights[2];
    for (size_t i = 0; i < COUNT_OF(wild); i++) {
        for (struct compute **compute = computes; *compute; compute++) {
            struct error err = {0};
            trial.weights[2] = wild[i];
            assert_false(experts_accumulate(*compute, &trial.batch, &trial.whole, 1, &err));
            assert_int_equal(err.kind, ERROR_INVALID);
            memset(trial.batch.sums, 0, trial.n_sums * sizeof(int64_t));
            trial.weights[2] = weight;
            accumulate(*compute, &trial, &trial.whole, 1);
            assert_sums(&trial, 1);
        }
    }
    trial_close(&trial);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_any_split_gives_the_same_sums),
        cmocka_unit_test(test_a_call_may_hold_more_than_the_scratch),
        cmocka_unit_test(test_a_wild_term_is_an_error_and_the_next_call_works),
    };
    return cmocka_run_group_tests(tests, computes_setup, computes_teardown);
}
