/* GGUF's tensor types. A tensor's dtype is ggml's name for its type, such as "Q4_K", and its shape
 * counts weights, not bytes. */
#pragma once

#include "engine/formats/checkpoint.h"
#include "engine/formats/gguf/header.h"
#include "engine/kernels/weights.h"

/* Fills in the dtype, shape, offset and size, or refuses a type that Shimmer does not read. */
bool gguf_describe_tensor(const struct gguf_tensor *stored, struct tensor *tensor,
                          struct error *err);
/* False if the dtype is not one of GGUF's weight types that Shimmer reads. */
bool gguf_weight_type(const char *dtype, enum weight_type *type);
