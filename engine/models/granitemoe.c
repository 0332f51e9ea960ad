/* IBM Granite 3.x MoE: the plain decoder with four multipliers. */
#include "engine/models/gqa.h"

#define MOE "block_sparse_moe."

static const struct ffn_names official_names = {
    .router = MOE "router.layer.weight",
    .experts = {{.gate_up = MOE "input_linear.weight", .down = MOE "output_linear.weight"}},
};

/* As transformers 5 saves them with save_original_format=False. */
static const struct ffn_names module_names = {
    .router = MOE "router.weight",
    .experts = {{.gate_up = MOE "experts.gate_up_proj", .down = MOE "experts.down_proj"}},
};

static void bind_granitemoe(struct binder *binder)
{
    struct decoder *decoder = decoder_configure(binder, "intermediate_size", 1e-6);
    struct gqa *gqa = gqa_configure(binder, decoder, (struct gqa_defaults){.theta = 10000});
    if (!gqa)
        return;
    decoder->embedding_scale = (float)config_number(binder, "embedding_multiplier", 1);
    gqa->attention.scale = (float)config_number(binder, "attention_multiplier", 1);
    decoder->ffn.residual_scale = (float)config_number(binder, "residual_multiplier", 1);
    decoder->logit_scale = (float)(1 / config_number(binder, "logits_scaling", 1));
    decoder->ffn.router.normalize = true;   /* the softmax is over the chosen experts alone */
    gqa->rotates_neighbours = binder->gguf; /* it interleaves the rows of Q and K */
    bool renamed = binder_has_tensor(binder, "model.layers.0.%s", module_names.router);
    decoder_bind(binder, decoder, renamed ? &module_names : &official_names);
}

const struct family granitemoe_family = DECODER_FAMILY("granitemoe", bind_granitemoe, NULL);
