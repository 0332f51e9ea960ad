/* Qwen3 MoE: the plain decoder, with a norm on each query and key head. Layers may be dense. */
#include "engine/models/gqa.h"

static void bind_qwen3_moe(struct binder *binder)
{
    struct decoder *decoder = decoder_configure(binder, "moe_intermediate_size", 1e-6);
    struct gqa *gqa = gqa_configure(binder, decoder, (struct gqa_defaults){.theta = 10000});
    if (!gqa)
        return;
    gqa->qk_norm = QK_NORM_PER_HEAD;
    /* An absent window is transformers' default; a null one is none. */
    if (config_flag(binder, "use_sliding_window", false))
        gqa->attention.window =
            config_size(binder, "sliding_window",
                        json_has(binder->config, "sliding_window") ? 0 : 4096, 1 << 24);
    size_t sparse_step = config_size(binder, "decoder_sparse_step", 1, MODEL_MAX_BANKS);
    for (size_t id = 0; id < binder->model->n_layers; id++)
        if (config_lists(binder, "mlp_only_layers", id) || (id + 1) % sparse_step != 0)
            decoder->layers[id].dense_width =
                config_size(binder, "intermediate_size", REQUIRED_SIZE, FFN_MAX_WIDTH);
    decoder_bind(binder, decoder, &decoder_usual_names);
}

const struct family qwen3_moe_family = DECODER_FAMILY("qwen3_moe", bind_qwen3_moe, NULL);
