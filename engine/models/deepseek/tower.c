/* The work is a list of passes over the patches. Every patch attends to all the others, so a block
 * takes two: one for the keys and values, and one for the rest. Only the residual stream and one
 * block's keys and values are held for the whole picture. */
#include "engine/models/deepseek/tower.h"

#include "engine/blocks/attention.h"
#include "engine/kernels/exact_math.h"
#include "engine/kernels/vector.h"

#include <stdlib.h>

/* Whole blocks of the matrix kernels, and at most 25 GFLOP in the real model. */
#define TILE_PATCHES 384
#define TILE_CELLS 96
#define NORM_EPS 1e-6F

struct tower {
    const struct vision *vision;
    struct vision_grid grid;
    const uint8_t *rgb;
    float *span;
    size_t patch_rows, patch_columns;
    struct attention_shape attention;

    size_t pass, first, count; /* the tile at hand: patches, or in the last pass cells */
    double flops_done;
    struct compute *compute;
    bool precise;

    float *stream; /* [patch][hidden] */
    void *cache;
    float *turns; /* [a patch's row or column][2 * rope.n_pairs] */
    struct attention_row *rows;
    float *narrow[3]; /* [TILE_PATCHES][hidden] */
    float *wide[2];   /* a tile of anything else */
    struct arena arena;
};

struct pass {
    bool (*run)(struct tower *tower, struct error *err);
    size_t n_items, tile;
    double item_flops;
};

/* ---- Work on each item of a tile. ---- */

struct items {
    const struct tower *tower;
    void (*task)(const struct items *items, size_t index, float *item);
    float *values;
    size_t width;
    const float *operand;
};

static void item_task(void *context, size_t index, size_t thread)
{
    (void)thread;
    const struct items *items = context;
    items->task(items, index, items->values + index * items->width);
}

static void each(const struct tower *tower, void (*task)(const struct items *, size_t, float *),
                 float *values, size_t width, const float *operand)
{
    struct items items = {tower, task, NULL, width, operand};
    items.values = values;
    pool_run(compute_pool(tower->compute), tower->count, item_task, &items);
}

static float *stream_at(const struct tower *tower, size_t index)
{
    return tower->stream + (tower->first + index) * tower->vision->hidden;
}

static void read_patch(const struct items *items, size_t index, float *item)
{
    const struct tower *tower = items->tower;
    size_t size = tower->vision->patch_size, patch = tower->first + index;
    size_t top = patch / tower->patch_columns * size, left = patch % tower->patch_columns * size;
    for (size_t channel = 0; channel < 3; channel++)
        for (size_t y = top; y < top + size; y++)
            for (size_t x = left; x < left + size; x++)
                *item++ = (float)tower->rgb[(y * tower->grid.width + x) * 3 + channel] / 127.5F - 1;
}

static void norm_stream(const struct items *items, size_t index, float *item)
{
    vector_rms_norm(items->tower->compute, item, stream_at(items->tower, index), items->operand,
                    NORM_EPS, items->width);
}

static void add_to_stream(const struct items *items, size_t index, float *item)
{
    vector_add_scaled(items->tower->compute, stream_at(items->tower, index), item, 1, items->width);
}

static void add_bias(const struct items *items, size_t index, float *item)
{
    (void)index;
    vector_add_scaled(items->tower->compute, item, items->operand, 1, items->width);
}

/* The first half of a head's pairs turns with the patch's row, and the second with its column. */
static void rotate(const struct items *items, size_t index, float *item)
{
    const struct tower *tower = items->tower;
    size_t n_pairs = tower->vision->rope.n_pairs, patch = tower->first + index;
    const size_t places[] = {patch / tower->patch_columns, patch % tower->patch_columns};
    float turns[ROPE_MAX_DIMS];
    for (size_t sine = 0; sine < 2; sine++)
        for (size_t axis = 0; axis < 2; axis++)
            memcpy(turns + (2 * sine + axis) * n_pairs,
                   tower->turns + (2 * places[axis] + sine) * n_pairs, n_pairs * sizeof *turns);
    const struct rope both_axes = {.n_pairs = 2 * n_pairs};
    for (size_t at = 0; at < items->width; at += tower->attention.head_dim)
        rope_rotate_halves(&both_axes, turns, item + at);
}

static void swiglu(const struct items *items, size_t index, float *item)
{
    const struct compute *compute = items->tower->compute;
    vector_silu(compute, item, item, items->width);
    vector_multiply(compute, item, item, items->operand + index * items->width, items->width);
}

/* A cell's patches are interleaved channel by channel. Those beyond the box are zeros. */
static void read_cell(const struct items *items, size_t index, float *item)
{
    const struct tower *tower = items->tower;
    size_t size = tower->vision->cell_size, hidden = tower->vision->hidden;
    size_t cell = tower->first + index;
    for (size_t part = 0; part < size * size; part++) {
        size_t y = cell / tower->grid.columns * size + part / size;
        size_t x = cell % tower->grid.columns * size + part % size;
        bool inside = y < tower->patch_rows && x < tower->patch_columns;
        size_t start = (y * tower->patch_columns + x) * hidden;
        for (size_t i = 0; i < hidden; i++)
            item[i * size * size + part] = inside ? tower->stream[start + i] : 0;
    }
}

static void gelu(const struct items *items, size_t index, float *item)
{
    (void)index;
    for (size_t i = 0; i < items->width; i++)
        item[i] = (float)(0.5 * item[i] * (1 + exact_erf(item[i] * M_SQRT1_2)));
}

static void write_cell(const struct items *items, size_t index, float *item)
{
    const struct tower *tower = items->tower;
    size_t cell = tower->first + index, position = 1 + cell + cell / tower->grid.columns;
    memcpy(tower->span + position * items->width, item, items->width * sizeof *item);
}

/* ---- The passes. ---- */

/* By part `part` of a matrix that stacks `n_parts`. `bias` may be NULL. */
static void project_part(const struct tower *tower, float *out, const struct matrix *weight,
                         const float *bias, size_t part, size_t n_parts, const float *x)
{
    size_t rows = weight->rows / n_parts;
    const struct matrix window = matrix_window(weight, part * rows, rows, 0, weight->cols);
    compute_products(tower->compute, &(struct product){&window, out}, 1, x, tower->count,
                     tower->precise);
    if (bias)
        each(tower, add_bias, out, rows, bias + part * rows);
}

static void project(const struct tower *tower, float *out, const struct affine *affine,
                    const float *x)
{
    project_part(tower, out, &affine->weight, affine->bias, 0, 1, x);
}

static bool embed_patches(struct tower *tower, struct error *err)
{
    (void)err;
    const struct affine *embed = &tower->vision->patch_embed;
    each(tower, read_patch, tower->wide[0], embed->weight.cols, NULL);
    project(tower, stream_at(tower, 0), embed, tower->wide[0]);
    return true;
}

/* Leaves the tile's input to attention in narrow[0]. */
static const struct vision_block *enter_block(struct tower *tower)
{
    const struct vision_block *block = &tower->vision->blocks[(tower->pass - 1) / 2];
    for (size_t i = 0; i < tower->count; i++)
        tower->rows[i] = (struct attention_row){tower->cache, tower->first + i};
    each(tower, norm_stream, tower->narrow[0], tower->vision->hidden, block->attn_norm);
    return block;
}

static bool store_keys(struct tower *tower, struct error *err)
{
    const struct affine *qkv = &enter_block(tower)->qkv;
    float *x = tower->narrow[0], *k = tower->narrow[1], *v = tower->narrow[2];
    project_part(tower, k, &qkv->weight, qkv->bias, 1, 3, x);
    project_part(tower, v, &qkv->weight, qkv->bias, 2, 3, x);
    each(tower, rotate, k, tower->vision->hidden, NULL);
    return attention_forward(tower->compute, &tower->attention, tower->rows, tower->count, NULL, k,
                             v, NULL, err);
}

static bool finish_block(struct tower *tower, struct error *err)
{
    const struct vision *vision = tower->vision;
    const struct vision_block *block = enter_block(tower);
    float *x = tower->narrow[0], *q = tower->narrow[1], *update = tower->narrow[2];
    project_part(tower, q, &block->qkv.weight, block->qkv.bias, 0, 3, x);
    each(tower, rotate, q, vision->hidden, NULL);
    if (!attention_forward(tower->compute, &tower->attention, tower->rows, tower->count, q, NULL,
                           NULL, x, err))
        return false;
    project(tower, update, &block->out, x);
    each(tower, add_to_stream, update, vision->hidden, NULL);

    float *gate = tower->wide[0], *up = tower->wide[1];
    each(tower, norm_stream, x, vision->hidden, block->mlp_norm);
    project_part(tower, gate, &block->gate_up, NULL, 0, 2, x);
    project_part(tower, up, &block->gate_up, NULL, 1, 2, x);
    each(tower, swiglu, gate, vision->mlp_width, up);
    project_part(tower, update, &block->down, NULL, 0, 1, gate);
    each(tower, add_to_stream, update, vision->hidden, NULL);
    return true;
}

static bool norm_features(struct tower *tower, struct error *err)
{
    (void)err;
    each(tower, norm_stream, stream_at(tower, 0), tower->vision->hidden, tower->vision->final_norm);
    return true;
}

static bool align_cells(struct tower *tower, struct error *err)
{
    (void)err;
    const struct vision *vision = tower->vision;
    each(tower, read_cell, tower->wide[0], vision->aligner_in.weight.cols, NULL);
    project(tower, tower->wide[1], &vision->aligner_in, tower->wide[0]);
    each(tower, gelu, tower->wide[1], vision->text_hidden, NULL);
    project(tower, tower->wide[0], &vision->aligner_out, tower->wide[1]);
    each(tower, write_cell, tower->wide[0], vision->text_hidden, NULL);
    return true;
}

static size_t count_passes(const struct vision *vision)
{
    return 2 * vision->n_blocks + 3;
}

static size_t count_patches(const struct vision *vision, struct vision_grid grid)
{
    return grid.width / vision->patch_size * (grid.height / vision->patch_size);
}

static struct pass pass_at(const struct vision *vision, struct vision_grid grid, size_t index)
{
    size_t n = count_patches(vision, grid), hidden = vision->hidden, text = vision->text_hidden;
    if (index == 0)
        return (struct pass){embed_patches, n, TILE_PATCHES,
                             2 * (double)(hidden * vision->patch_embed.weight.cols)};
    if (index == count_passes(vision) - 1)
        return (struct pass){align_cells, grid.rows * grid.columns, TILE_CELLS,
                             2 * (double)(text * (vision->aligner_in.weight.cols + text))};
    if (index == count_passes(vision) - 2)
        return (struct pass){norm_features, n, TILE_PATCHES, 4 * (double)hidden};
    if (index % 2 == 1)
        return (struct pass){store_keys, n, TILE_PATCHES, 4 * (double)(hidden * hidden)};
    return (struct pass){finish_block, n, TILE_PATCHES,
                         2 * (double)(hidden * (2 * hidden + 2 * n + 3 * vision->mlp_width))};
}

bool tower_advance(struct tower *tower, struct compute *compute, bool precise, struct error *err)
{
    struct pass pass = pass_at(tower->vision, tower->grid, tower->pass);
    tower->compute = compute;
    tower->precise = precise;
    tower->count = min_size(pass.tile, pass.n_items - tower->first);
    if (!pass.run(tower, err))
        return false;
    tower->flops_done += (double)tower->count * pass.item_flops;
    tower->first = (tower->first + tower->count) % pass.n_items;
    tower->pass += tower->first == 0;
    return true;
}

bool tower_is_done(const struct tower *tower)
{
    return tower->pass == count_passes(tower->vision);
}

double tower_share_done(const struct tower *tower)
{
    return tower->flops_done / tower_flops(tower->vision, tower->grid);
}

double tower_flops(const struct vision *vision, struct vision_grid grid)
{
    double flops = 0;
    for (size_t i = 0; i < count_passes(vision); i++) {
        struct pass pass = pass_at(vision, grid, i);
        flops += (double)pass.n_items * pass.item_flops;
    }
    return flops;
}

/* ---- Memory. ---- */

static struct attention_shape attention_over(const struct vision *vision, size_t n_patches)
{
    size_t head_dim = vision->hidden / vision->n_heads;
    return (struct attention_shape){
        .n_heads = vision->n_heads,
        .n_kv_heads = vision->n_heads,
        .head_dim = head_dim,
        .scale = 1 / sqrtf((float)head_dim),
        .cache_type = WEIGHT_F32,
        .all_see = n_patches,
    };
}

static size_t cache_bytes(const struct attention_shape *shape)
{
    return divide_up(shape->all_see, ATTENTION_PAGE_POSITIONS) * attention_page_bytes(shape);
}

static size_t wide_values(const struct vision *vision)
{
    return max_size(TILE_PATCHES * max_size(vision->patch_embed.weight.cols, vision->mlp_width),
                    TILE_CELLS * max_size(vision->aligner_in.weight.cols, vision->text_hidden));
}

uint64_t tower_bytes(const struct vision *vision)
{
    size_t side = vision->max_positions * vision->cell_size, n_patches = side * vision->cell_size;
    struct attention_shape shape = attention_over(vision, n_patches);
    size_t n_values = (n_patches + 3 * (size_t)TILE_PATCHES) * vision->hidden +
                      2 * wide_values(vision) + side * 2 * vision->rope.n_pairs;
    return n_values * sizeof(float) + cache_bytes(&shape);
}

static bool allocate(struct tower *tower)
{
    const struct vision *vision = tower->vision;
    struct arena *arena = &tower->arena;
    size_t side = max_size(tower->patch_rows, tower->patch_columns);
    size_t n_turns = 2 * vision->rope.n_pairs, row_bytes = vision->hidden * sizeof(float);
    tower->stream = arena_alloc(arena, tower->attention.all_see, row_bytes);
    tower->cache = arena_alloc(arena, 1, cache_bytes(&tower->attention));
    tower->turns = arena_alloc(arena, side * n_turns, sizeof(float));
    tower->rows = arena_alloc(arena, TILE_PATCHES, sizeof *tower->rows);
    for (size_t i = 0; i < COUNT_OF(tower->narrow); i++)
        tower->narrow[i] = arena_alloc(arena, TILE_PATCHES, row_bytes);
    for (size_t i = 0; i < COUNT_OF(tower->wide); i++)
        tower->wide[i] = arena_alloc(arena, wide_values(vision), sizeof(float));
    for (size_t place = 0; place < side && !arena->failed; place++)
        rope_turns(&vision->rope, place, tower->turns + place * n_turns);
    return !arena->failed;
}

static void write_marks(const struct vision *vision, struct vision_grid grid, float *span)
{
    size_t width = vision->text_hidden, size = width * sizeof *span;
    memcpy(span, vision->image_start, size);
    for (size_t row = 1; row <= grid.rows; row++)
        memcpy(span + row * (grid.columns + 1) * width, vision->image_newline, size);
    memcpy(span + (vision_positions(grid) - 1) * width, vision->image_end, size);
}

struct tower *tower_new(const struct vision *vision, struct vision_grid grid, const uint8_t *rgb,
                        float *span, struct error *err)
{
    struct tower *tower = malloc(sizeof *tower);
    if (tower)
        *tower = (struct tower){
            .vision = vision,
            .grid = grid,
            .rgb = rgb,
            .span = span,
            .patch_rows = grid.height / vision->patch_size,
            .patch_columns = grid.width / vision->patch_size,
            .attention = attention_over(vision, count_patches(vision, grid)),
        };
    if (!tower || !allocate(tower)) {
        error_no_memory(err, "the vision tower");
        tower_free(tower);
        return NULL;
    }
    write_marks(vision, grid, span);
    return tower;
}

void tower_free(struct tower *tower)
{
    if (tower)
        arena_free(&tower->arena);
    free(tower);
}
