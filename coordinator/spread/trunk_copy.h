/* The coordinator's part of a spread model: the tensors of the trunk and its extras as one
 * safetensors file, and the checkpoint's small files. */
#pragma once

#include "engine/models/model.h"

/* What trunk_copy has still to write. */
uint64_t trunk_copy_bytes_left(const struct model *model, const char *folder);
/* Whether a copy would hold more than the folder's, which may lack the vision tower. */
bool trunk_copy_has_more(const struct model *model, const char *folder);
bool trunk_copy_was_begun(const char *folder);
/* Resumes an interrupted copy. */
bool trunk_copy(const struct model *model, const char *folder, struct error *err);
/* Reads the whole file. The result is never 0. */
bool trunk_checksum(const char *folder, uint64_t *checksum, struct error *err);
