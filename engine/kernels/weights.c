#include "engine/kernels/weights.h"

#include "engine/kernels/integer.h"

#include <assert.h>

static const struct weight_format formats[WEIGHT_TYPE_COUNT] = {
    [WEIGHT_F32] = {"f32", {{1, 1, 4}}, INPUT_F32, SCALE_NONE},
    [WEIGHT_F16] = {"f16", {{1, 1, 2}}, INPUT_F32, SCALE_NONE},
    [WEIGHT_BF16] = {"bf16", {{1, 1, 2}}, INPUT_F32, SCALE_NONE},
    [WEIGHT_MXFP4] = {"mxfp4", {{1, 32, 16}, {1, 32, 1}}, INPUT_INT8_EVENS_FIRST, SCALE_E8M0},
    [WEIGHT_FP8_TILE32] = {"fp8-tile32", {{1, 1, 1}, {32, 32, 1}}, INPUT_F32, SCALE_E8M0},
    [WEIGHT_FP8_TILE128] = {"fp8-tile128", {{1, 1, 1}, {128, 128, 4}}, INPUT_F32, SCALE_F32},
    [WEIGHT_FP8_TILE128_BF16] = {"fp8-tile128-bf16",
                                 {{1, 1, 1}, {128, 128, 2}},
                                 INPUT_F32,
                                 SCALE_BF16},
    [WEIGHT_FP8_TILE128_E8M0] = {"fp8-tile128-e8m0",
                                 {{1, 1, 1}, {128, 128, 1}},
                                 INPUT_F32,
                                 SCALE_E8M0},
    [WEIGHT_FP8_TENSOR] = {"fp8-tensor", {{1, 1, 1}, {0, 0, 4}}, INPUT_F32, SCALE_F32},
    [WEIGHT_FP8_TENSOR_BF16] = {"fp8-tensor-bf16", {{1, 1, 1}, {0, 0, 2}}, INPUT_F32, SCALE_BF16},
    [WEIGHT_FP8_ROW32] = {"fp8-row32", {{1, 1, 1}, {1, 32, 1}}, INPUT_F32, SCALE_E8M0},
    [WEIGHT_Q8_0] = {"q8_0", {{1, 32, sizeof(struct block_q8_0)}}, INPUT_INT8, SCALE_NONE},
    [WEIGHT_Q4_0] = {"q4_0", {{1, 32, sizeof(struct block_q4_0)}}, INPUT_INT8, SCALE_NONE},
    [WEIGHT_Q4_K] = {"q4_k", {{1, 256, sizeof(struct block_q4_k)}}, INPUT_INT8, SCALE_NONE},
};

const struct weight_format *weight_format(enum weight_type type)
{
    assert((unsigned)type < WEIGHT_TYPE_COUNT);
    return &formats[type];
}

static size_t blocks_covering(size_t count, size_t block)
{
    return block ? divide_up(count, block) : 1;
}

static size_t blocks_before(size_t index, size_t block)
{
    assert(block == 0 || index % block == 0);
    return block ? index / block : 0;
}

size_t plane_rows(enum weight_type type, int plane, size_t rows)
{
    const struct plane_format *format = &weight_format(type)->planes[plane];
    return format->block_bytes ? blocks_covering(rows, format->block_rows) : 0;
}

size_t plane_row_bytes(enum weight_type type, int plane, size_t cols)
{
    const struct plane_format *format = &weight_format(type)->planes[plane];
    return blocks_covering(cols, format->block_cols) * format->block_bytes;
}

size_t matrix_bytes(enum weight_type type, size_t rows, size_t cols)
{
    size_t bytes = 0;
    for (int plane = 0; plane < PLANE_COUNT; plane++)
        bytes += plane_rows(type, plane, rows) * plane_row_bytes(type, plane, cols);
    return bytes;
}

struct matrix matrix_view(enum weight_type type, size_t rows, size_t cols, const void *codes,
                          const void *scales)
{
    struct matrix matrix = {.type = type, .rows = rows, .cols = cols, .planes = {codes, scales}};
    for (int plane = 0; plane < PLANE_COUNT; plane++)
        matrix.strides[plane] = plane_row_bytes(type, plane, cols);
    return matrix;
}

struct matrix matrix_window(const struct matrix *matrix, size_t row, size_t n_rows, size_t col,
                            size_t n_cols)
{
    assert(row + n_rows <= matrix->rows && col + n_cols <= matrix->cols);
    struct matrix window = *matrix;
    window.rows = n_rows;
    window.cols = n_cols;
    for (int plane = 0; plane < PLANE_COUNT; plane++) {
        const struct plane_format *format = &weight_format(matrix->type)->planes[plane];
        if (format->block_bytes)
            window.planes[plane] +=
                blocks_before(row, format->block_rows) * matrix->strides[plane] +
                blocks_before(col, format->block_cols) * format->block_bytes;
    }
    return window;
}
