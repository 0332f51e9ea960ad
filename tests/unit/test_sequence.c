/* Sequences of a model with recurrent state: copied, rewound, and sharing a step. The model is the
 * tiny Kimi K3, with routed experts that return their input. */
#include "engine/models/family.h"
#include "engine/models/trunk.h"
#include "tests/support/numbers.h"

#define CAPACITY 40
#define VOCAB 768

static struct source *source;
static struct model *model;
static struct compute *compute;
static struct trunk *trunk;
static struct step *step;
static struct error err;

static int open_model(void **state)
{
    (void)state;
    static const struct model_request request = {0};
    compute = compute_new(NULL, 3, &err);
    source = source_open_folder("fixtures/kimi-k3", &err);
    model = source ? model_open(source, &request, &err) : NULL;
    trunk = model && compute ? trunk_load(model, compute, &(struct trunk_request){UINT64_MAX}, &err)
                             : NULL;
    step = trunk ? step_new(model, compute, CAPACITY, false, &err) : NULL;
    return step ? 0 : -1;
}

static int close_model(void **state)
{
    (void)state;
    step_free(step);
    trunk_free(trunk);
    model_close(model);
    source_close(source);
    compute_free(compute);
    return 0;
}

/* Adds rows to the next step, up to `end`. A text is a number from which its tokens follow. */
static void add_rows(struct sequence *sequence, size_t text, size_t end)
{
    for (struct tokens *known = &sequence->tokens; known->count < end; known->count++) {
        int32_t token = known->ids[known->count] = (int32_t)((known->count + 1) * text % VOCAB);
        step->rows[step->n_rows++] = (struct step_row){sequence, known->count, token, 0};
    }
}

/* Gives the logits of one of the step's rows. */
static void run_step(size_t row, float logits[VOCAB])
{
    const struct family *family = model->family;
    struct routed *routed = &step->routed;
    assert_true(family->embed(step, &err));
    for (size_t layer = 0; layer < model->n_layers; layer++) {
        routed->bank = NO_BANK;
        assert_true(family->before_experts(step, layer, &err));
        if (routed->bank != NO_BANK) {
            memcpy(routed->outputs, routed->inputs,
                   routed->n_rows * model->banks[routed->bank].hidden * sizeof(float));
            assert_true(family->beside_experts(step, layer, &err));
        }
        assert_true(family->after_experts(step, layer, &err));
    }
    family->logits(step, row, 1, logits);
    step->n_rows = 0;
}

static void feed(struct sequence *sequence, size_t text, size_t end, float logits[VOCAB])
{
    add_rows(sequence, text, end);
    run_step(step->n_rows - 1, logits);
}

static void assert_as_afresh(const float logits[VOCAB], size_t text, size_t end)
{
    float expected[VOCAB];
    struct sequence *fresh = sequence_new(model, CAPACITY, &err);
    feed(fresh, text, end, expected);
    assert_same_floats(logits, expected, VOCAB);
    sequence_free(fresh);
}

static void assert_resumes_from(struct sequence *sequence, size_t text, size_t count)
{
    float logits[VOCAB];
    assert_int_equal(sequence->tokens.count, count);
    feed(sequence, text, 30, logits);
    assert_as_afresh(logits, text, 30);
}

static void test_sequences_in_one_step_stay_apart(void **state)
{
    (void)state;
    float logits[VOCAB];
    struct sequence *a = sequence_new(model, CAPACITY, &err);
    struct sequence *b = sequence_new(model, CAPACITY, &err);
    add_rows(a, 7, 9);
    add_rows(b, 11, 2);
    run_step(10, logits);
    assert_as_afresh(logits, 11, 2);
    add_rows(b, 11, 20);
    add_rows(a, 7, 10);
    run_step(18, logits);
    assert_as_afresh(logits, 7, 10);
    assert_resumes_from(b, 11, 20);
    sequence_free(a);
    sequence_free(b);
}

static void test_a_copy_has_its_own_state_and_snapshots(void **state)
{
    (void)state;
    float logits[VOCAB];
    struct sequence *from = sequence_new(model, CAPACITY, &err);
    struct sequence *to = sequence_new(model, 1000, &err);
    for (size_t end = 5; end <= 15; end += 5) {
        feed(from, 7, end, logits);
        sequence_snapshot(from);
    }
    feed(from, 7, 18, logits);
    feed(to, 11, 25, logits);
    sequence_snapshot(to);
    sequence_copy(to, from, from->tokens.count);
    assert_memory_equal(to->tokens.ids, from->tokens.ids, 18 * sizeof(int32_t));
    sequence_free(from);

    sequence_rewind(to, 18);
    assert_resumes_from(to, 7, 18);
    sequence_rewind(to, 15);
    assert_resumes_from(to, 7, 15);
    sequence_rewind(to, 14);
    assert_resumes_from(to, 7, 10);
    sequence_recover(to);
    assert_resumes_from(to, 7, 10);
    sequence_rewind(to, 9);
    assert_resumes_from(to, 11, 0);
    sequence_free(to);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_sequences_in_one_step_stay_apart),
        cmocka_unit_test(test_a_copy_has_its_own_state_and_snapshots),
    };
    return cmocka_run_group_tests(tests, open_model, close_model);
}
