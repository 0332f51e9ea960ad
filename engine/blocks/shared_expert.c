#include "engine/blocks/shared_expert.h"

#include "engine/blocks/bank.h"

struct shared_expert_scratch shared_expert_scratch_new(struct arena *arena, size_t max_rows,
                                                       size_t hidden)
{
    size_t row_bytes = 0;
    for (int form = 0; form < INPUT_FORM_COUNT; form++)
        row_bytes = max_size(row_bytes, input_bytes((enum input_form)form, hidden));
    struct shared_expert_scratch scratch = {
        .inputs = arena_alloc(arena, max_rows, row_bytes),
        .sums = arena_alloc(arena, max_rows, hidden * sizeof *scratch.sums),
        .tokens = arena_alloc(arena, max_rows, sizeof *scratch.tokens),
        .weights = arena_alloc(arena, max_rows, sizeof *scratch.weights),
    };
    for (size_t row = 0; !arena->failed && row < max_rows; row++) {
        scratch.tokens[row] = (uint32_t)row;
        scratch.weights[row] = 1;
    }
    return scratch;
}

static size_t codes_bytes(const struct matrix *matrix)
{
    return matrix->rows * plane_row_bytes(matrix->type, PLANE_CODES, matrix->cols);
}

/* Matrices that are not in memory are gathered as many slices at a time as the feed has room for,
 * which changes no sum. */
static bool accumulate(struct compute *compute, const struct expert_batch *batch,
                       const struct bank *bank, const struct expert_run *whole, struct error *err)
{
    const struct weight_feed *feed = NULL;
    size_t slice_bytes = 0;
    for (int which = 0; which < EXPERT_MATRIX_COUNT; which++) {
        const struct weight_feed *its = compute_feed_of(compute, &whole->matrices[which]);
        if (!its)
            continue;
        const struct matrix slice = bank_window(bank, which, &whole->matrices[which], 0, 1);
        slice_bytes += codes_bytes(&slice);
        feed = its;
    }
    size_t count = feed ? feed->room_bytes / max_size(slice_bytes, 1) : 0;
    if (count == 0)
        return experts_accumulate(compute, batch, whole, 1, err);
    for (size_t first = 0; first * batch->slice_width < bank->width; first += count) {
        struct expert_run run = *whole;
        uint8_t *room = feed->room;
        for (int which = 0; which < EXPERT_MATRIX_COUNT; which++) {
            struct matrix *part = &run.matrices[which];
            *part = bank_window(bank, which, &whole->matrices[which], first, count);
            if (compute_feed_of(compute, part)) {
                *part = compute_gather(compute, part, room);
                room += codes_bytes(part);
            }
        }
        if (!experts_accumulate(compute, batch, &run, 1, err))
            return false;
    }
    return true;
}

bool shared_expert_forward(struct compute *compute, const struct shared_expert *expert,
                           const struct shared_expert_scratch *scratch, const float *x,
                           size_t n_rows, bool precise, float *out, struct error *err)
{
    struct expert_run run = {
        .n_tokens = n_rows, .tokens = scratch->tokens, .weights = scratch->weights};
    struct bank bank = {.width = (uint32_t)expert->matrices[EXPERT_GATE].rows};
    for (int which = 0; which < EXPERT_MATRIX_COUNT; which++) {
        run.matrices[which] = expert->matrices[which];
        bank.types[which] = expert->matrices[which].type;
    }
    size_t hidden = expert->matrices[EXPERT_GATE].cols;
    const struct expert_batch batch = {
        .activation = expert->activation,
        .hidden = hidden,
        .slice_width = bank_slice_width(&bank),
        .precise = precise,
        .n_rows = n_rows,
        .form = expert_input_form(bank.types[EXPERT_GATE], bank.types[EXPERT_UP], precise),
        .inputs = scratch->inputs,
        .sums = scratch->sums,
    };
    for (size_t row = 0; row < n_rows; row++)
        input_encode(compute, batch.form, x + row * hidden, hidden,
                     scratch->inputs + row * input_bytes(batch.form, hidden));
    memset(scratch->sums, 0, n_rows * hidden * sizeof *scratch->sums);
    if (!accumulate(compute, &batch, &bank, &run, err))
        return false;
    fixed_to_float(compute, scratch->sums, n_rows * hidden, out);
    return true;
}
