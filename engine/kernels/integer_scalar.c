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

static size_t input_position(size_t col, bool evens_first)
{
    return evens_first ? col % 2 * (BLOCK_COLS / 2) + col / 2 : col;
}

void round_inputs_scalar(const float *values, size_t count, bool evens_first, void *out)
{
    struct input_block *block = out;
    for (size_t first = 0; first < count; first += BLOCK_COLS, block++) {
        size_t n_values = min_size(BLOCK_COLS, count - first), largest = 0;
        for (size_t i = 0; i < n_values; i++)
            largest = max_size(largest, float_bits(fabsf(values[first + i])));
        float inverse;
        if (!input_block_start(block, (uint32_t)largest, &inverse))
            continue;
        int16_t totals[2] = {0};
        for (size_t i = 0; i < n_values; i++) {
            size_t at = input_position(i, evens_first);
            block->codes[at] = (int8_t)rintf(values[first + i] * inverse);
            totals[at / 2 % 2] = (int16_t)(totals[at / 2 % 2] + block->codes[at]);
        }
        memcpy(block->totals, totals, sizeof totals);
    }
}

/* A block as products see it: its codes in the order of the inputs', and no tiny E8M0 scale. */
static struct block block_for_product(const struct matrix *matrix, size_t row, size_t index)
{
    const struct weight_format *format = weight_format(matrix->type);
    struct block stored = {0};
    types[matrix->type].unpack(matrix, row, index, &stored);
    struct block block = stored;
    for (size_t i = 0; format->input == INPUT_INT8_EVENS_FIRST && i < BLOCK_COLS; i++)
        block.codes[input_position(i, true)] = stored.codes[i];
    if (format->scale == SCALE_E8M0 && block.scale < e8m0_to_float(E8M0_LEAST - 1))
        block.scale = 0;
    return block;
}

static float add_block(float sum, const struct block *w, bool has_min, const struct input_block *x)
{
    int dot = 0, total = 0;
    for (size_t i = 0; i < BLOCK_COLS; i++) {
        dot += w->codes[i] * x->codes[i];
        total += x->codes[i];
    }
    float scale;
    memcpy(&scale, x->scale, sizeof scale);
    sum = fmaf((float)dot * scale, w->scale, sum);
    return has_min ? fmaf(-((float)total * scale), w->min, sum) : sum;
}

void band_scalar(const struct band *band)
{
    const struct matrix *weights = band->weights;
    for (size_t r = 0; r < band->n_rows; r++) {
        for (size_t col = 0; col < weights->cols; col += BLOCK_COLS) {
            struct block block = block_for_product(weights, band->row + r, col / BLOCK_COLS);
            float *out = band->out + col / band->segment * band->segment_stride + r;
            for (size_t v = 0; v < band->n_vectors; v++) {
                const struct input_block *inputs = band->inputs[v];
                float *sum = out + v * band->vector_stride;
                *sum = add_block(col % band->segment ? *sum : 0, &block,
                                 types[weights->type].has_min, &inputs[col / BLOCK_COLS]);
            }
        }
    }
}
