/* Side files: the GGUFs in which llama.cpp keeps a model's drafter and its vision tower. They are
 * known by their headers. One that is damaged, or is another model's, is passed over. */
#pragma once

#include "engine/formats/gguf/architecture.h"
#include "engine/formats/gguf/gguf.h"

struct gguf_side_format {
    /* Of this, the name, the keys, the constants and the tensors' names count. */
    struct gguf_architecture architecture;
    /* Refuses, as ERROR_UNSUPPORTED, a file that is not for the model. Otherwise appends the
     * members of the config that must be worked out, each after a comma. */
    bool (*fit)(const struct gguf_model *side, const struct gguf_model *model,
                struct buffer *config, struct error *err);
    /* Gives the renamed tensors their checkpoint's form. It may drop one by clearing its name. */
    bool (*restore)(const struct gguf_model *side, struct tensor *tensors, size_t count,
                    struct arena *names, struct error *err);
    const char *name_prefix; /* is taken off a tensor's name, where it has it */
    const char *config_key;  /* optional: the object that `keys` and `constants` go into */
};

extern const struct gguf_side_format gguf_deepseek41_sides[GGUF_SIDE_COUNT];

struct gguf_side_choice {
    const struct source_file *file; /* NULL if none serves */
    struct error absence;           /* why, if there was a candidate; or ERROR_NONE */
    uint64_t exactness;
    struct buffer config;  /* members, each after a comma */
    struct buffer tensors; /* of struct tensor, under the checkpoint's names */
    struct arena names;
};

/* Looks at the files of `source` that lie near `name`, the model's first part. It fails only if
 * the network or the memory does. `choices` start from {0}, and are to be freed in any case. */
bool gguf_sides_choose(struct gguf_side_choice choices[GGUF_SIDE_COUNT],
                       const struct gguf_model *model, struct source *source, const char *name,
                       struct error *err);
void gguf_sides_free(struct gguf_side_choice choices[GGUF_SIDE_COUNT]);
