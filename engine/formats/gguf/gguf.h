/* A GGUF model, split or not, as a source that looks like the checkpoint it came from. Beside its
 * parts, the source has a config.json and the tokenizer's files, which it makes from the metadata
 * when they are loaded. Opening reads and checks the header of every part.
 *
 * If the model can have side files (sides.h), the source also lists the GGUFs near it. Their
 * headers are read when the tensors or GGUF_SIDES_CONFIG are first asked for. */
#pragma once

#include "engine/formats/checkpoint.h"

/* What the side files add to the config. It is kept apart from config.json, by which stored states
 * know their model. */
#define GGUF_SIDES_CONFIG "side_files.json"
#define GGUF_SIDES_FORMAT 1

enum gguf_side {
    GGUF_DRAFTER,
    GGUF_TOWER,
    GGUF_SIDE_COUNT,
};

/* `name` is any part of the model among the files of `inner`, which is taken over even on failure.
 */
struct source *gguf_open(struct source *inner, const char *name, struct error *err);
bool source_is_gguf(const struct source *source);
/* Fills the table of a checkpoint whose source is one of these. */
bool gguf_list(struct checkpoint *checkpoint, struct error *err);
/* The side file that serves, or NULL. Then `absence` says why a candidate did not, or is of the
 * kind ERROR_NONE. */
const struct source_file *gguf_side_file(struct source *source, enum gguf_side side,
                                         struct error *absence);
/* Whether a file of any source is some model's side file: by its header, or by its name if that
 * cannot be read. */
bool gguf_is_side_file(struct source *source, const struct source_file *file);
