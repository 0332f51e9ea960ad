/* Steps that the command line cannot make or see into: several sequences in one, and the rows that
 * the prefill shortcut leaves out. Simple functions stand in for the experts and the tables. */
#include "engine/models/family.h"
#include "engine/models/trunk.h"
#include "tests/support/numbers.h"

enum {
    LENGTH = 150,
    MAX_ROWS = 64,
    MAX_VOCAB = 512,
    MAX_LAYERS = 8,
    MAX_TABLE_ROWS = 1024
};

struct rig {
    struct table_reader reader;
    uint64_t requested[MODEL_MAX_TABLES][MAX_TABLE_ROWS];
    size_t n_requested[MODEL_MAX_TABLES];
    struct source *source;
    struct model *model;
    struct trunk *trunk;
    struct step *step;
    size_t n_routed[MAX_LAYERS]; /* the rows that each layer has sent to its experts */
};

static bool request(struct table_reader *reader, int table, const uint64_t *rows, size_t count,
                    struct error *err)
{
    (void)err;
    struct rig *rig = (struct rig *)reader;
    assert_int_equal(rig->n_requested[table], 0);
    assert_in_range(count, 1, MAX_TABLE_ROWS);
    memcpy(rig->requested[table], rows, count * sizeof *rows);
    rig->n_requested[table] = count;
    return true;
}

static bool collect(struct table_reader *reader, int table, float *out, struct error *err)
{
    (void)err;
    struct rig *rig = (struct rig *)reader;
    size_t cols = rig->model->banks[rig->model->n_banks + (size_t)table].hidden;
    for (size_t i = 0; i < rig->n_requested[table] * cols; i++)
        out[i] = (float)(rig->requested[table][i / cols] * (i % cols + 1) % 13) / 6 - 1;
    rig->n_requested[table] = 0;
    return true;
}

static void rig_open(struct rig *rig, const char *folder, struct compute *compute, bool precise)
{
    struct error err;
    *rig = (struct rig){.reader = {request, collect}, .source = source_open_folder(folder, &err)};
    assert_non_null(rig->source);
    rig->model = model_open(rig->source, &(struct model_request){.precise = precise}, &err);
    assert_non_null(rig->model);
    rig->step = step_new(rig->model, compute, MAX_ROWS, precise, &err);
    rig->trunk = trunk_load(rig->model, compute, &(struct trunk_request){GIB}, &err);
    assert_true(rig->step && rig->trunk && rig->model->family->load(rig->model, &err));
    rig->step->tables = &rig->reader;
}

static void rig_close(struct rig *rig)
{
    step_free(rig->step);
    trunk_free(rig->trunk);
    model_close(rig->model);
    source_close(rig->source);
}

static struct sequence *random_sequence(const struct rig *rig, long seed)
{
    struct error err;
    struct sequence *sequence = sequence_new(rig->model, LENGTH, &err);
    assert_non_null(sequence);
    srand48(seed);
    for (size_t i = 0; i < LENGTH; i++)
        sequence->tokens.ids[i] = (int32_t)random_below(rig->model->vocab);
    return sequence;
}

static void add_rows(struct step *step, struct sequence *sequence, size_t count,
                     size_t first_wanted)
{
    struct tokens *tokens = &sequence->tokens;
    for (; count > 0 && tokens->count < LENGTH; count--, tokens->count++)
        step->rows[step->n_rows++] =
            (struct step_row){sequence, tokens->count, tokens->ids[tokens->count], first_wanted};
}

static void run_experts(const struct routed *routed, size_t hidden)
{
    for (size_t i = 0; i < routed->n_rows * hidden; i++) {
        const struct route *best = &routed->routes[i / hidden * routed->top_k];
        routed->outputs[i] = routed->inputs[i] * best->weight / (float)(best->expert + 1);
    }
}

static void run_step(struct rig *rig)
{
    struct step *step = rig->step;
    const struct family *family = rig->model->family;
    struct error err;
    assert_true(family->embed(step, &err));
    for (size_t layer = 0; layer < rig->model->n_layers; layer++) {
        step->routed.bank = NO_BANK;
        assert_true(family->before_experts(step, layer, &err));
        if (step->routed.bank != NO_BANK) {
            if (layer + 1 < rig->model->n_layers)
                family->guess_routes(step, layer);
            assert_true(family->beside_experts(step, layer, &err));
            run_experts(&step->routed, rig->model->banks[step->routed.bank].hidden);
            rig->n_routed[layer] += step->routed.n_rows;
        }
        assert_true(family->after_experts(step, layer, &err));
    }
}

typedef float sequence_logits[LENGTH][MAX_VOCAB];

static void decode_alone(struct rig *rig, long seed, sequence_logits logits)
{
    struct sequence *sequence = random_sequence(rig, seed);
    for (size_t position = 0; position < LENGTH; position++) {
        rig->step->n_rows = 0;
        add_rows(rig->step, sequence, 1, 0);
        run_step(rig);
        rig->model->family->logits(rig->step, 0, 1, logits[position]);
    }
    sequence_free(sequence);
}

/* Two sequences share their steps in uneven parts. Every wanted row must have the bits that it has
 * when its sequence is decoded alone. */
static void check_together(struct rig *rig, const size_t first_wanted[2])
{
    static sequence_logits expected[2];
    struct sequence *sequences[2];
    for (long i = 0; i < 2; i++) {
        decode_alone(rig, i, expected[i]);
        sequences[i] = random_sequence(rig, i);
    }
    memset(rig->n_routed, 0, sizeof rig->n_routed);
    struct step *step = rig->step;
    while (sequences[0]->tokens.count < LENGTH || sequences[1]->tokens.count < LENGTH) {
        step->n_rows = 0;
        for (size_t i = 0; i < 2; i++)
            add_rows(step, sequences[i], 1 + random_below(MAX_ROWS / 2), first_wanted[i]);
        run_step(rig);
        for (size_t row = 0; row < step->n_rows; row++) {
            const struct step_row *at = &step->rows[row];
            float logits[MAX_VOCAB];
            if (at->position < at->first_wanted)
                continue;
            rig->model->family->logits(step, row, 1, logits);
            assert_same_floats(logits, expected[at->sequence == sequences[1]][at->position],
                               rig->model->vocab);
        }
    }
    sequence_free(sequences[0]);
    sequence_free(sequences[1]);
}

static void check_family(struct compute **computes, const char *folder, const size_t *n_routed)
{
    while (computes[1])
        computes++;
    for (int precise = 0; precise < 2; precise++) {
        static struct rig rig;
        rig_open(&rig, folder, *computes, precise);
        check_together(&rig, (size_t[]){LENGTH - 1, LENGTH - 20});
        for (size_t layer = 0; layer < rig.model->n_layers; layer++)
            assert_int_equal(rig.n_routed[layer], n_routed[layer]);
        rig_close(&rig);
    }
}

/* 21 rows are wanted. Layer 4 is the last KV source, and each later window reaches back 15 more
 * positions in each sequence. */
static void test_v41_skips_rows_and_changes_no_bit(void **state)
{
    check_family(*state, "fixtures/deepseek_v41", (size_t[]){300, 300, 300, 300, 81, 51, 21});
}

/* The last layer has a memory of its own, so only its outputs can be left out. */
static void test_v4_skips_rows_and_changes_no_bit(void **state)
{
    check_family(*state, "fixtures/deepseek_v4", (size_t[]){300, 300, 300, 21});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_v41_skips_rows_and_changes_no_bit),
        cmocka_unit_test(test_v4_skips_rows_and_changes_no_bit),
    };
    return cmocka_run_group_tests(tests, computes_setup, computes_teardown);
}
