/* GLM-5: the plain decoder with sparse latent attention, dense first layers, and then sigmoid
 * routing with a selection bias beside shared experts. */
#include "engine/models/mtp.h"
#include "engine/models/sparse_mla.h"

static const struct ffn_names names = {
    .router = "mlp.gate.weight",
    .router_bias = "mlp.gate.e_score_correction_bias",
    .shared = "mlp.shared_experts.",
    .experts = FFN_USUAL_EXPERTS,
};

static void configure_experts(struct binder *binder, struct ffn_shape *ffn)
{
    struct router *router = &ffn->router;
    router->scoring = ROUTER_SIGMOID;
    router->normalize = config_flag(binder, "norm_topk_prob", true);
    router->eps = 1e-20F;
    router->scale = (float)config_number(binder, "routed_scaling_factor", 2.5);
    router->n_groups = config_size(binder, "n_group", 1, ROUTER_MAX_GROUPS);
    router->top_groups = config_size(binder, "topk_group", 1, ROUTER_MAX_GROUPS);
    const char *broken = router_broken_rule(router);
    config_require(binder, !broken, broken);
    ffn->shared_width = ffn->expert_width * config_count(binder, "n_shared_experts", 1, 64);
    config_require(binder, ffn->shared_width <= FFN_MAX_WIDTH,
                   "n_shared_experts must have at most 1048576 channels together");
    /* transformers ignores these, so with another value nothing would say which answer is right. */
    const char *scoring = json_string(config_get(binder, "scoring_func"), "sigmoid");
    config_require(binder, strcmp(scoring, "sigmoid") == 0,
                   "scoring_func must be sigmoid for this family");
    config_require(binder, config_size(binder, "moe_layer_freq", 1, MODEL_MAX_BANKS) == 1,
                   "moe_layer_freq must be 1 for this family");
}

static void bind_glm(struct binder *binder)
{
    struct decoder *decoder = decoder_configure(binder, "moe_intermediate_size", 1e-5);
    if (!decoder)
        return;
    decoder->mixers[0] = sparse_mla_configure(binder, decoder);
    configure_experts(binder, &decoder->ffn);
    for (size_t id = 0; id < binder->model->n_layers; id++)
        decoder->layers[id].dense_width = ffn_dense_width(binder, id, 3);
    decoder_bind(binder, decoder, &names);
    config_require(binder, binder->model->n_banks > 0, "no layer has experts");
}

static const void *bind_head(struct binder *binder)
{
    static const struct mtp_kind head = MTP_USUAL_KIND("shared_head.norm.weight");
    return mtp_bind(binder, &head);
}

const struct family glm_moe_dsa_family = DECODER_FAMILY("glm_moe_dsa", bind_glm, bind_head);
