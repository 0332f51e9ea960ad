/* Tencent Hy3: the plain decoder with a norm on each query and key head, dense first layers, and
 * then sigmoid routing with a selection bias beside shared experts. */
#include "engine/models/gqa.h"
#include "engine/models/mtp.h"

static const struct ffn_names official_names = {
    .router = "mlp.router.gate.weight",
    .router_bias = "mlp.expert_bias",
    .shared = "mlp.shared_mlp.",
    .experts = FFN_USUAL_EXPERTS,
};

/* As transformers 5 saves them with save_original_format=False. */
static const struct ffn_names module_names = {
    .router = "mlp.gate.weight",
    .router_bias = "mlp.e_score_correction_bias",
    .shared = "mlp.shared_experts.",
    .experts = FFN_USUAL_EXPERTS,
};

static void configure_experts(struct binder *binder, struct ffn_shape *ffn)
{
    ffn->router.scoring = ROUTER_SIGMOID;
    ffn->router.normalize = true;
    ffn->router.eps = 1e-20F;
    ffn->router.scale = (float)config_number(binder, "router_scaling_factor", 2.826);
    ffn->shared_width = ffn->expert_width * config_count(binder, "num_shared_experts", 1, 64);
    config_require(binder, ffn->shared_width <= FFN_MAX_WIDTH,
                   "the shared experts must have at most 1048576 channels together");
    /* The vendor's config has these switches. transformers ignores them, so with one turned the
     * other way there would be nothing to say which answer is right. */
    config_require(binder,
                   config_flag(binder, "qk_norm", true) &&
                       config_flag(binder, "route_norm", true) &&
                       config_flag(binder, "moe_router_use_sigmoid", true) &&
                       config_flag(binder, "moe_router_enable_expert_bias", true),
                   "qk_norm, route_norm, moe_router_use_sigmoid and moe_router_enable_expert_bias "
                   "must be true for this family");
    config_require(binder, !config_flag(binder, "mlp_bias", false),
                   "mlp_bias must be false for this family");
}

static void bind_hy_v3(struct binder *binder)
{
    struct decoder *decoder =
        decoder_configure(binder, "moe_intermediate_size|expert_hidden_dim", 1e-5);
    struct gqa *gqa =
        gqa_configure(binder, decoder, (struct gqa_defaults){.head_dim = 128, .theta = 11158840});
    if (!gqa)
        return;
    gqa->qk_norm = QK_NORM_PER_HEAD;
    configure_experts(binder, &decoder->ffn);
    bool renamed = false;
    for (size_t id = 0; id < binder->model->n_layers; id++) {
        decoder->layers[id].dense_width = ffn_dense_width(binder, id, 1);
        renamed |= binder_has_tensor(binder, "model.layers.%zu.%s", id, module_names.router);
    }
    decoder_bind(binder, decoder, renamed ? &module_names : &official_names);
}

static const void *bind_head(struct binder *binder)
{
    static const struct mtp_kind head = MTP_USUAL_KIND("final_layernorm.weight");
    return mtp_bind(binder, &head);
}

const struct family hy_v3_family = DECODER_FAMILY("hy_v3", bind_hy_v3, bind_head);
