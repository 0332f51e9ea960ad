/* The speed and memory of DeepSeek V4.1's vision tower, on synthetic bf16 weights of the real
 * shape.
 *
 *     bench_vision [BLOCKS [THREADS [ISA]]]
 *
 * It runs BLOCKS of the 32 (by default 2), and scales the time to all of them by their arithmetic.
 * The memory is the growth of the process's peak, without the weights. */
#include "engine/blocks/resample.h"
#include "engine/models/deepseek/tower.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#define REAL_BLOCKS 32
#define HIDDEN ((size_t)1024)
#define MLP_WIDTH ((size_t)2816)
#define TEXT_HIDDEN ((size_t)5120)

/* Values of unit size give outputs of unit size, so the nonlinear functions do their usual work. */
static struct matrix random_matrix(struct arena *arena, size_t rows, size_t cols)
{
    uint16_t *codes = arena_alloc(arena, rows * cols, sizeof *codes);
    double bound = sqrt(3 / (double)cols);
    for (size_t i = 0; codes && i < rows * cols; i++) {
        float value = (float)((2 * drand48() - 1) * bound);
        uint32_t bits;
        memcpy(&bits, &value, sizeof bits);
        codes[i] = (uint16_t)(bits >> 16);
    }
    return matrix_view(WEIGHT_BF16, rows, cols, codes, NULL);
}

static struct vision real_shape(struct arena *arena, size_t n_blocks)
{
    static float ones[TEXT_HIDDEN], zeros[TEXT_HIDDEN];
    static struct vision_block blocks[REAL_BLOCKS];
    for (size_t i = 0; i < TEXT_HIDDEN; i++)
        ones[i] = 1;
    for (size_t i = 0; i < n_blocks; i++)
        blocks[i] = (struct vision_block){
            .attn_norm = ones,
            .mlp_norm = ones,
            .qkv = {random_matrix(arena, 3 * HIDDEN, HIDDEN), zeros},
            .out = {random_matrix(arena, HIDDEN, HIDDEN), zeros},
            .gate_up = random_matrix(arena, 2 * MLP_WIDTH, HIDDEN),
            .down = random_matrix(arena, HIDDEN, MLP_WIDTH),
        };
    struct vision vision = {
        .patch_size = 14,
        .cell_size = 3,
        .max_positions = 1024,
        .min_pixels = 295936,
        .n_blocks = n_blocks,
        .hidden = HIDDEN,
        .n_heads = 16,
        .mlp_width = MLP_WIDTH,
        .text_hidden = TEXT_HIDDEN,
        .patch_embed = {random_matrix(arena, HIDDEN, (size_t)3 * 14 * 14), zeros},
        .blocks = blocks,
        .final_norm = ones,
        .aligner_in = {random_matrix(arena, TEXT_HIDDEN, 9 * HIDDEN), zeros},
        .aligner_out = {random_matrix(arena, TEXT_HIDDEN, TEXT_HIDDEN), zeros},
        .image_start = ones,
        .image_newline = ones,
        .image_end = ones,
    };
    rope_init(&vision.rope, &(struct rope_config){32, 10000, .factor = 1, .magnitude = 1});
    return vision;
}

static double peak_mb(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return (double)usage.ru_maxrss * 1024 / 1e6;
}

static bool measure(const struct vision *vision, struct compute *compute, size_t width,
                    size_t height, double base_mb, struct error *err)
{
    struct arena arena = {0};
    struct vision_grid grid = vision_grid(vision, width, height);
    const struct picture picture = {width, height, arena_alloc(&arena, width * height, 3)};
    const struct picture boxed = {grid.width, grid.height,
                                  arena_alloc(&arena, grid.width * grid.height, 3)};
    float *span = arena_alloc(&arena, vision_positions(grid), TEXT_HIDDEN * sizeof *span);
    bool ok = !arena.failed || error_no_memory(err, "the picture");
    for (size_t i = 0; ok && i < width * height * 3; i++)
        picture.rgb[i] = (uint8_t)lrand48();

    double start_s = clock_now_s(), longest_s = 0;
    ok = ok && resample_padded(&picture, 127, &boxed, err);
    double resize_s = clock_now_s() - start_s;
    struct tower *tower = ok ? tower_new(vision, grid, boxed.rgb, span, err) : NULL;
    for (ok = tower != NULL; ok && !tower_is_done(tower);) {
        double tile_s = clock_now_s();
        ok = tower_advance(tower, compute, false, err);
        longest_s = fmax(longest_s, clock_now_s() - tile_s);
    }
    double rate = tower_flops(vision, grid) / (clock_now_s() - start_s - resize_s);
    struct vision whole = *vision;
    whole.n_blocks = REAL_BLOCKS;
    double flops = tower_flops(&whole, grid);
    if (ok)
        printf("%zu x %zu: %zu positions, resized in %.0f ms; %.1f TFLOP at %.0f GFLOP/s, %.1f s; "
               "longest tile %.2f s; %.0f MB\n",
               width, height, vision_positions(grid), resize_s * 1e3, flops / 1e12, rate / 1e9,
               flops / rate, longest_s, peak_mb() - base_mb);
    tower_free(tower);
    arena_free(&arena);
    return ok;
}

int main(int argc, char **argv)
{
    size_t n_blocks = min_size(argc > 1 ? strtoul(argv[1], NULL, 10) : 2, REAL_BLOCKS);
    struct error err;
    struct arena arena = {0};
    struct compute *compute =
        compute_new(argc > 3 ? argv[3] : NULL, argc > 2 ? strtoul(argv[2], NULL, 10) : 0, &err);
    const struct vision vision = real_shape(&arena, n_blocks);
    double base_mb = peak_mb();
    bool ok = compute && (!arena.failed || error_no_memory(&err, "the weights"));
    if (ok)
        printf("%zu of %d blocks, %zu threads, %s\n", n_blocks, REAL_BLOCKS,
               pool_size(compute_pool(compute)), compute_isa(compute));
    ok = ok && measure(&vision, compute, 640, 480, base_mb, &err) &&
         measure(&vision, compute, 1920, 1080, base_mb, &err);
    if (!ok)
        fprintf(stderr, "bench_vision: %s\n", err.message);
    compute_free(compute);
    arena_free(&arena);
    return !ok;
}
