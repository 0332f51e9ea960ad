/* Weight types, and matrices as views of stored bytes. Nothing here owns memory. */
#pragma once

#include "engine/base/common.h"

/* These numbers are stored and sent: append only. */
enum weight_type {
    WEIGHT_F32,
    WEIGHT_F16,
    WEIGHT_BF16,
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
    INPUT_FORM_COUNT,
};

struct weight_format {
    const char *name;
    struct plane_format planes[PLANE_COUNT];
    enum input_form input; /* by default; --precise always means INPUT_F32 */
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
