/* The integer products for NEON with `sdot`. A band's rows are turned into a panel, a few blocks at
 * a time, which all its vectors then share. */
#include "engine/kernels/turned_neon.h"

#define FOURS (BAND_HEIGHT / WIDTH)
#define PANEL_BLOCKS ((size_t)2 * SUPER_BLOCKS)
#define BAND_VECTORS 3

struct panel {
    struct turned_block blocks[FOURS][PANEL_BLOCKS];
};
static_assert(sizeof(struct panel) <= BAND_PANEL_BYTES, "the panel must fit its scratch");

/* Blocks that lie in one panel and one segment. */
struct run {
    const struct band *band;
    size_t first, end;
    bool resumes; /* the segment's sums so far are in `out` */
    float *out;
};

INLINE int32x4_t add_half(int32x4_t dot, const int8x16_t codes[WIDTH], int8x16_t inputs)
{
    dot = vdotq_laneq_s32(dot, codes[0], inputs, 0);
    dot = vdotq_laneq_s32(dot, codes[1], inputs, 1);
    dot = vdotq_laneq_s32(dot, codes[2], inputs, 2);
    return vdotq_laneq_s32(dot, codes[3], inputs, 3);
}

INLINE int total_of(const uint8_t stored[4])
{
    int16_t totals[2];
    memcpy(totals, stored, sizeof totals);
    return totals[0] + totals[1];
}

INLINE float32x4_t add_block(bool has_factors, bool has_min, float32x4_t sum,
                             const struct turned_block *w, const struct input_block *x)
{
    const int32x4_t zero = vdupq_n_s32(0);
    int32x4_t dot = add_half(zero, w->codes[0], vld1q_s8(x->codes));
    int32x4_t second =
        add_half(has_factors ? zero : dot, w->codes[1], vld1q_s8(x->codes + HALF_COLS));
    dot = has_factors ? dot * w->factors[0] + second * w->factors[1] : second;
    float scale;
    memcpy(&scale, x->scale, sizeof scale);
    sum = vfmaq_f32(sum, vcvtq_f32_s32(dot) * scale, w->scale);
    if (!has_min)
        return sum;
    int all = total_of(x->totals), first = total_of(x->first_totals);
    int32x4_t total = has_factors ? w->min_factors[0] * first + w->min_factors[1] * (all - first)
                                  : vdupq_n_s32(all);
    return vfmsq_f32(sum, vcvtq_f32_s32(total) * scale, w->min);
}

INLINE void multiply_tile(bool has_factors, bool has_min, size_t n_vectors, const struct run *run,
                          size_t first_vector)
{
    const struct band *band = run->band;
    const struct panel *panel = band->panel;
    float32x4_t sums[BAND_VECTORS][FOURS];
    /* A short band's sums pass through here, so that the tile has one shape. */
    float short_sums[BAND_VECTORS][BAND_HEIGHT], *out[BAND_VECTORS];
    bool is_short = band->n_rows < BAND_HEIGHT;
    float *first_out = run->out + first_vector * band->vector_stride;
    EACH (v, n_vectors) {
        out[v] = first_out + v * band->vector_stride;
        if (is_short) {
            memset(short_sums[v], 0, sizeof short_sums[v]);
            if (run->resumes)
                memcpy(short_sums[v], out[v], band->n_rows * sizeof(float));
            out[v] = short_sums[v];
        }
    }
    EACH (v, n_vectors)
        EACH (f, FOURS)
            sums[v][f] = run->resumes ? vld1q_f32(out[v] + f * WIDTH) : splat(0);
    for (size_t b = run->first; b < run->end; b++) {
        EACH (f, FOURS)
            EACH (v, n_vectors) {
                const struct input_block *inputs = band->inputs[first_vector + v];
                sums[v][f] = add_block(has_factors, has_min, sums[v][f],
                                       &panel->blocks[f][b % PANEL_BLOCKS], &inputs[b]);
            }
    }
    EACH (v, n_vectors)
        EACH (f, FOURS)
            vst1q_f32(out[v] + f * WIDTH, sums[v][f]);
    for (size_t v = 0; is_short && v < n_vectors; v++)
        memcpy(first_out + v * band->vector_stride, short_sums[v], band->n_rows * sizeof(float));
}

INLINE void multiply_vectors(bool has_factors, bool has_min, const struct run *run)
{
    size_t v = 0;
    for (; v + BAND_VECTORS <= run->band->n_vectors; v += BAND_VECTORS)
        multiply_tile(has_factors, has_min, BAND_VECTORS, run, v);
    for (; v < run->band->n_vectors; v++)
        multiply_tile(has_factors, has_min, 1, run, v);
}

static void multiply_run(const struct run *run)
{
    enum weight_type type = run->band->weights->type;
    bool has_factors = type == WEIGHT_Q6_K || !turners[type], has_min = weight_has_min(type);
    if (has_factors && has_min)
        multiply_vectors(true, true, run);
    else if (has_factors)
        multiply_vectors(true, false, run);
    else if (has_min)
        multiply_vectors(false, true, run);
    else
        multiply_vectors(false, false, run);
}

/* A short band repeats its last row. */
static void fill_panel(const struct band *band, size_t first, size_t end)
{
    const struct matrix *weights = band->weights;
    turner *turn_blocks = turners[weights->type] ? turners[weights->type] : turn_unpacked;
    struct panel *panel = band->panel;
    for (size_t f = 0; f < FOURS; f++) {
        struct four_rows in = {.matrix = weights};
        EACH (r, WIDTH) {
            in.rows[r] = band->row + min_size(f * WIDTH + r, band->n_rows - 1);
            in.bytes[r] = matrix_row(weights, in.rows[r]);
        }
        for (size_t b = first; b < end; b += SUPER_BLOCKS)
            turn_blocks(&in, b, min_size(SUPER_BLOCKS, end - b), &panel->blocks[f][b - first]);
    }
}

void band_neon(const struct band *band)
{
    size_t n_blocks = divide_up(band->weights->cols, BLOCK_COLS), fetched = 0;
    size_t segment_blocks = divide_up(band->segment, BLOCK_COLS);
    for (size_t first = 0; first < n_blocks; first += PANEL_BLOCKS) {
        size_t end = min_size(first + PANEL_BLOCKS, n_blocks);
        fill_panel(band, first, end);
        for (size_t due = band->ahead_bytes * end / n_blocks; fetched < due; fetched += CACHE_LINE)
            prefetch(band->ahead + fetched);
        for (struct run run = {.band = band, .first = first}; run.first < end;
             run.first = run.end) {
            size_t segment = run.first / segment_blocks;
            run.end = min_size(end, (segment + 1) * segment_blocks);
            run.resumes = run.first % segment_blocks != 0;
            run.out = band->out + segment * band->segment_stride;
            multiply_run(&run);
        }
    }
}

/* The two sums of `struct input_block`, from the sums of neighbouring codes. */
INLINE void store_totals(uint8_t out[4], int16x8_t pairs)
{
    int16x4_t four = vget_low_s16(pairs) + vget_high_s16(pairs);
    four += vext_s16(four, four, 2);
    memcpy(out, &four, 2 * sizeof(int16_t));
}

static void round_block(const float *values, bool evens_first, struct input_block *block)
{
    float32x4_t x[BLOCK_COLS / WIDTH];
    uint32x4_t largest = vdupq_n_u32(0);
    EACH (i, COUNT_OF(x)) {
        x[i] = vld1q_f32(values + i * WIDTH);
        largest = vmaxq_u32(largest, vreinterpretq_u32_f32(vabsq_f32(x[i])));
    }
    float inverse;
    if (!input_block_start(block, vmaxvq_u32(largest), &inverse))
        return;
    int16x8_t wide[4];
    EACH (i, COUNT_OF(wide))
        wide[i] = vmovn_high_s32(vmovn_s32(vcvtnq_s32_f32(x[2 * i] * inverse)),
                                 vcvtnq_s32_f32(x[2 * i + 1] * inverse));
    int8x16x2_t codes = {
        {vmovn_high_s16(vmovn_s16(wide[0]), wide[1]), vmovn_high_s16(vmovn_s16(wide[2]), wide[3])}};
    if (evens_first)
        codes = vuzpq_s8(codes.val[0], codes.val[1]);
    vst1q_s8(block->codes, codes.val[0]);
    vst1q_s8(block->codes + HALF_COLS, codes.val[1]);
    int16x8_t first_pairs = vpaddlq_s8(codes.val[0]);
    store_totals(block->first_totals, first_pairs);
    store_totals(block->totals, vpadalq_s8(first_pairs, codes.val[1]));
}

void round_inputs_neon(const float *values, size_t count, bool evens_first, void *out)
{
    struct input_block *block = out;
    size_t first = 0;
    for (; first + BLOCK_COLS <= count; first += BLOCK_COLS)
        round_block(values + first, evens_first, block++);
    round_inputs_scalar(values + first, count - first, evens_first, block);
}
