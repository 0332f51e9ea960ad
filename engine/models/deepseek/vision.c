#include "engine/models/deepseek/vision.h"

#include <stdio.h>

/* Each is several times the real model's. */
#define MAX_BLOCKS 256
#define MAX_WIDTH 32768
#define MAX_PATCH_SIZE 64
#define MAX_CELL_SIZE 8
#define MAX_POSITIONS 16384
#define MAX_BOX_PIXELS ((size_t)1 << 26)

#define LEAST_POSITIONS 4 /* of one cell */

static void configure(struct binder *binder, struct vision *vision)
{
    vision->n_blocks = config_size(binder, "num_hidden_layers", REQUIRED_SIZE, MAX_BLOCKS);
    vision->hidden = config_size(binder, "hidden_size", REQUIRED_SIZE, MAX_WIDTH);
    vision->n_heads = config_size(binder, "num_attention_heads", REQUIRED_SIZE, MAX_WIDTH);
    vision->mlp_width = config_size(binder, "intermediate_size", REQUIRED_SIZE, MAX_WIDTH);
    vision->patch_size = config_size(binder, "patch_size", REQUIRED_SIZE, MAX_PATCH_SIZE);
    vision->cell_size = config_size(binder, "downsample_ratio", REQUIRED_SIZE, MAX_CELL_SIZE);
    vision->max_positions = config_size(binder, "max_image_tokens", REQUIRED_SIZE, MAX_POSITIONS);
    vision->min_pixels = config_count(binder, "min_pixels", REQUIRED_SIZE, MAX_BOX_PIXELS);
    double theta = config_number(binder, "rope_theta", REQUIRED_NUMBER);

    size_t head_dim = vision->hidden / vision->n_heads;
    size_t cell = vision->patch_size * vision->cell_size;
    config_require(binder, vision->hidden % (4 * vision->n_heads) == 0 && head_dim <= ROPE_MAX_DIMS,
                   "hidden_size over num_attention_heads must be a multiple of 4, up to 1024");
    config_require(binder, vision->max_positions >= LEAST_POSITIONS,
                   "max_image_tokens must be at least 4");
    config_require(binder, vision->max_positions * cell * cell <= MAX_BOX_PIXELS,
                   "max_image_tokens must cover at most 67108864 pixels");
    config_require(binder, theta >= 1, "rope_theta must be at least 1");
    config_require(binder, !config_get(binder, "max_wh_ratio"), "max_wh_ratio must be null");
    const struct rope_config rope = {head_dim / 2, theta, .factor = 1, .magnitude = 1};
    if (!binder->failed)
        rope_init(&vision->rope, &rope);
}

static void bind_affine(struct binder *binder, struct affine *affine, size_t rows, size_t cols,
                        const char *prefix, const char *name)
{
    bind_matrix(binder, &affine->weight, rows, cols, "%s%s.weight", prefix, name);
    bind_vector(binder, &affine->bias, rows, "%s%s.bias", prefix, name);
}

static bool splits_at(const struct matrix *matrix, size_t row)
{
    return row % max_size(weight_format(matrix->type)->planes[PLANE_SCALES].block_rows, 1) == 0;
}

static void bind_block(struct binder *binder, const struct vision *vision, size_t id)
{
    struct vision_block *block = &vision->blocks[id];
    size_t hidden = vision->hidden, width = vision->mlp_width;
    char prefix[48];
    snprintf(prefix, sizeof prefix, "vision.blocks.%zu.", id);
    bind_vector(binder, &block->attn_norm, hidden, "%snorm1.weight", prefix);
    bind_affine(binder, &block->qkv, 3 * hidden, hidden, prefix, "attn.wqkv");
    bind_affine(binder, &block->out, hidden, hidden, prefix, "attn.wo");
    bind_vector(binder, &block->mlp_norm, hidden, "%snorm2.weight", prefix);
    bind_matrix(binder, &block->gate_up, 2 * width, hidden, "%smlp.w1.weight", prefix);
    bind_matrix(binder, &block->down, hidden, width, "%smlp.w2.weight", prefix);
    config_require(binder,
                   splits_at(&block->qkv.weight, hidden) && splits_at(&block->gate_up, width),
                   "the vision tower's widths must be multiples of its weights' tiles");
}

static void bind_tower(struct binder *binder, struct vision *vision)
{
    size_t hidden = vision->hidden, text_hidden = vision->text_hidden;
    bind_affine(binder, &vision->patch_embed, hidden, 3 * vision->patch_size * vision->patch_size,
                "vision.", "patch_embed.proj");
    vision->blocks = binder_alloc(binder, vision->n_blocks, sizeof *vision->blocks);
    for (size_t id = 0; id < vision->n_blocks && !binder->failed; id++)
        bind_block(binder, vision, id);
    bind_vector(binder, &vision->final_norm, hidden, "vision.norm.weight");
    bind_affine(binder, &vision->aligner_in, text_hidden,
                vision->cell_size * vision->cell_size * hidden, "aligner.", "w1");
    bind_affine(binder, &vision->aligner_out, text_hidden, text_hidden, "aligner.", "w2");
    bind_vector(binder, &vision->image_start, text_hidden, "image_start");
    bind_vector(binder, &vision->image_newline, text_hidden, "image_newline");
    bind_vector(binder, &vision->image_end, text_hidden, "image_end");
}

const struct vision *vision_bind(struct binder *binder, size_t text_hidden)
{
    const struct model *model = binder->model;
    const struct json *top = binder->gguf ? binder->config : model->config;
    const struct json *config = json_get(top, "vision_config");
    struct vision *vision = config ? binder_alloc(binder, 1, sizeof *vision) : NULL;
    if (!vision)
        return NULL;
    vision->text_hidden = text_hidden;

    struct binder reader = *binder;
    reader.config = top;
    vision->placeholder =
        (int32_t)config_count(&reader, "image_token_id", REQUIRED_SIZE, model->vocab - 1);
    char path[sizeof binder->err->message];
    snprintf(path, sizeof path, "%s: vision_config", binder->config_path);
    reader.config = config;
    reader.config_path = path;
    configure(&reader, vision);
    binder->failed = reader.failed;

    if (binder->request->banks && model->checkpoint &&
        !binder_has_tensor(binder, "vision.norm.weight"))
        binder_fail(binder, ERROR_NOT_FOUND,
                    "it was spread without its vision tower; `shimmer spread CHECKPOINT --name "
                    "NAME` adds it");
    bind_tower(binder, vision);
    return binder->failed ? NULL : vision;
}
