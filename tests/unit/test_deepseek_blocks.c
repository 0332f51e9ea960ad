/* The packed caches against values worked out from the formats, and the indexer against sorting,
 * at lengths that the tiny models do not reach. */
#include "engine/blocks/indexer.h"
#include "tests/support/numbers.h"

static void assert_rounds_to(struct compute **computes, struct packing packing, const float *values,
                             const float *expected)
{
    for (struct compute **compute = computes; *compute; compute++) {
        float rounded[PACKING_MAX_WIDTH];
        memcpy(rounded, values, packing.width * sizeof *values);
        packing_round(*compute, &packing, rounded);
        assert_same_floats(rounded, expected, packing.width);
    }
}

static void test_fp8_scales_each_block_by_a_power_of_two(void **state)
{
    /* 449 needs the scale 2, under which the finest step is 2^-8. 17 and 19 are ties. */
    const float values[35] = {449, 17, -19, 0x1p-9F, 0x3p-9F, [32] = 0x1p-9F, 1e-12F, 1.001F};
    const float expected[35] = {448, 16, -20, 0, 0x1p-7F, [32] = 0x1p-9F, 0, 1};
    assert_rounds_to(*state, (struct packing){PACKING_FP8, 35, 0}, values, expected);
    /* In a block of 64, value 32 shares that scale. */
    const float wide[35] = {448, 16, -20, 0, 0x1p-7F, [32] = 0, 0, 1};
    assert_rounds_to(*state, (struct packing){PACKING_FP8_WIDE, 35, 1}, values, wide);
}

static void test_fp4_ties_go_to_the_even_code(void **state)
{
    const float values[33] = {6, 0.25F, 0.75F, 1.25F, 1.75F, -2.5F, 3.5F, 5, [32] = 6.5F};
    const float expected[33] = {6, 0, 1, 1, 2, -2, 4, 4, [32] = 6};
    assert_rounds_to(*state, (struct packing){PACKING_FP4, 33, 0}, values, expected);
}

static void test_fine_fp4_has_an_fp8_scale_for_sixteen(void **state)
{
    /* 7 / 6 rounds down to 1.125, so 7 saturates. The last block has the least scale, 2^-9. */
    const float values[33] = {7, -2.3F, 0.5F, [16] = 60, 14, [32] = 0.001F};
    const float expected[33] = {6.75F, -2.25F, 0.5625F, [16] = 60, 15, [32] = 0x1p-10F};
    assert_rounds_to(*state, (struct packing){PACKING_FP4_FINE, 33, 0}, values, expected);
}

static void test_packed_sizes_of_the_real_model(void **state)
{
    (void)state;
    assert_int_equal(packing_bytes(&(struct packing){PACKING_FP8, 512, 0}), 528);
    assert_int_equal(packing_bytes(&(struct packing){PACKING_FP4_FINE, 512, 0}), 288);
    assert_int_equal(packing_bytes(&(struct packing){PACKING_FP4, 128, 0}), 68);
}

enum {
    N_KEYS = 2603,
    N_HEADS = 34,
    DIM = 5,
    TOP_K = 100,
    BLOCK = 8,
    TOP_BLOCKS = 90,
    N_ROWS = 7
};

/* Marks the `top` best of those allowed, one at a time, and the earliest among equals. */
static void mark_best(const double *scores, const bool *allowed, size_t count, size_t top,
                      bool *marked)
{
    memset(marked, 0, count * sizeof *marked);
    for (size_t taken = 0; taken < top; taken++) {
        size_t best = count;
        for (size_t i = 0; i < count; i++)
            if ((!allowed || allowed[i]) && !marked[i] &&
                (best == count || scores[i] > scores[best]))
                best = i;
        if (best < count)
            marked[best] = true;
    }
}

static void assert_selects(const struct selection *selection, const bool *marked, size_t count)
{
    size_t next = 0;
    for (size_t i = 0; i < count; i++)
        if (marked[i])
            assert_int_equal(selection->ids[next++], i);
    assert_int_equal(selection->count, next);
}

static void check_row(const struct indexer_row *row, enum indexer_role role)
{
    static double scores[N_KEYS], block_scores[N_KEYS];
    static bool allowed[N_KEYS], marked[N_KEYS];
    size_t count = row->n_keys, n_blocks = divide_up(count, BLOCK);
    for (size_t i = 0; i < count; i++) {
        float key[DIM];
        memcpy(key, row->keys + i * sizeof key, sizeof key);
        scores[i] = 0;
        for (size_t head = 0; head < N_HEADS; head++)
            scores[i] +=
                row->weights[head] * fmax(plain_dot(row->queries + head * DIM, key, DIM), 0);
        block_scores[i / BLOCK] = i % BLOCK ? fmax(block_scores[i / BLOCK], scores[i]) : scores[i];
        allowed[i] = role != INDEXER_HELD;
        for (size_t b = 0; b < row->blocks->count; b++)
            allowed[i] |= row->blocks->ids[b] == i / BLOCK;
    }
    mark_best(scores, allowed, count, TOP_K, marked);
    assert_selects(row->entries, marked, count);
    if (role == INDEXER_NOMINATES && count > 0) {
        block_scores[n_blocks - 1] = INFINITY;
        mark_best(block_scores, NULL, n_blocks, TOP_BLOCKS, marked);
        assert_selects(row->blocks, marked, n_blocks);
    }
}

/* Small whole numbers make every score exact, and many of them equal. */
static void fill_whole(float *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        values[i] = (float)random_below(5) - 2;
}

static void test_indexer_agrees_with_sorting(void **state)
{
    static float keys[N_KEYS * DIM], queries[N_HEADS * DIM], weights[N_HEADS];
    static uint32_t entry_ids[N_ROWS][TOP_K], block_ids[N_ROWS][TOP_BLOCKS];
    const size_t lengths[N_ROWS] = {0, 1, TOP_K, TOP_K + 1, N_KEYS, 721, 1024};
    const struct indexer_shape shape = {N_HEADS, DIM,        TOP_K,
                                        BLOCK,   TOP_BLOCKS, {PACKING_F32, DIM, 0}};
    fill_whole(keys, COUNT_OF(keys));
    for (struct compute **compute = *state; *compute; compute++) {
        struct selection entries[N_ROWS], blocks[N_ROWS];
        struct indexer_row rows[N_ROWS];
        for (size_t i = 0; i < N_ROWS; i++) {
            entries[i] = (struct selection){entry_ids[i], 0};
            blocks[i] = (struct selection){block_ids[i], 0};
            rows[i] = (struct indexer_row){(const uint8_t *)keys, lengths[i], queries, weights,
                                           &entries[i],           &blocks[i]};
        }
        for (enum indexer_role role = INDEXER_FREE; role <= INDEXER_HELD; role++) {
            struct error err;
            fill_whole(queries, COUNT_OF(queries));
            fill_whole(weights, COUNT_OF(weights));
            assert_true(indexer_select(*compute, &shape, role, rows, N_ROWS, &err));
            for (size_t i = 0; i < N_ROWS; i++)
                check_row(&rows[i], role);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_fp8_scales_each_block_by_a_power_of_two),
        cmocka_unit_test(test_fp4_ties_go_to_the_even_code),
        cmocka_unit_test(test_fine_fp4_has_an_fp8_scale_for_sixteen),
        cmocka_unit_test(test_packed_sizes_of_the_real_model),
        cmocka_unit_test(test_indexer_agrees_with_sorting),
    };
    return cmocka_run_group_tests(tests, computes_setup, computes_teardown);
}
