/* The text path of Qwen3.5 and Qwen3.6 MoE. Most layers are Gated DeltaNet, and the rest gated
 * attention that rotates part of each head. Every layer has experts, and a gated shared one.
 *
 * The rotation has three axes, for time, height and width. Text has the same position on all three,
 * which makes it the usual one. */
#include "engine/models/delta_net.h"
#include "engine/models/gqa.h"
#include "engine/models/mtp.h"

enum {
    FULL_ATTENTION,
    LINEAR_ATTENTION
};

/* The official checkpoints keep the text model beside a vision tower. */
#define MULTIMODAL_PREFIX "model.language_model."

static const struct ffn_names names = {
    .router = "mlp.gate.weight",
    .shared = "mlp.shared_expert.",
    .shared_gate = "mlp.shared_expert_gate.weight",
    .experts = FFN_USUAL_EXPERTS,
};

static void bind_qwen3_5_moe(struct binder *binder)
{
    const struct gqa_defaults defaults = {.head_dim = 256, .theta = 10000, .rotary_share = 0.25};
    struct decoder *decoder = decoder_configure(binder, "moe_intermediate_size", 1e-6);
    struct gqa *gqa = gqa_configure(binder, decoder, defaults);
    if (!gqa)
        return;
    gqa->qk_norm = QK_NORM_PER_HEAD;
    gqa->gated = true;
    config_require(binder, config_flag(binder, "attn_output_gate", true),
                   "attn_output_gate must be true for this family");
    decoder->mixers[LINEAR_ATTENTION] = delta_net_configure(binder, decoder);
    size_t interval = config_size(binder, "full_attention_interval", 4, MODEL_MAX_BANKS);
    for (size_t id = 0; id < binder->model->n_layers; id++) {
        bool full = config_layer_is(binder, "layer_types", id, "full_attention", "linear_attention",
                                    (id + 1) % interval == 0);
        decoder->layers[id].mixer = full ? FULL_ATTENTION : LINEAR_ATTENTION;
    }
    decoder->ffn.router.normalize = true;
    decoder->ffn.shared_width =
        config_size(binder, "shared_expert_intermediate_size", REQUIRED_SIZE, FFN_MAX_WIDTH);
    /* The head belongs to the whole model, so the outer config has the last word. */
    decoder->tied =
        json_flag(json_get(binder->model->config, "tie_word_embeddings"), decoder->tied);
    if (binder_has_tensor(binder, MULTIMODAL_PREFIX "embed_tokens.weight"))
        decoder->prefix = MULTIMODAL_PREFIX;
    binder->norm_offset = binder->gguf ? 0 : 1; /* the converter has added it */
    decoder_bind(binder, decoder, &names);
}

static const void *bind_head(struct binder *binder)
{
    static const struct mtp_kind head = {
        .prefix = "mtp.",
        .layer_prefix = "mtp.layers.0.",
        .count_key = "mtp_num_hidden_layers",
        .embedding_norm = "pre_fc_norm_embedding.weight",
        .hidden_norm = "pre_fc_norm_hidden.weight",
        .projection = "fc.weight",
        .output_norm = "norm.weight",
    };
    return mtp_bind(binder, &head);
}

const struct family qwen3_5_moe_family = DECODER_FAMILY("qwen3_5_moe", bind_qwen3_5_moe, bind_head);
const struct family qwen3_5_moe_text_family =
    DECODER_FAMILY("qwen3_5_moe_text", bind_qwen3_5_moe, bind_head);
