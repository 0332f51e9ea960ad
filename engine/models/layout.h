/* How a matrix is spelled in a checkpoint: which tensors make it up, and what weight type that is.
 * A checkpoint may mix types, so each matrix is judged by its own tensors. */
#pragma once

#include "engine/base/json.h"
#include "engine/formats/checkpoint.h"
#include "engine/kernels/weights.h"

struct stored_matrix {
    enum weight_type type;
    const struct tensor *tensors[PLANE_COUNT];
};

/* Whether the checkpoint has the matrix whose plain tensor would have this name. */
bool layout_exists(const struct checkpoint *checkpoint, const char *name);
/* Finds `count` matrices of [rows][cols], stacked in one set of tensors. One row, with a count of
 * one, may be stored in any shape of that size. */
bool layout_find(const struct checkpoint *checkpoint, const char *name, size_t count, size_t rows,
                 size_t cols, struct stored_matrix *found, struct error *err);
/* Checks that each matrix of a fused gate_up can be read as two of `half_rows` rows. */
bool layout_check_halves(const struct stored_matrix *stored, size_t half_rows, struct error *err);
/* The type that a config implies for its matrices, when there are no headers to look at. */
enum weight_type layout_assumed_type(const char *config_dtype);
/* The same for those that a quantization_config covers; `plain` if it is NULL, or not plain fp8. */
enum weight_type layout_assumed_quantisation(const struct json *settings, enum weight_type plain);

/* A tensor of `count` values of the type I64 or I32, and the conversion of its bytes. */
const struct tensor *layout_find_integers(const struct checkpoint *checkpoint, const char *name,
                                          size_t count, struct error *err);
void layout_widen_integers(const struct tensor *tensor, const uint8_t *stored, size_t count,
                           float *out);
