#include "engine/models/decoder.h"

#include "engine/kernels/vector.h"

#include <stdio.h>

/* ---- Binding ---- */

const struct ffn_names decoder_usual_names = {
    .router = "mlp.gate.weight",
    .experts = FFN_USUAL_EXPERTS,
};

struct decoder *decoder_configure(struct binder *binder, const char *expert_width_keys,
                                  double default_eps)
{
    struct model *model = binder->model;
    struct decoder *decoder = model->weights = binder_alloc(binder, 1, sizeof *decoder);
    if (!decoder)
        return NULL;
    model->vocab = config_size(binder, "vocab_size", REQUIRED_SIZE, 1 << 24);
    model->n_layers = config_size(binder, "num_hidden_layers", REQUIRED_SIZE, MODEL_MAX_BANKS);
    model->max_positions = config_size(binder, "max_position_embeddings", 4096, 1 << 24);
    decoder->prefix = "model.";
    decoder->ffn = ffn_configure(binder, "num_experts|num_local_experts|n_routed_experts",
                                 expert_width_keys, default_eps);
    decoder->embedding_scale = decoder->logit_scale = 1;
    decoder->tied = config_flag(binder, "tie_word_embeddings", false);
    decoder->layers = binder_alloc(binder, model->n_layers + 1, sizeof *decoder->layers);
    return binder->failed ? NULL : decoder;
}

void decoder_bind_layer(struct binder *binder, const struct decoder *decoder, size_t id,
                        const char *prefix)
{
    struct decoder_layer *layer = &decoder->layers[id];
    const struct mixer *mixer = &decoder->mixers[layer->mixer];
    bind_norm(binder, &layer->mixer_norm, decoder->ffn.hidden, "%sinput_layernorm.weight", prefix);
    layer->mixer_weights = mixer->kind->bind(binder, mixer->shape, prefix, id);
    ffn_bind(binder, &layer->ffn, &decoder->ffn, decoder->names, prefix, layer->dense_width);
}

void decoder_bind(struct binder *binder, struct decoder *decoder, const struct ffn_names *names)
{
    const struct model *model = binder->model;
    size_t hidden = decoder->ffn.hidden;
    decoder->names = names;
    /* A tied embedding is also the head, and so is read whole for every token. */
    (decoder->tied ? bind_matrix : bind_lookup)(binder, &decoder->embedding, model->vocab, hidden,
                                                "%sembed_tokens.weight", decoder->prefix);
    for (size_t id = 0; id < model->n_layers && !binder->failed; id++) {
        char prefix[64];
        snprintf(prefix, sizeof prefix, "%slayers.%zu.", decoder->prefix, id);
        decoder_bind_layer(binder, decoder, id, prefix);
    }
    bind_norm(binder, &decoder->final_norm, hidden, "%snorm.weight", decoder->prefix);
    if (!decoder->tied)
        bind_matrix(binder, &decoder->own_head, model->vocab, hidden, "lm_head.weight");
}

/* ---- The forward pass ---- */

void *decoder_prepare(struct step *step)
{
    const struct decoder *decoder = step->model->weights;
    size_t dense_width = 0;
    for (size_t id = 0; id < step->model->n_layers; id++)
        dense_width = max_size(dense_width, decoder->layers[id].dense_width);
    struct decoder_scratch *scratch = arena_alloc(&step->arena, 1, sizeof *scratch);
    if (!scratch)
        return NULL;
    *scratch = (struct decoder_scratch){
        .stream = step_buffer(step, decoder->ffn.hidden),
        .normed = step_buffer(step, decoder->ffn.hidden),
        .update = step_buffer(step, decoder->ffn.hidden),
        .ffn = ffn_scratch_new(step, &decoder->ffn, dense_width),
    };
    if (step->model->extras[EXTRA_DRAFTER].weights) {
        scratch->joined = step_buffer(step, 2 * decoder->ffn.hidden);
        scratch->head_rows = arena_alloc(&step->arena, step->max_rows, sizeof(struct step_row));
    }
    for (size_t i = 0; i < DECODER_MAX_MIXERS && decoder->mixers[i].kind; i++)
        scratch->mixers[i] = decoder->mixers[i].kind->prepare(step, decoder->mixers[i].shape);
    return scratch;
}

static void embed_row(struct step *step, size_t row, const void *context)
{
    const struct decoder *decoder = context;
    const struct decoder_scratch *scratch = step->scratch;
    float *stream = scratch->stream + row * decoder->ffn.hidden;
    compute_decode_row(step->compute, &decoder->embedding, (size_t)step->rows[row].token, stream);
    vector_scale(step->compute, stream, stream, decoder->embedding_scale, decoder->ffn.hidden);
}

bool decoder_embed(struct step *step, struct error *err)
{
    (void)err;
    const struct decoder *decoder = step->model->weights;
    const struct decoder_scratch *scratch = step->scratch;
    step_each_row(step, embed_row, decoder);
    for (size_t i = 0; i < DECODER_MAX_MIXERS && decoder->mixers[i].kind; i++)
        if (decoder->mixers[i].kind->begin)
            decoder->mixers[i].kind->begin(step, decoder->mixers[i].shape, scratch->mixers[i]);
    return true;
}

static void add_update_row(struct step *step, size_t row, const void *context)
{
    const struct ffn_shape *shape = context;
    const struct decoder_scratch *scratch = step->scratch;
    size_t at = row * shape->hidden;
    vector_add_scaled(step->compute, scratch->stream + at, scratch->update + at,
                      shape->residual_scale, shape->hidden);
}

bool decoder_before_experts(struct step *step, size_t layer_id, struct error *err)
{
    const struct decoder *decoder = step->model->weights;
    const struct decoder_layer *layer = &decoder->layers[layer_id];
    const struct mixer_kind *mixer = decoder->mixers[layer->mixer].kind;
    const struct decoder_scratch *scratch = step->scratch;
    step_norm_rows(step, scratch->normed, scratch->stream, layer->mixer_norm, decoder->ffn.eps,
                   decoder->ffn.hidden);
    if (!mixer->mix(step, layer->mixer_weights, scratch->mixers[layer->mixer], scratch->normed,
                    scratch->update, err))
        return false;
    step_each_row(step, add_update_row, &decoder->ffn);
    ffn_before_experts(step, &layer->ffn, scratch->ffn, scratch->stream);
    return true;
}

static const struct ffn *ffn_of(const struct step *step, size_t layer_id)
{
    const struct decoder *decoder = step->model->weights;
    return &decoder->layers[layer_id].ffn;
}

bool decoder_beside_experts(struct step *step, size_t layer_id, struct error *err)
{
    const struct decoder_scratch *scratch = step->scratch;
    return ffn_beside_experts(step, ffn_of(step, layer_id), scratch->ffn, err);
}

void decoder_guess_routes(struct step *step, size_t layer_id)
{
    const struct decoder_scratch *scratch = step->scratch;
    ffn_guess_routes(step, ffn_of(step, layer_id + 1), scratch->ffn, scratch->stream);
}

bool decoder_after_experts(struct step *step, size_t layer_id, struct error *err)
{
    (void)err;
    const struct decoder_scratch *scratch = step->scratch;
    ffn_after_experts(step, ffn_of(step, layer_id), scratch->ffn, scratch->stream);
    return true;
}

void decoder_project_logits(struct step *step, const float *norm, size_t first, size_t n_rows,
                            float *out)
{
    const struct decoder *decoder = step->model->weights;
    const struct decoder_scratch *scratch = step->scratch;
    size_t hidden = decoder->ffn.hidden;
    step_rms_norm(step, scratch->normed, scratch->stream + first * hidden, norm, decoder->ffn.eps,
                  n_rows, hidden);
    step_multiply(step, out, decoder->tied ? &decoder->embedding : &decoder->own_head,
                  scratch->normed, n_rows);
    vector_scale(step->compute, out, out, decoder->logit_scale, n_rows * step->model->vocab);
}

void decoder_logits(struct step *step, size_t first, size_t n_rows, float *out)
{
    const struct decoder *decoder = step->model->weights;
    decoder_project_logits(step, decoder->final_norm, first, n_rows, out);
}
