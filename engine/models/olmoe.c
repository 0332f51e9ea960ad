/* OLMoE: the plain decoder, with one norm across all query heads and one across all key heads. */
#include "engine/models/gqa.h"

static void bind_olmoe(struct binder *binder)
{
    struct decoder *decoder = decoder_configure(binder, "intermediate_size", 1e-5);
    struct gqa *gqa = gqa_configure(binder, decoder, (struct gqa_defaults){.theta = 10000});
    if (!gqa)
        return;
    gqa->qk_norm = QK_NORM_ACROSS_HEADS;
    gqa->clip_qkv = (float)config_number(binder, "clip_qkv", 0);
    decoder_bind(binder, decoder, &decoder_usual_names);
}

const struct family olmoe_family = DECODER_FAMILY("olmoe", bind_olmoe, NULL);
