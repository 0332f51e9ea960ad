/* The coordinator's part of a spread model: the tensors of the trunk and its extras as one
 * safetensors file, and the checkpoint's small files. An extra that comes later is a file of its
 * own, so the trunk's is never replaced under a model that runs. */
#pragma once

#include "coordinator/spread/manifest.h"

/* A `part` is this, or an extra that is to be added. */
#define WHOLE_TRUNK EXTRA_COUNT

/* What trunk_copy has still to write. */
uint64_t trunk_copy_bytes_left(const struct model *model, const struct manifest *manifest,
                               enum extra_kind part);
/* Whether the model has tensors of an extra that no file in the record holds. */
bool trunk_copy_lacks(const struct model *model, const struct manifest *manifest,
                      enum extra_kind kind);
/* Resumes an interrupted copy, and gives the record its checksum, but does not save that. The whole
 * trunk takes the place of added files, but for a sound one whose extra the model lacks. It has the
 * drafter only if the record has its banks. */
bool trunk_copy(const struct model *model, struct manifest *manifest, enum extra_kind part,
                struct error *err);
/* Reads all of every file in the record. */
bool trunk_is_sound(const struct manifest *manifest);
