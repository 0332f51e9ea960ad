/* safetensors files, alone or as the shards of an index. */
#pragma once

#include "engine/formats/checkpoint.h"

/* Appends the tensors of the checkpoint's source to its table. */
bool safetensors_list(struct checkpoint *checkpoint, struct error *err);
