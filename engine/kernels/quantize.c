/* Rounds weights to the GGUF types. Eight blocks are searched side by side, one in each lane, so
 * that the compiler can vectorise plain C without changing the order of any sum. */
#include "engine/kernels/integer.h"
#include "engine/kernels/lanes_scalar.h"

#include <assert.h>

#define GROUP_COLS ((size_t)SUPER_BLOCKS * BLOCK_COLS)
#define ROUNDER 0x1.8p23F
#define LARGEST_VALUE 0x1p24F /* no type reaches further, and its cube is finite */
#define SMALLEST_SCALE 0x1p-40F
#define FACTOR_MAX 63
#define EACH_LANE(b) for (size_t b = 0; (b) < SUPER_BLOCKS; (b)++)

struct group {
    float x[BLOCK_COLS][SUPER_BLOCKS];
    float weight[BLOCK_COLS][SUPER_BLOCKS];        /* what an error costs: more on large values */
    float least[SUPER_BLOCKS], most[SUPER_BLOCKS]; /* of the values and zero */
    float w[SUPER_BLOCKS], wx[SUPER_BLOCKS];       /* sums over a block */
};

/* The levels scale * q - min of each block, for whole q from `low` to `high`. */
struct grid {
    float scale[SUPER_BLOCKS], min[SUPER_BLOCKS];
    float low, high;
};

/* Sums over each block, once its values are rounded to a grid. */
struct moments {
    float wq[SUPER_BLOCKS], wqq[SUPER_BLOCKS], wqx[SUPER_BLOCKS];
};

INLINE float clamp(float x, float low, float high)
{
    x = x > low ? x : low;
    return x < high ? x : high;
}

INLINE float nearest(float x, float low, float high)
{
    return clamp(x + ROUNDER - ROUNDER, low, high);
}

static float inverse_of(float scale)
{
    return fabsf(scale) > SMALLEST_SCALE ? 1 / scale : 0;
}

static void load_group(struct group *group, const float *values, size_t n_blocks)
{
    memset(group, 0, sizeof *group);
    for (size_t b = 0; b < n_blocks; b++)
        for (size_t i = 0; i < BLOCK_COLS; i++)
            group->x[i][b] = values[b * BLOCK_COLS + i];
    for (size_t i = 0; i < BLOCK_COLS; i++) {
        EACH_LANE(b)
        {
            float x = fabsf(group->x[i][b]) <= LARGEST_VALUE ? group->x[i][b] : 0;
            group->x[i][b] = x;
            group->least[b] = x < group->least[b] ? x : group->least[b];
            group->most[b] = x > group->most[b] ? x : group->most[b];
        }
    }
}

static void weigh(struct group *group)
{
    float rms[SUPER_BLOCKS] = {0};
    for (size_t i = 0; i < BLOCK_COLS; i++)
        EACH_LANE(b) rms[b] += group->x[i][b] * group->x[i][b];
    EACH_LANE(b) rms[b] = sqrtf(rms[b] / BLOCK_COLS);
    for (size_t i = 0; i < BLOCK_COLS; i++) {
        EACH_LANE(b)
        {
            group->weight[i][b] = rms[b] + fabsf(group->x[i][b]);
            group->w[b] += group->weight[i][b];
            group->wx[b] += group->weight[i][b] * group->x[i][b];
        }
    }
}

static struct moments measure(const struct group *group, const struct grid *grid)
{
    struct moments sums = {0};
    float inverse[SUPER_BLOCKS];
    EACH_LANE(b) inverse[b] = inverse_of(grid->scale[b]);
    for (size_t i = 0; i < BLOCK_COLS; i++) {
        EACH_LANE(b)
        {
            float q = nearest((group->x[i][b] + grid->min[b]) * inverse[b], grid->low, grid->high);
            float wq = group->weight[i][b] * q;
            sums.wq[b] += wq;
            sums.wqq[b] += wq * q;
            sums.wqx[b] += wq * group->x[i][b];
        }
    }
    return sums;
}

/* Block b's weighted squared error, less a part that no choice changes. */
static float cost_of(const struct group *group, const struct moments *sums, size_t b, float scale,
                     float min)
{
    return scale * (scale * sums->wqq[b] - 2 * (sums->wqx[b] + min * sums->wq[b])) +
           min * (min * group->w[b] + 2 * group->wx[b]);
}

static void round_to_grid(const struct group *group, const struct grid *grid,
                          int32_t codes[BLOCK_COLS][SUPER_BLOCKS])
{
    float inverse[SUPER_BLOCKS];
    EACH_LANE(b) inverse[b] = inverse_of(grid->scale[b]);
    for (size_t i = 0; i < BLOCK_COLS; i++) {
        EACH_LANE(b)
        {
            float x = (group->x[i][b] + grid->min[b]) * inverse[b];
            codes[i][b] = (int32_t)nearest(x, grid->low, grid->high);
        }
    }
}

/* Stretches a grid a little each way, fits it by least squares to the codes that this gives, and
 * keeps the best fit of each block. */
static void search(const struct group *group, struct grid *grid, bool has_min)
{
    static const float stretches[] = {1, 1.06F, 1.03F, 0.97F, 0.94F, 0.91F, 0.88F};
    const struct grid start = *grid;
    float best[SUPER_BLOCKS];
    EACH_LANE(b) best[b] = INFINITY;
    for (size_t s = 0; s < COUNT_OF(stretches); s++) {
        struct grid trial = start;
        EACH_LANE(b)
        {
            trial.scale[b] *= stretches[s];
            trial.min[b] *= stretches[s];
        }
        struct moments sums = measure(group, &trial);
        EACH_LANE(b)
        {
            float det = group->w[b] * sums.wqq[b] - sums.wq[b] * sums.wq[b], min = 0;
            if (has_min && det > 0)
                min = (sums.wq[b] * sums.wqx[b] - sums.wqq[b] * group->wx[b]) / det;
            min = min > 0 ? min : 0;
            float scale = sums.wqq[b] > 0 ? (sums.wqx[b] + min * sums.wq[b]) / sums.wqq[b] : 0;
            float cost = cost_of(group, &sums, b, scale, min);
            if (cost < best[b] && sums.wqq[b] > 0) {
                best[b] = cost;
                grid->scale[b] = scale;
                grid->min[b] = min;
            }
        }
    }
}

/* Returns the value as it was stored. */
static float store_f16(uint8_t bytes[2], float value)
{
    uint16_t code = f16_from_float(value);
    memcpy(bytes, &code, sizeof code);
    return f16_to_float(code);
}

static void quantize_q8_0(struct group *group, size_t n_blocks, void *out)
{
    struct block_q8_0 *blocks = out;
    struct grid grid = {.low = -INT8_MAX, .high = INT8_MAX};
    int32_t codes[BLOCK_COLS][SUPER_BLOCKS];
    for (size_t b = 0; b < n_blocks; b++)
        grid.scale[b] =
            store_f16(blocks[b].scale, fmaxf(group->most[b], -group->least[b]) / INT8_MAX);
    round_to_grid(group, &grid, codes);
    for (size_t b = 0; b < n_blocks; b++)
        for (size_t i = 0; i < BLOCK_COLS; i++)
            blocks[b].codes[i] = (int8_t)codes[i][b];
}

static void quantize_q4_0(struct group *group, size_t n_blocks, void *out)
{
    struct block_q4_0 *blocks = out;
    struct grid grid = {.low = -8, .high = 7};
    int32_t codes[BLOCK_COLS][SUPER_BLOCKS];
    /* The scale's sign gives the longer side of the grid to the largest value. */
    EACH_LANE(b)
    {
        grid.scale[b] =
            (group->most[b] > -group->least[b] ? group->most[b] : group->least[b]) / grid.low;
    }
    weigh(group);
    search(group, &grid, false);
    for (size_t b = 0; b < n_blocks; b++)
        grid.scale[b] = store_f16(blocks[b].scale, grid.scale[b]);
    round_to_grid(group, &grid, codes);
    for (size_t b = 0; b < n_blocks; b++)
        for (size_t j = 0; j < BLOCK_COLS / 2; j++)
            blocks[b].codes[j] =
                (uint8_t)((codes[j][b] + 8) | (codes[j + BLOCK_COLS / 2][b] + 8) << 4);
}

static float largest_of(const float values[SUPER_BLOCKS])
{
    float largest = 0;
    EACH_LANE(b) largest = values[b] > largest ? values[b] : largest;
    return largest;
}

/* Moves each block's scale and min to the best of the multiples of their units on either side. */
static void choose_factors(const struct group *group, struct grid *grid, const float units[2],
                           uint8_t factors[2][SUPER_BLOCKS])
{
    const struct grid wanted = *grid;
    float best[SUPER_BLOCKS], per_scale = inverse_of(units[0]), per_min = inverse_of(units[1]);
    for (int corner = 0; corner < 4; corner++) {
        struct grid trial = wanted;
        float scales[SUPER_BLOCKS], mins[SUPER_BLOCKS];
        EACH_LANE(b)
        {
            scales[b] =
                nearest(wanted.scale[b] * per_scale + (corner & 1 ? 0.5F : -0.5F), 0, FACTOR_MAX);
            mins[b] = nearest(wanted.min[b] * per_min + (corner & 2 ? 0.5F : -0.5F), 0, FACTOR_MAX);
            trial.scale[b] = scales[b] * units[0];
            trial.min[b] = mins[b] * units[1];
        }
        struct moments sums = measure(group, &trial);
        EACH_LANE(b)
        {
            float cost = cost_of(group, &sums, b, trial.scale[b], trial.min[b]);
            if (corner > 0 && !(cost < best[b]))
                continue;
            best[b] = cost;
            grid->scale[b] = trial.scale[b];
            grid->min[b] = trial.min[b];
            factors[0][b] = (uint8_t)scales[b];
            factors[1][b] = (uint8_t)mins[b];
        }
    }
}

static void quantize_q4_k(struct group *group, size_t n_blocks, void *out)
{
    (void)n_blocks;
    struct block_q4_k *block = out;
    struct grid grid = {.low = 0, .high = 15};
    EACH_LANE(b)
    {
        grid.scale[b] = (group->most[b] - group->least[b]) / grid.high;
        grid.min[b] = -group->least[b];
    }
    weigh(group);
    search(group, &grid, true);

    const float units[2] = {store_f16(block->head.scale, largest_of(grid.scale) / FACTOR_MAX),
                            store_f16(block->head.min, largest_of(grid.min) / FACTOR_MAX)};
    uint8_t factors[2][SUPER_BLOCKS];
    choose_factors(group, &grid, units, factors);
    for (size_t b = 0; b < 4; b++) {
        block->head.factors[b] = (uint8_t)(factors[0][b] | factors[0][b + 4] >> 4 << 6);
        block->head.factors[b + 4] = (uint8_t)(factors[1][b] | factors[1][b + 4] >> 4 << 6);
        block->head.factors[b + 8] = (uint8_t)((factors[0][b + 4] & 15) | factors[1][b + 4] << 4);
    }
    int32_t codes[BLOCK_COLS][SUPER_BLOCKS];
    round_to_grid(group, &grid, codes);
    for (size_t b = 0; b < SUPER_BLOCKS; b += 2)
        for (size_t i = 0; i < BLOCK_COLS; i++)
            block->codes[b / 2][i] = (uint8_t)(codes[i][b] | codes[i][b + 1] << 4);
}

static void (*const quantizers[WEIGHT_TYPE_COUNT])(struct group *, size_t n_blocks, void *out) = {
    [WEIGHT_Q8_0] = quantize_q8_0,
    [WEIGHT_Q4_0] = quantize_q4_0,
    [WEIGHT_Q4_K] = quantize_q4_k,
};

bool weight_can_encode(enum weight_type type, size_t cols)
{
    return cols % weight_format(type)->planes[PLANE_CODES].block_cols == 0 && quantizers[type];
}

void weight_encode_row(enum weight_type type, const float *values, size_t cols, void *out)
{
    assert(weight_can_encode(type, cols));
    for (size_t col = 0; col < cols; col += GROUP_COLS) {
        size_t n_blocks = min_size(GROUP_COLS, cols - col) / BLOCK_COLS;
        struct group group;
        load_group(&group, values + col, n_blocks);
        quantizers[type](&group, n_blocks,
                         (uint8_t *)out + plane_row_bytes(type, PLANE_CODES, col));
    }
}
