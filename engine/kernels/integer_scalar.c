/* The integer types in plain C. Each says how to unpack a block; the rest is common. */
#include "engine/kernels/integer.h"
#include "engine/kernels/lanes_scalar.h"

/* Weight i is scale * codes[i] - min. */
struct block {
    int8_t codes[BLOCK_COLS];
    float scale, min;
};

static float load_f16(const uint8_t bytes[2])
{
    return f16_to_float((uint16_t)(bytes[0] | bytes[1] << 8));
}

static void unpack_mxfp4(const struct matrix *matrix, size_t row, size_t index, struct block *out)
{
    static const int8_t doubled[16] = {E2M1_DOUBLED};
    const uint8_t *codes = matrix_row(matrix, row) + index * (BLOCK_COLS / 2);
    for (size_t j = 0; j < BLOCK_COLS / 2; j++) {
        out->codes[2 * j] = doubled[codes[j] & 15];
        out->codes[2 * j + 1] = doubled[codes[j] >> 4];
    }
    /* Halved, 255 is a number like the rest, which is how GGUF reads it. */
    uint8_t scale = matrix->planes[PLANE_SCALES][row * matrix->strides[PLANE_SCALES] + index];
    out->scale = scale ? e8m0_to_float(scale - 1) : 0x1p-128F;
}

static void unpack_q8_0(const struct matrix *matrix, size_t row, size_t index, struct block *out)
{
    const struct block_q8_0 *stored = (const struct block_q8_0 *)matrix_row(matrix, row) + index;
    memcpy(out->codes, stored->codes, BLOCK_COLS);
    out->scale = load_f16(stored->scale);
}

static void unpack_q4_0(const struct matrix *matrix, size_t row, size_t index, struct block *out)
{
    const struct block_q4_0 *stored = (const struct block_q4_0 *)matrix_row(matrix, row) + index;
    for (size_t j = 0; j < BLOCK_COLS / 2; j++) {
        out->codes[j] = (int8_t)((stored->codes[j] & 15) - 8);
        out->codes[j + BLOCK_COLS / 2] = (int8_t)((stored->codes[j] >> 4) - 8);
    }
    out->scale = load_f16(stored->scale);
}

static void unpack_q4_k(const struct matrix *matrix, size_t row, size_t index, struct block *out)
{
    const struct block_q4_k *stored =
        (const struct block_q4_k *)matrix_row(matrix, row) + index / SUPER_BLOCKS;
    size_t b = index % SUPER_BLOCKS;
    for (size_t j = 0; j < BLOCK_COLS; j++)
        out->codes[j] = (int8_t)(stored->codes[b / 2][j] >> (b % 2 * 4) & 15);
    const uint8_t *factors = stored->factors + b % 4;
    int scale = b < 4 ? factors[0] & 63 : factors[0] >> 6 << 4 | (factors[8] & 15);
    int min = b < 4 ? factors[4] & 63 : factors[4] >> 6 << 4 | factors[8] >> 4;
    out->scale = load_f16(stored->scale) * (float)scale;
    out->min = load_f16(stored->min) * (float)min;
}

static const struct {
    void (*unpack)(const struct matrix *matrix, size_t row, size_t index, struct block *out);
    bool has_min;
} types[WEIGHT_TYPE_COUNT] = {
    [WEIGHT_MXFP4] = {unpack_mxfp4, false},
    [WEIGHT_Q8_0] = {unpack_q8_0, false},
    [WEIGHT_Q4_0] = {unpack_q4_0, false},
    [WEIGHT_Q4_K] = {unpack_q4_k, true},
};

void decode_integer_scalar(const struct matrix *matrix, size_t row, size_t col, size_t n_cols,
                           float *out)
{
    struct block block = {0};
    for (size_t done = 0; done < n_cols; done += BLOCK_COLS) {
        types[matrix->type].unpack(matrix, row, (col + done) / BLOCK_COLS, &block);
        for (size_t i = 0; i < min_size(BLOCK_COLS, n_cols - done); i++)
            out[done + i] = block.scale * (float)block.codes[i] - block.min;
    }
}
