#include "engine/models/mla.h"

#include "engine/kernels/vector.h"

#define MAX_HEAD_DIM 1024
#define MAX_RANK 16384
/* The references leave both norms at their class's default, not rms_norm_eps. */
#define NORM_EPS 1e-6F

struct mla mla_configure(struct binder *binder, size_t hidden)
{
    struct mla mla = {.hidden = hidden, .assumed_type = binder->assumed_type};
    struct latent_shape *shape = &mla.shape;
    shape->n_heads = config_size(binder, "num_attention_heads", REQUIRED_SIZE, MLA_MAX_HEADS);
    shape->rank = config_size(binder, "kv_lora_rank", REQUIRED_SIZE, MAX_RANK);
    shape->nope_dim = config_size(binder, "qk_nope_head_dim", REQUIRED_SIZE, MAX_HEAD_DIM);
    shape->rope_dim = config_count(binder, "qk_rope_head_dim", 0, MAX_HEAD_DIM);
    shape->value_dim = config_size(binder, "v_head_dim", REQUIRED_SIZE, MAX_HEAD_DIM);
    shape->scale = (float)(1 / sqrt((double)(shape->nope_dim + shape->rope_dim)));
    shape->cache_type = binder->request->precise ? WEIGHT_F32 : WEIGHT_F16;
    mla.q_rank = config_size(binder, "q_lora_rank", REQUIRED_SIZE, MAX_RANK);
    size_t n_kv_heads = config_size(binder, "num_key_value_heads", shape->n_heads, MLA_MAX_HEADS);
    config_require(binder, n_kv_heads == shape->n_heads,
                   "num_key_value_heads must equal num_attention_heads for this family");
    return mla;
}

static size_t query_width(const struct latent_shape *shape)
{
    return shape->n_heads * (shape->nope_dim + shape->rope_dim);
}

void mla_bind(struct binder *binder, struct mla_layer *layer, const struct mla *mla,
              const char *prefix)
{
    const struct latent_shape *shape = &mla->shape;
    enum weight_type plain = binder->assumed_type;
    layer->mla = mla;
    binder->assumed_type = mla->assumed_type;
    bind_matrix(binder, &layer->q_a, mla->q_rank, mla->hidden, "%sself_attn.q_a_proj.weight",
                prefix);
    /* It is small, and every head's keys and values pass through it. */
    bind_sensitive_matrix(binder, &layer->kv_a, shape->rank + shape->rope_dim, mla->hidden,
                          "%sself_attn.kv_a_proj_with_mqa.weight", prefix);
    bind_matrix(binder, &layer->q_b, query_width(shape), mla->q_rank, "%sself_attn.q_b_proj.weight",
                prefix);
    bind_latent_up(binder, &layer->kv_b, shape, "%sself_attn.", prefix);
    binder->assumed_type = plain;
    bind_vector(binder, &layer->q_a_norm, mla->q_rank, "%sself_attn.q_a_layernorm.weight", prefix);
    bind_vector(binder, &layer->kv_a_norm, shape->rank, "%sself_attn.kv_a_layernorm.weight",
                prefix);
    layer->cache = bind_state(binder, latent_position_bytes(shape), 1);
}

struct mla_scratch mla_scratch_new(struct step *step, const struct mla *mla)
{
    return (struct mla_scratch){
        .q_latents = step_buffer(step, mla->q_rank),
        .q = step_buffer(step, query_width(&mla->shape)),
        .latents = step_buffer(step, mla->shape.rank + mla->shape.rope_dim),
        .rows = arena_alloc(&step->arena, step->max_rows, sizeof(struct latent_row)),
    };
}

static void finish_latents(struct step *step, const struct mla_layer *layer,
                           const struct mla_scratch *scratch)
{
    for (size_t row = 0; row < step->n_rows; row++) {
        float *latent = scratch->latents + row * layer->kv_a.rows;
        vector_rms_norm(step->compute, latent, latent, layer->kv_a_norm, NORM_EPS,
                        layer->mla->shape.rank);
        scratch->rows[row] = (struct latent_row){
            .cache = sequence_region(step->rows[row].sequence, layer->cache),
            .position = step->rows[row].position,
        };
    }
}

void mla_project(struct step *step, const struct mla_layer *layer,
                 const struct mla_scratch *scratch, const float *x)
{
    const struct product products[] = {{&layer->q_a, scratch->q_latents},
                                       {&layer->kv_a, scratch->latents}};
    compute_products(step->compute, products, COUNT_OF(products), x, step->n_rows, step->precise);
    step_norm_rows(step, scratch->q_latents, scratch->q_latents, layer->q_a_norm, NORM_EPS,
                   layer->mla->q_rank);
    step_multiply(step, scratch->q, &layer->q_b, scratch->q_latents, step->n_rows);
    finish_latents(step, layer, scratch);
}

void mla_project_latents(struct step *step, const struct mla_layer *layer,
                         const struct mla_scratch *scratch, const float *x)
{
    step_multiply(step, scratch->latents, &layer->kv_a, x, step->n_rows);
    finish_latents(step, layer, scratch);
}

bool mla_attend(struct step *step, const struct mla_layer *layer, const struct mla_scratch *scratch,
                float *out, struct error *err)
{
    struct latent_batch batch = {step->n_rows, scratch->rows, out ? scratch->q : NULL,
                                 scratch->latents};
    batch.out = out;
    return latent_attention_forward(step->compute, &layer->mla->shape, &layer->kv_b, &batch, err);
}
