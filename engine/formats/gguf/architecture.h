/* How each GGUF architecture reads as the checkpoint that it was converted from: its metadata as a
 * config.json, and its tensors under the checkpoint's names. No value is touched. Where the
 * converter rewrote some, the family allows for that when binder->gguf is set.
 *
 * To add one, describe it in a file of its own here, and list it in architecture.c. */
#pragma once

#include "engine/formats/checkpoint.h"
#include "engine/formats/gguf/header.h"

/* Every list of these ends with a row of zeros. */
struct gguf_rename {
    const char *gguf, *checkpoint;
};

/* A model's metadata, and the tensors of all its parts, under GGUF's names. */
struct gguf_model {
    const struct gguf_architecture *architecture;
    struct gguf_header header;
    size_t n_tensors;
    const struct tensor *tensors;
    char head_block[32]; /* "blk.N." for the block that is the MTP head, or empty */
};

struct gguf_architecture {
    const char *name, *model_type;

    /* Metadata keys, less the architecture's prefix, and the config's. The keys that all
     * architectures share come first (see architecture.c), and a later member of the config
     * replaces an earlier one. Absent keys are left out. */
    const struct gguf_rename *keys;
    /* Optional: members that no key holds, as JSON without the braces. */
    const char *constants;
    /* Optional: appends members that must be worked out, each after a comma. */
    bool (*configure)(const struct gguf_model *model, struct buffer *config, struct error *err);
    /* Optional: refuses other layouts of the same name, before any tensor is looked at. */
    bool (*check)(const struct gguf_model *model, struct error *err);

    /* A GGUF name that ends in a dot stands for all that begin so, and the rest is kept:
     * {"attn_q.", "self_attn.q_proj."} serves the weight and the bias. With NULL for the
     * checkpoint's name, the tensor is not used. A tensor with no row is refused, because to run
     * without it would give wrong answers. */
    const struct gguf_rename *tensors;
    /* After "blk.N.", and after `layer_prefix`, N and a dot. The first match wins. */
    const struct gguf_rename *layer_tensors[3];
    const char *layer_prefix;
    /* What follows the layer's prefix in the one that the family gives to bind_bank, often "". */
    const char *bank_prefix;

    /* Optional: what the MTP head, the block after the last layer, has besides a layer's tensors.
     */
    const struct gguf_rename *head_tensors;
    /* Optional: the prefix of those, if the checkpoint does not number the head as one more layer.
     * Its layer's tensors then follow this and "layers.0.". */
    const char *head_prefix;

    /* Optional: appends to the checkpoint's table those that are parts of a stored tensor. */
    bool (*list_more)(const struct gguf_model *model, struct checkpoint *checkpoint,
                      struct error *err);

    /* Optional: [GGUF_SIDE_COUNT], if its drafter and its tower are files of their own. */
    const struct gguf_side_format *sides;

    bool ignores_template; /* the file's is not the vendor's, and Shimmer has that built in */
};

extern const struct gguf_architecture gguf_granitemoe, gguf_olmoe, gguf_qwen3moe;
extern const struct gguf_architecture gguf_hy_v3, gguf_qwen35moe;
extern const struct gguf_architecture gguf_deepseek41, gguf_glm_dsa, gguf_kimi_k3;

/* The names that transformers gives to the tensors of a plain decoder (decoders.c). */
extern const struct gguf_rename gguf_usual_tensors[], gguf_usual_layer_tensors[];
extern const struct gguf_rename gguf_latent_layer_tensors[], gguf_deepseek41_layer_tensors[];

/* ---- For an architecture's functions. ---- */

/* The value of a key that has the architecture's prefix. */
struct gguf_value gguf_key(const struct gguf_model *model, const char *key);
const struct tensor *gguf_tensor(const struct gguf_model *model, const char *name);
/* The name that a config has for expert_gating_func, or "" if that is absent or unknown. */
const char *gguf_scoring(const struct gguf_model *model);
/* Appends a comma and a member for each of the keys that the model has. */
void gguf_append_members(struct buffer *config, const struct gguf_model *model,
                         const struct gguf_rename *keys);
/* Appends the sizes of latent attention's heads. */
void gguf_append_latent_sizes(struct buffer *config, const struct gguf_model *model);

/* A config's list with `with` for each layer that has the tensor, and else `without`. */
struct gguf_layer_kinds {
    const char *key, *tensor, *with, *without;
};

/* Appends that list, and the number of layers without the draft ones. */
bool gguf_append_layers(const struct gguf_model *model, struct buffer *config,
                        const struct gguf_layer_kinds *kinds, struct error *err);

/* ---- For the source. ---- */

/* Sets model->architecture and model->head_block from the header. */
bool gguf_find_architecture(struct gguf_model *model, struct error *err);
bool gguf_is_of_head(const struct gguf_model *model, const char *gguf_name);
/* Leaves `name` empty for a tensor that is not used. */
bool gguf_checkpoint_name(const struct gguf_model *model, const char *gguf_name, struct path *name,
                          struct error *err);
bool gguf_make_config(const struct gguf_model *model, struct buffer *out, struct error *err);
