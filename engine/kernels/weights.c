#include "engine/kernels/weights.h"

#include "engine/kernels/gguf_blocks.h"

#include <assert.h>

#define GGUF_BLOCKS(name, cols, layout, id)                                                        \
    {                                                                                              \
        name, {{1, cols, sizeof(struct layout)}}, INPUT_INT8, SCALE_NONE, id                       \
    }

static const struct weight_format formats[WEIGHT_TYPE_COUNT] = {
    [WEIGHT_F32] = {"f32", {{1, 1, 4}}, INPUT_F32, SCALE_NONE, 0},
    [WEIGHT_F16] = {"f16", {{1, 1, 2}}, INPUT_F32, SCALE_NONE, 1},
    [WEIGHT_BF16] = {"bf16", {{1, 1, 2}}, INPUT_F32, SCALE_NONE, 30},
    [WEIGHT_MXFP4] = {"mxfp4", {{1, 32, 16}, {1, 32, 1}}, INPUT_INT8_EVENS_FIRST, SCALE_E8M0, -1},
    [WEIGHT_FP8_TILE32] = {"fp8-tile32", {{1, 1, 1}, {32, 32, 1}}, INPUT_F32, SCALE_E8M0, -1},
    [WEIGHT_FP8_TILE128] = {"fp8-tile128", {{1, 1, 1}, {128, 128, 4}}, INPUT_F32, SCALE_F32, -1},
    [WEIGHT_FP8_TILE128_BF16] =
        {"fp8-tile128-bf16", {{1, 1, 1}, {128, 128, 2}}, INPUT_F32, SCALE_BF16, -1},
    [WEIGHT_FP8_TILE128_E8M0] =
        {"fp8-tile128-e8m0", {{1, 1, 1}, {128, 128, 1}}, INPUT_F32, SCALE_E8M0, -1},
    [WEIGHT_FP8_TENSOR] = {"fp8-tensor", {{1, 1, 1}, {0, 0, 4}}, INPUT_F32, SCALE_F32, -1},
    [WEIGHT_FP8_TENSOR_BF16] =
        {"fp8-tensor-bf16", {{1, 1, 1}, {0, 0, 2}}, INPUT_F32, SCALE_BF16, -1},
    [WEIGHT_FP8_ROW32] = {"fp8-row32", {{1, 1, 1}, {1, 32, 1}}, INPUT_F32, SCALE_E8M0, -1},
    [WEIGHT_Q8_0] = GGUF_BLOCKS("q8_0", 32, block_q8_0, 8),
    [WEIGHT_Q4_0] = GGUF_BLOCKS("q4_0", 32, block_q4_0, 2),
    [WEIGHT_Q4_K] = GGUF_BLOCKS("q4_k", 256, block_q4_k, 12),
    [WEIGHT_GGUF_MXFP4] = GGUF_BLOCKS("gguf-mxfp4", 32, block_mxfp4, 39),
    [WEIGHT_Q5_0] = GGUF_BLOCKS("q5_0", 32, block_q5_0, 6),
    [WEIGHT_Q5_1] = GGUF_BLOCKS("q5_1", 32, block_q5_1, 7),
    [WEIGHT_IQ4_NL] = GGUF_BLOCKS("iq4_nl", 32, block_q4_0, 20),
    [WEIGHT_Q2_K] = GGUF_BLOCKS("q2_k", 256, block_q2_k, 10),
    [WEIGHT_Q3_K] = GGUF_BLOCKS("q3_k", 256, block_q3_k, 11),
    [WEIGHT_Q5_K] = GGUF_BLOCKS("q5_k", 256, block_q5_k, 13),
    [WEIGHT_Q6_K] = GGUF_BLOCKS("q6_k", 256, block_q6_k, 14),
    [WEIGHT_IQ4_XS] = GGUF_BLOCKS("iq4_xs", 256, block_iq4_xs, 23),
    [WEIGHT_IQ3_S] = GGUF_BLOCKS("iq3_s", 256, block_iq3_s, 21),
    [WEIGHT_IQ3_XXS] = GGUF_BLOCKS("iq3_xxs", 256, block_iq3_xxs, 18),
    [WEIGHT_IQ2_S] = GGUF_BLOCKS("iq2_s", 256, block_iq2_s, 22),
    [WEIGHT_IQ2_XS] = GGUF_BLOCKS("iq2_xs", 256, block_iq2_xs, 17),
    [WEIGHT_IQ2_XXS] = GGUF_BLOCKS("iq2_xxs", 256, block_iq2_xxs, 16),
    [WEIGHT_IQ1_M] = GGUF_BLOCKS("iq1_m", 256, block_iq1_m, 29),
    [WEIGHT_IQ1_S] = GGUF_BLOCKS("iq1_s", 256, block_iq1_s, 19),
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
