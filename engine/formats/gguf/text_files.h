/* A GGUF's tokenizer, chat template and sampling advice, as the files that a checkpoint has. */
#pragma once

#include "engine/formats/gguf/architecture.h"

/* "tokenizer.json" or "tiktoken.model"; NULL if the model has no tokenizer. */
const char *gguf_tokenizer_file(const struct gguf_model *model);

/* Each appends a file's content. */
bool gguf_make_tokenizer(const struct gguf_model *model, struct buffer *out, struct error *err);
bool gguf_make_tokenizer_config(const struct gguf_model *model, struct buffer *out,
                                struct error *err);
bool gguf_make_generation_config(const struct gguf_model *model, struct buffer *out,
                                 struct error *err);
