#include "engine/kernels/vector.h"
#include "engine/models/deepseek/scratch.h"

static void tap_slot(struct step *step, size_t slot, const void *context)
{
    const struct deepseek *net = step->model->weights;
    const struct scratch *scratch = step->scratch;
    size_t tap = scratch->active[slot] * dspark_of(step->model)->n_taps + *(const size_t *)context;
    float shares[HYPER_MAX_STREAMS];
    for (size_t i = 0; i < net->hyper.n_streams; i++)
        shares[i] = 1 / (float)net->hyper.n_streams;
    hyper_collapse(step->compute, &net->hyper, carried_in(step, slot)->streams, shares,
                   scratch->taps + tap * net->hidden);
}

void dspark_tap(struct step *step, size_t layer_id)
{
    const struct dspark *dspark = dspark_of(step->model);
    for (size_t tap = 0; dspark && tap < dspark->n_taps; tap++)
        if (dspark->tapped_layers[tap] == layer_id)
            deepseek_each_slot(step, tap_slot, &tap);
}

/* Every layer sees the rows that the stages' windows need, so all of those were tapped. */
static bool observe(struct step *step, struct error *err)
{
    (void)err;
    const struct deepseek *net = step->model->weights;
    const struct dspark *dspark = dspark_of(step->model);
    struct scratch *scratch = step->scratch;
    size_t first_stage = step->model->n_layers, width = dspark->main_proj.cols;
    scratch->n_active = 0;
    for (size_t row = 0; row < step->n_rows; row++) {
        if (!deepseek_needs_input(step, first_stage, &step->rows[row]))
            continue;
        memmove(scratch->taps + scratch->n_active * width, scratch->taps + row * width,
                width * sizeof(float));
        scratch->active[scratch->n_active++] = row;
    }
    step_multiply(step, scratch->x, &dspark->main_proj, scratch->taps, scratch->n_active);
    step_rms_norm(step, scratch->x, scratch->x, dspark->main_norm, net->eps, scratch->n_active,
                  net->hidden);
    for (size_t stage = 0; stage < dspark->head.n_layers; stage++)
        deepseek_fill_window(step, first_stage + stage);
    return true;
}

static void embed(struct step *step)
{
    const struct dspark *dspark = dspark_of(step->model);
    for (size_t row = 0; row < step->n_rows; row++)
        if (row % dspark->head.block > 0)
            step->rows[row].token = dspark->noise_token;
    deepseek_embed_rows(step);
}

static void logits(struct step *step, size_t first, size_t n_rows, float *out)
{
    deepseek_project_logits(step, dspark_of(step->model)->final_norm, first, n_rows, out);
}

static float refine(struct step *step, size_t row, int32_t previous, float *row_logits)
{
    const struct deepseek *net = step->model->weights;
    const struct dspark *dspark = dspark_of(step->model);
    const struct scratch *scratch = step->scratch;
    const struct carried *carried = &scratch->carried[row];
    float *joined = scratch->wide, *embedding = joined + net->hidden, log_odds;
    hyper_collapse(step->compute, &net->hyper, carried->streams, carried->mix.pre, joined);
    compute_decode_row(step->compute, &dspark->markov_embedding, (size_t)previous, embedding);
    step_multiply(step, scratch->markov_logits, &dspark->markov_head, embedding, 1);
    vector_add_scaled(step->compute, row_logits, scratch->markov_logits, 1, step->model->vocab);
    step_multiply(step, &log_odds, &dspark->confidence, joined, 1);
    return log_odds;
}

struct draft_head dspark_head(size_t n_stages, size_t block)
{
    return (struct draft_head){
        .n_layers = n_stages,
        .block = block,
        .max_passes = 1,
        .observe = observe,
        .embed = embed,
        .logits = logits,
        .refine = refine,
    };
}
