/* Weight types, and matrices as views of stored bytes. Nothing here owns memory. */
#pragma once

#include "engine/base/common.h"

/* These numbers are stored and sent: append only. */
enum weight_type {
    WEIGHT_F32,
    WEIGHT_F16,
    WEIGHT_BF16,
    WEIGHT_MXFP4, /* E2M1 codes, the even column low, and an E8M0 scale for 32 columns of a row */
    /* E4M3 codes, named for what shares a scale. */
    WEIGHT_FP8_TILE32,  /* 32 x 32, E8M0 */
    WEIGHT_FP8_TILE128, /* 128 x 128, F32 */
    WEIGHT_FP8_TILE128_BF16,
    WEIGHT_FP8_TILE128_E8M0,
    WEIGHT_FP8_TENSOR, /* the whole matrix, F32 */
    WEIGHT_FP8_TENSOR_BF16,
    WEIGHT_FP8_ROW32, /* 1 x 32, E8M0 */
    /* GGUF's blocks. */
    WEIGHT_Q8_0,
    WEIGHT_Q4_0,
    WEIGHT_Q4_K,
    WEIGHT_GGUF_MXFP4,
    WEIGHT_Q5_0,
    WEIGHT_Q5_1,
    WEIGHT_IQ4_NL,
    WEIGHT_Q2_K,
    WEIGHT_Q3_K,
    WEIGHT_Q5_K,
    WEIGHT_Q6_K,
    WEIGHT_IQ4_XS,
    WEIGHT_IQ3_S,
    WEIGHT_IQ3_XXS,
    WEIGHT_IQ2_S,
    WEIGHT_IQ2_XS,
    WEIGHT_IQ2_XXS,
    WEIGHT_IQ1_M,
    WEIGHT_IQ1_S,
    WEIGHT_TYPE_COUNT,
};

/* A matrix is stored as up to two planes: its codes and, for types that keep them in a tensor of
 * their own, its scales. A plane is a row-major grid of blocks; the last row and column of blocks
 * may be partly used. */
enum {
    PLANE_CODES,
    PLANE_SCALES,
    PLANE_COUNT,
};

struct plane_format {
    uint32_t block_rows, block_cols; /* the weights that one block covers; 0 for all of them */
    uint32_t block_bytes;            /* 0 if the type has no such plane */
};

/* The form in which a kernel takes its input vectors. These numbers are sent: append only. */
enum input_form {
    INPUT_F32,
    INPUT_INT8,             /* blocks of 32 values in 44 bytes */
    INPUT_INT8_EVENS_FIRST, /* the same, with a block's even columns before its odd ones */
    INPUT_FORM_COUNT,
};

enum scale_type {
    SCALE_NONE,
    SCALE_F32,
    SCALE_BF16,
    SCALE_E8M0,
};

struct weight_format {
    const char *name;
    struct plane_format planes[PLANE_COUNT];
    enum input_form input; /* by default; --precise always means INPUT_F32 */
    enum scale_type scale; /* of PLANE_SCALES */
    int gguf_id;           /* or -1 */
};

const struct weight_format *weight_format(enum weight_type type);

/* The grid of one plane of a [rows][cols] matrix: its rows of blocks, and the bytes of each. Both
 * are 0 for a plane that the type lacks. */
size_t plane_rows(enum weight_type type, int plane, size_t rows);
size_t plane_row_bytes(enum weight_type type, int plane, size_t cols);
/* All planes together. */
size_t matrix_bytes(enum weight_type type, size_t rows, size_t cols);

/* [rows][cols]: one row per output. The planes may have any alignment. */
struct matrix {
    enum weight_type type;
    size_t rows, cols;
    const uint8_t *planes[PLANE_COUNT];
    size_t strides[PLANE_COUNT]; /* bytes from one row of blocks to the next */
};

/* A view of planes whose rows follow each other without gaps. */
struct matrix matrix_view(enum weight_type type, size_t rows, size_t cols, const void *codes,
                          const void *scales);
/* A part of a matrix. It must start on a block boundary in every plane. */
struct matrix matrix_window(const struct matrix *matrix, size_t row, size_t n_rows, size_t col,
                            size_t n_cols);

static inline const uint8_t *matrix_row(const struct matrix *matrix, size_t row)
{
    return matrix->planes[PLANE_CODES] + row * matrix->strides[PLANE_CODES];
}

/* Whether rows of this length can be rounded to a type: Q8_0 and Q4_0 take multiples of 32, and
 * Q4_K, which has less error than Q4_0 in as many bytes, multiples of 256. */
bool weight_can_encode(enum weight_type type, size_t cols);
/* Writes matrix_bytes(type, 1, cols) bytes, the same on every machine. A value that is not finite,
 * or is above 2^24 in size, becomes zero. Any thread may call it. */
void weight_encode_row(enum weight_type type, const float *values, size_t cols, void *out);
