/* The integer types in plain C. unpack.c says what their bytes mean. */
#include "engine/kernels/integer.h"
#include "engine/kernels/lanes_scalar.h"

void decode_integer_scalar(const struct matrix *matrix, size_t row, size_t col, size_t n_cols,
                           float *out)
{
    struct unpacked_row w;
    unpacked_row_init(&w);
    size_t end = col + n_cols, n_blocks = divide_up(end, BLOCK_COLS);
    for (size_t at = col; at < end; at += BLOCK_COLS / 2, out += BLOCK_COLS / 2) {
        size_t block = at / BLOCK_COLS, b = block % SUPER_BLOCKS, half = at / (BLOCK_COLS / 2) % 2;
        if (at == col || (b == 0 && half == 0))
            unpack_row(&w, matrix, row, block - b, min_size(SUPER_BLOCKS, n_blocks - (block - b)));
        float scale = w.scales[b] * (float)w.factors[b][half];
        float min = w.mins[b] * (float)w.min_factors[b][half];
        const int8_t *codes = w.codes[b] + half * (BLOCK_COLS / 2);
        float values[BLOCK_COLS / 2];
        for (size_t i = 0; i < COUNT_OF(values); i++)
            values[i] = scale * (float)codes[i] - min;
        if (end - at >= COUNT_OF(values))
            memcpy(out, values, sizeof values);
        else
            memcpy(out, values, (end - at) * sizeof *out);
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
        int16_t totals[2] = {0}, first_totals[2] = {0};
        for (size_t i = 0; i < n_values; i++) {
            size_t at = input_position(i, evens_first);
            block->codes[at] = (int8_t)rintf(values[first + i] * inverse);
            totals[at / 2 % 2] = (int16_t)(totals[at / 2 % 2] + block->codes[at]);
            if (at < BLOCK_COLS / 2)
                first_totals[at / 2 % 2] = (int16_t)(first_totals[at / 2 % 2] + block->codes[at]);
        }
        memcpy(block->totals, totals, sizeof totals);
        memcpy(block->first_totals, first_totals, sizeof first_totals);
    }
}

/* Blocks as products see them: codes in the order of the inputs', and no tiny E8M0 scale. */
static void unpack_for_product(struct unpacked_row *w, const struct matrix *matrix, size_t row,
                               size_t first, size_t count)
{
    unpack_row(w, matrix, row, first, count);
    bool has_e8m0 = matrix->type == WEIGHT_MXFP4 || matrix->type == WEIGHT_GGUF_MXFP4;
    bool evens_first = weight_format(matrix->type)->input == INPUT_INT8_EVENS_FIRST;
    for (size_t b = 0; b < count; b++) {
        int8_t codes[BLOCK_COLS];
        memcpy(codes, w->codes[b], sizeof codes);
        for (size_t i = 0; evens_first && i < BLOCK_COLS; i++)
            w->codes[b][input_position(i, true)] = codes[i];
        if (has_e8m0 && w->scales[b] < e8m0_to_float(E8M0_LEAST - 1))
            w->scales[b] = 0;
    }
}

static float add_block(float sum, const struct unpacked_row *w, size_t b, bool has_min,
                       const struct input_block *x)
{
    int dot = 0, total = 0;
    for (size_t half = 0; half < 2; half++) {
        const int8_t *weights = w->codes[b] + half * (BLOCK_COLS / 2);
        const int8_t *inputs = x->codes + half * (BLOCK_COLS / 2);
        int half_dot = 0, half_total = 0;
        for (size_t i = 0; i < BLOCK_COLS / 2; i++) {
            half_dot += weights[i] * inputs[i];
            half_total += inputs[i];
        }
        dot += w->factors[b][half] * half_dot;
        total += w->min_factors[b][half] * half_total;
    }
    float scale;
    memcpy(&scale, x->scale, sizeof scale);
    sum = fmaf((float)dot * scale, w->scales[b], sum);
    return has_min ? fmaf(-((float)total * scale), w->mins[b], sum) : sum;
}

void band_scalar(const struct band *band)
{
    const struct matrix *weights = band->weights;
    size_t n_blocks = divide_up(weights->cols, BLOCK_COLS);
    struct unpacked_row w;
    unpacked_row_init(&w);
    for (size_t r = 0; r < band->n_rows; r++) {
        for (size_t block = 0; block < n_blocks; block++) {
            size_t col = block * BLOCK_COLS, b = block % SUPER_BLOCKS;
            if (b == 0)
                unpack_for_product(&w, weights, band->row + r, block,
                                   min_size(SUPER_BLOCKS, n_blocks - block));
            float *out = band->out + col / band->segment * band->segment_stride + r;
            for (size_t v = 0; v < band->n_vectors; v++) {
                const struct input_block *inputs = band->inputs[v];
                float *sum = out + v * band->vector_stride;
                *sum = add_block(col % band->segment ? *sum : 0, &w, b,
                                 weight_has_min(weights->type), &inputs[block]);
            }
        }
    }
}
