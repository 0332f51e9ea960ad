/* A family of models: how to read its config and tensors, and its forward pass. A layer has two
 * halves, before and after the routed experts, which someone else computes in between. */
#pragma once

#include "engine/models/binder.h"
#include "engine/models/step.h"

struct family {
    const char *model_type;

    /* Reads the config and declares the weights, banks and state. */
    void (*bind)(struct binder *binder);
    /* Optional: the same for each extra. It returns the extra's weights, or NULL if the config has
     * none. If it fails, the model goes without. */
    const void *(*bind_extra[EXTRA_COUNT])(struct binder *binder);
    /* Optional: derives what it needs from the loaded trunk and the files in the model's folder. */
    bool (*load)(struct model *model, struct error *err);
    /* Returns the family's scratch for step->max_rows rows, allocated from step->arena. */
    void *(*prepare)(struct step *step);

    bool (*embed)(struct step *step, struct error *err);
    /* Ends by filling step->routed, whose bank stays NO_BANK if the layer is dense. */
    bool (*before_experts)(struct step *step, size_t layer, struct error *err);
    /* Optional: work that does not need the routed experts, such as a shared one. It runs while the
     * workers have theirs. */
    bool (*beside_experts)(struct step *step, size_t layer, struct error *err);
    /* Optional: guesses the routes of the following layer into step->guessed. */
    void (*guess_routes)(struct step *step, size_t layer);
    bool (*after_experts)(struct step *step, size_t layer, struct error *err);
    /* out[n_rows][vocab], for the rows from `first`. */
    void (*logits)(struct step *step, size_t first, size_t n_rows, float *out);
};

extern const struct family granitemoe_family, kimi_k3_family, olmoe_family, qwen3_moe_family;
extern const struct family hy_v3_family, qwen3_5_moe_family, qwen3_5_moe_text_family;
extern const struct family deepseek_v4_family, deepseek_v41_family, glm_moe_dsa_family;
