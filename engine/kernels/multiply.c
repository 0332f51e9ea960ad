#include "engine/kernels/multiply.h"

#include <assert.h>

/* How far ahead a stream is prefetched: memory's latency times its bandwidth, and to spare. */
#define AHEAD_BYTES 2048

static uintptr_t row_address(const struct matrix *weights, size_t row)
{
    return (uintptr_t)weights->planes[PLANE_CODES] + row * weights->strides[PLANE_CODES];
}

/* Where the thread's reading will be at a row, which may lie beyond the job. */
static uintptr_t future_address(const struct multiplication *job, size_t row)
{
    size_t end = job->row + job->n_rows;
    if (row >= end && job->next)
        return (uintptr_t)job->next + (row - end) * job->weights->strides[PLANE_CODES];
    return row_address(job->weights, row);
}

static struct strip whole_strip(const struct multiplication *job)
{
    return (struct strip){
        .weights = job->weights,
        .n_cols = job->weights->cols,
        .segment = job->segment,
        .inputs = job->inputs,
        .n_vectors = job->n_vectors,
        .segment_stride = job->segment_stride,
        .vector_stride = job->vector_stride,
    };
}

/* For a few vectors, where memory sets the pace: each weight goes from there to a register. */
static void multiply_direct(void (*kernel)(const struct strip *), const struct multiplication *job)
{
    const struct matrix *weights = job->weights;
    size_t strip_bytes = STRIP_ROWS * plane_row_bytes(weights->type, PLANE_CODES, weights->cols);
    size_t rows_ahead = STRIP_ROWS * divide_up(AHEAD_BYTES, strip_bytes);
    struct strip strip = whole_strip(job);
    /* A strip reads its rows side by side, but fetches the next as one stream, as memory likes. */
    if (strip_bytes == STRIP_ROWS * weights->strides[PLANE_CODES]) {
        strip.ahead.n_tiles = divide_up(job->n_vectors, TILE_VECTORS);
        strip.ahead.hop = strip_bytes / strip.ahead.n_tiles;
        strip.ahead.step = divide_up(strip.ahead.hop * LANES, weights->cols);
    }
    for (size_t r = 0; r < job->n_rows; r += STRIP_ROWS) {
        strip.row = job->row + r;
        strip.n_rows = min_size(STRIP_ROWS, job->n_rows - r);
        strip.out = job->out + r;
        strip.ahead.start = future_address(job, strip.row + rows_ahead);
        kernel(&strip);
    }
}

/* Does n_cols columns of up to BLOCK_ROWS rows, which start `first` rows into the job. The columns
 * are whole segments, or a part of one. */
static void multiply_block(const struct isa *isa, const struct multiplication *job, size_t first,
                           size_t col, size_t n_cols, struct multiply_scratch *scratch)
{
    const struct matrix *weights = job->weights;
    size_t n_rows = min_size(BLOCK_ROWS, job->n_rows - first), end = col + n_cols;
    bool resumes = col % job->segment != 0, last = end == weights->cols;
    bool suspends = !last && end % job->segment != 0;
    size_t panel_stride = round_up(n_cols, LANES);
    struct matrix panel = matrix_view(WEIGHT_F32, STRIP_ROWS, panel_stride, scratch->panel, NULL);
    size_t col_bytes = col ? plane_row_bytes(weights->type, PLANE_CODES, col) : 0;
    size_t row_bytes = plane_row_bytes(weights->type, PLANE_CODES, n_cols);
    uintptr_t next_block = last ? future_address(job, job->row + first + n_rows)
                                : row_address(weights, job->row + first) + col_bytes + row_bytes;

    struct strip strip = whole_strip(job);
    strip.weights = &panel;
    strip.n_cols = n_cols;
    strip.input_col = col;
    strip.ahead = (struct lookahead){.hop = weights->strides[PLANE_CODES],
                                     .step = divide_up(row_bytes * LANES, n_cols),
                                     .n_tiles = STRIP_ROWS};
    float *out = job->out + col / job->segment * job->segment_stride + first;
    for (size_t r = 0; r < n_rows; r += STRIP_ROWS) {
        size_t row = job->row + first + r;
        float *lanes = scratch->lanes + r * job->n_vectors * LANES;
        strip.n_rows = min_size(STRIP_ROWS, n_rows - r);
        strip.resume = resumes ? lanes : NULL;
        strip.suspend = suspends ? lanes : NULL;
        strip.out = out + r;
        strip.ahead.start = r + STRIP_ROWS < n_rows
                                ? row_address(weights, row + STRIP_ROWS) + col_bytes
                                : next_block;
        for (size_t i = 0; i < strip.n_rows; i++)
            isa->weights[weights->type].decode(weights, row + i, col, n_cols,
                                               scratch->panel + i * panel_stride);
        isa->weights[WEIGHT_F32].strip(&strip);
    }
}

/* The columns of the panel that starts at `col`. */
static size_t panel_cols(const struct multiplication *job, size_t col)
{
    size_t room = job->segment <= PANEL_COLS
                      ? PANEL_COLS / job->segment * job->segment
                      : min_size(PANEL_COLS, job->segment - col % job->segment);
    return min_size(room, job->weights->cols - col);
}

/* Decodes each weight once, exactly, and gives it to the f32 kernel. */
static void multiply_panels(const struct isa *isa, const struct multiplication *job,
                            struct multiply_scratch *scratch)
{
    for (size_t first = 0; first < job->n_rows; first += BLOCK_ROWS)
        for (size_t col = 0; col < job->weights->cols; col += panel_cols(job, col))
            multiply_block(isa, job, first, col, panel_cols(job, col), scratch);
}

static void prefetch_scales(const struct matrix *weights, size_t row)
{
    size_t stride = weights->strides[PLANE_SCALES];
    size_t end = min_size(row + BAND_HEIGHT, weights->rows) * stride;
    if (stride != plane_row_bytes(weights->type, PLANE_SCALES, weights->cols))
        return;
    for (size_t at = row * stride; at < end; at += CACHE_LINE)
        __builtin_prefetch(weights->planes[PLANE_SCALES] + at, 0, 2);
}

static void multiply_bands(void (*kernel)(const struct band *), const struct multiplication *job,
                           struct multiply_scratch *scratch)
{
    const struct matrix *weights = job->weights;
    size_t band_bytes = BAND_HEIGHT * plane_row_bytes(weights->type, PLANE_CODES, weights->cols);
    size_t rows_ahead = BAND_HEIGHT * divide_up(AHEAD_BYTES, band_bytes);
    struct band band = {
        .weights = weights,
        .segment = job->segment,
        .inputs = job->inputs,
        .n_vectors = job->n_vectors,
        .segment_stride = job->segment_stride,
        .vector_stride = job->vector_stride,
        .panel = scratch->band_panel,
        .ahead_bytes = band_bytes == BAND_HEIGHT * weights->strides[PLANE_CODES] ? band_bytes : 0,
    };
    for (size_t r = 0; r < job->n_rows; r += BAND_HEIGHT) {
        band.row = job->row + r;
        band.n_rows = min_size(BAND_HEIGHT, job->n_rows - r);
        band.out = job->out + r;
        band.ahead = future_address(job, band.row + rows_ahead);
        prefetch_scales(weights, band.row + rows_ahead);
        kernel(&band);
    }
}

void multiply(const struct isa *isa, const struct multiplication *job,
              struct multiply_scratch *scratch)
{
    assert(job->weights->cols > 0 && job->segment > 0);
    assert(job->n_vectors > 0 && job->n_vectors <= BLOCK_VECTORS);
    const struct weight_kernels *kernels = &isa->weights[job->weights->type];
    switch (job->form) {
    case INPUT_F32:
        if (kernels->strip && job->n_vectors <= kernels->strip_vectors &&
            job->segment % kernels->strip_cols == 0 &&
            job->weights->cols % kernels->strip_cols == 0)
            multiply_direct(kernels->strip, job);
        else
            multiply_panels(isa, job, scratch);
        break;
    case INPUT_INT8:
    case INPUT_INT8_EVENS_FIRST:
        assert(job->form == weight_format(job->weights->type)->input);
        multiply_bands(kernels->band, job, scratch);
        break;
    case INPUT_FORM_COUNT:
        assert(false);
    }
}
