/* safetensors files, alone or as the shards of an index. */
#pragma once

#include "engine/formats/checkpoint.h"

/* Files that are read with a model.safetensors if they lie beside it: what a spread model gained
 * after its trunk was written. */
#define SAFETENSORS_ADDED_DRAFTER "shimmer-drafter.safetensors"
#define SAFETENSORS_ADDED_TOWER "shimmer-tower.safetensors"

/* Appends the tensors of the checkpoint's source to its table. */
bool safetensors_list(struct checkpoint *checkpoint, struct error *err);
