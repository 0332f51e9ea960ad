/* A GGUF model, split or not, as a source that looks like the checkpoint it came from. Beside its
 * parts, the source has a config.json and the tokenizer's files, which it makes from the metadata
 * when they are loaded. Opening reads and checks the header of every part. */
#pragma once

#include "engine/formats/checkpoint.h"

/* `name` is any part of the model among the files of `inner`, which is taken over even on failure.
 */
struct source *gguf_open(struct source *inner, const char *name, struct error *err);
bool source_is_gguf(const struct source *source);
/* Fills the table of a checkpoint whose source is one of these. */
bool gguf_list(struct checkpoint *checkpoint, struct error *err);
