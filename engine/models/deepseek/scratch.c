#include "engine/models/deepseek/scratch.h"

static void *per_row(struct step *step, size_t bytes)
{
    return arena_alloc(&step->arena, step->max_rows, bytes);
}

static struct carried *prepare_carried(struct step *step)
{
    const struct deepseek *net = step->model->weights;
    size_t streams_width = net->hyper.n_streams * net->hidden;
    size_t n_turns = 2 * net->memory_rope.n_pairs;
    size_t n_ids = net->indexer.top_k + net->indexer.top_blocks;
    struct carried *carried = per_row(step, sizeof *carried);
    float *streams = step_buffer(step, streams_width), *turns = step_buffer(step, 2 * n_turns);
    uint32_t *ids = per_row(step, n_ids * sizeof *ids);
    for (size_t row = 0; row < step->max_rows && !step->arena.failed; row++)
        carried[row] = (struct carried){
            .streams = streams + row * streams_width,
            .window_turns = turns + 2 * row * n_turns,
            .memory_turns = turns + (2 * row + 1) * n_turns,
            .entries = {.ids = ids + row * n_ids},
            .blocks = {.ids = ids + row * n_ids + net->indexer.top_k},
        };
    return carried;
}

void *deepseek_prepare(struct step *step)
{
    const struct deepseek *net = step->model->weights;
    const struct deepseek_layer *first = &net->layers[0];
    size_t hidden = net->hidden, key_dim = net->indexer.head_dim;
    size_t pooled_width = max_size(net->attention.head_dim, key_dim);
    struct scratch *scratch = arena_alloc(&step->arena, 1, sizeof *scratch);
    if (scratch)
        *scratch = (struct scratch){
            .carried = prepare_carried(step),
            .window_items = per_row(step, packing_bytes(&net->attention.window_packing)),
            .active = per_row(step, sizeof(size_t)),
            .collapsed = step_buffer(step, hidden),
            .x = step_buffer(step, hidden),
            .update = step_buffer(step, hidden),
            .shared_update = step_buffer(step, hidden),
            .guess = step_buffer(step, hidden),
            .wide =
                step_buffer(step, max_size(first->wq_b.rows, (net->hyper.n_streams + 1) * hidden)),
            .logits = step_buffer(step, max_size(first->gate.rows, hyper_logit_count(&net->hyper))),
            .table_rows = step_buffer(step, net->engram_columns * net->engram_head_dim),
            .kv = step_buffer(step, 2 * pooled_width),
            .gates = step_buffer(step, 2 * pooled_width),
            .latents = step_buffer(step, pooled_width),
            .keys = step_buffer(step, key_dim),
            .q_low_rank = step_buffer(step, net->q_lora_rank),
            .index_queries = step_buffer(step, net->indexer.n_heads * key_dim),
            .index_weights = step_buffer(step, net->indexer.n_heads),
            .group_in = step_buffer(step, first->wo_a.cols),
            .group_out = step_buffer(step, first->wo_a.rows),
            .o_low_rank = step_buffer(step, first->wo_a.rows),
            .table_row_ids = per_row(step, net->engram_columns * sizeof(uint64_t)),
            .indexer_rows = per_row(step, sizeof(struct indexer_row)),
            .attention_rows = per_row(step, sizeof(struct sparse_attention_row)),
            .shared = shared_expert_scratch_new(&step->arena, step->max_rows, hidden),
        };
    const struct dspark *dspark = dspark_of(step->model);
    if (scratch && dspark) {
        scratch->taps = step_buffer(step, dspark->main_proj.cols);
        scratch->markov_logits = arena_alloc(&step->arena, step->model->vocab, sizeof(float));
    }
    return scratch;
}

struct slot_job {
    void (*task)(struct step *, size_t, const void *);
    const void *context;
};

static void run_slot(struct step *step, size_t slot, const void *context)
{
    const struct slot_job *job = context;
    if (slot < ((const struct scratch *)step->scratch)->n_active)
        job->task(step, slot, job->context);
}

void deepseek_each_slot(struct step *step, void (*task)(struct step *, size_t, const void *),
                        const void *context)
{
    step_each_row(step, run_slot, &(struct slot_job){task, context});
}

/* Past the last layer that writes a memory, a position reaches later ones only through windows,
 * each of which carries it window - 1 positions on. So a long prompt's early rows can be left out
 * of those layers, and no bit of a wanted logit changes. */
static bool reaches_wanted(const struct step *step, size_t n_windows, const struct step_row *row)
{
    const struct deepseek *net = step->model->weights;
    return row->position + n_windows * (net->attention.window - 1) >= row->first_wanted;
}

static bool model_needs(const struct step *step, size_t layer_id, const struct step_row *row)
{
    const struct deepseek *net = step->model->weights;
    return layer_id <= net->last_writer ||
           reaches_wanted(step, step->model->n_layers - layer_id, row);
}

bool deepseek_needs_input(const struct step *step, size_t layer_id, const struct step_row *row)
{
    return layer_id < step->model->n_layers ? model_needs(step, layer_id, row)
                                            : reaches_wanted(step, 1, row);
}

bool deepseek_needs_output(const struct step *step, size_t layer_id, const struct step_row *row)
{
    return layer_id >= step->model->n_layers || model_needs(step, layer_id + 1, row);
}
