#include "engine/models/images.h"

#include "engine/blocks/resample.h"
#include "engine/formats/gguf/gguf.h"
#include "engine/models/deepseek/tower.h"
#include "engine/models/family.h"

#include <assert.h>
#include <stdlib.h>

#define PADDING_GREY 127
/* images_advance starts no tile after this long. */
#define PIECE_S 0.25

struct image {
    struct vision_grid grid;
    uint8_t *rgb;     /* in the grid's box; kept, as a sequence may be rewound into the image */
    bool is_borrowed; /* `rgb` is another list's to free */
    uint32_t digest[IMAGE_DIGEST_BYTES / sizeof(uint32_t)];
    size_t start, end;   /* its positions; none until it is placed */
    size_t width;        /* of an embedding */
    float *span;         /* their embeddings, or NULL */
    struct tower *tower; /* while it fills the span */
};

static const struct vision *vision_of(const struct model *model)
{
    return model->extras[EXTRA_VISION].weights;
}

bool images_check_model(const struct model *model, struct error *err)
{
    const struct error *absence = &model->extras[EXTRA_VISION].absence;
    if (vision_of(model))
        return true;
    if (!model->family->bind_extra[EXTRA_VISION])
        return error_set(err, ERROR_UNSUPPORTED,
                         "this model cannot see images: %s; leave them out, or use DeepSeek V4.1, "
                         "which sees",
                         json_get(model->config, "vision_config")
                             ? "it has a vision tower, but not one that Shimmer runs"
                             : "Shimmer runs it on text alone");
    if (json_has(model->config, "gguf_architecture"))
        return error_set(err, ERROR_UNSUPPORTED, "this model cannot see images: %.900s",
                         absence->kind != ERROR_NONE ? absence->message
                         : source_is_gguf(model->source)
                             ? "its vision tower is a file of its own, usually mmproj-*.gguf; put "
                               "that beside the GGUF, or for a model from the Hub, run `shimmer "
                               "pull --update MODEL`"
                             : "it was spread without its vision tower; put mmproj-*.gguf beside "
                               "the GGUF, and `shimmer spread GGUF --name NAME` adds it");
    if (absence->kind == ERROR_NONE)
        return error_set(err, ERROR_UNSUPPORTED,
                         "this model cannot see images: its config.json has no vision_config; use "
                         "the official checkpoint");
    /* A tower that a spread left out comes with its own next step. */
    return error_set(err, ERROR_UNSUPPORTED, "this model cannot see images%s: %.900s",
                     absence->kind == ERROR_NOT_FOUND
                         ? ""
                         : " until its vision tower is restored from the official checkpoint",
                     absence->message);
}

int32_t images_placeholder(const struct model *model)
{
    return vision_of(model)->placeholder;
}

static bool make_room(struct images *images, struct error *err)
{
    if (images->count == MAX_IMAGES)
        return error_set(err, ERROR_INVALID, "a prompt may have at most %d images; leave some out",
                         MAX_IMAGES);
    struct image *items = realloc(images->items, (images->count + 1) * sizeof *items);
    if (!items)
        return error_no_memory(err, "an image");
    images->items = items;
    return true;
}

bool images_add(struct images *images, const struct model *model, const struct picture *picture,
                const uint8_t digest[IMAGE_DIGEST_BYTES], struct error *err)
{
    if (!images_check_model(model, err) || !make_room(images, err))
        return false;
    assert(picture->width > 0 && picture->height > 0);
    const struct vision *vision = vision_of(model);
    struct vision_grid grid = vision_grid(vision, picture->width, picture->height);
    const struct picture boxed = {grid.width, grid.height, malloc(grid.width * grid.height * 3)};
    if (!boxed.rgb)
        return error_no_memory(err, "an image");
    if (!resample_padded(picture, PADDING_GREY, &boxed, err)) {
        free(boxed.rgb);
        return false;
    }
    struct image *image = &images->items[images->count++];
    *image = (struct image){grid, boxed.rgb, .width = vision->text_hidden};
    memcpy(image->digest, digest, IMAGE_DIGEST_BYTES);
    return true;
}

bool images_borrow(struct images *images, const struct images *lender, struct error *err)
{
    assert(lender->count == 1 && !lender->items->span);
    if (!make_room(images, err))
        return false;
    images->items[images->count] = *lender->items;
    images->items[images->count++].is_borrowed = true;
    return true;
}

size_t images_positions(const struct images *images)
{
    size_t count = 0;
    for (size_t i = 0; i < images->count; i++)
        count += vision_positions(images->items[i].grid);
    return count;
}

/* Successive positions take successive parts of the digest, so that a few of them compare it all.
 * The first, which compares least, has the same embedding in every image. */
static int32_t id_at(const struct image *image, size_t position)
{
    uint32_t part = image->digest[(position - image->start) % COUNT_OF(image->digest)];
    return -1 - (int32_t)(part >> 1);
}

static bool append_span(struct image *image, struct tokens *out, struct error *err)
{
    image->start = out->count;
    image->end = image->start + vision_positions(image->grid);
    while (out->count < image->end)
        if (!tokens_append(out, id_at(image, out->count), err))
            return false;
    return true;
}

bool images_place(struct images *images, const struct model *model, struct tokens *prompt,
                  struct error *err)
{
    if (images->count == 0)
        return true;
    int32_t placeholder = images_placeholder(model);
    size_t n_places = 0;
    for (size_t i = 0; i < prompt->count; i++)
        n_places += prompt->ids[i] == placeholder;
    if (n_places != images->count)
        return error_set(err, ERROR_INVALID,
                         "the prompt has %zu image placeholder%s for %zu image%s; it needs one "
                         "<｜deepseek_image｜> (token %d) for each",
                         n_places, n_places == 1 ? "" : "s", images->count,
                         images->count == 1 ? "" : "s", placeholder);
    struct tokens placed = {0};
    struct image *next = images->items;
    for (size_t i = 0; i < prompt->count; i++)
        if (!(prompt->ids[i] == placeholder ? append_span(next++, &placed, err)
                                            : tokens_append(&placed, prompt->ids[i], err))) {
            tokens_free(&placed);
            return false;
        }
    tokens_free(prompt);
    *prompt = placed;
    return true;
}

static bool overlaps(const struct image *image, size_t from, size_t to)
{
    return max_size(image->start, from) < min_size(image->end, to);
}

static const struct image *image_at(const struct images *images, size_t position)
{
    for (size_t i = 0; images && i < images->count; i++)
        if (overlaps(&images->items[i], position, position + 1))
            return &images->items[i];
    return NULL;
}

bool images_hold(const struct images *images, size_t position, int32_t id)
{
    const struct image *image = image_at(images, position);
    return image && id == id_at(image, position);
}

static void forget_embeddings(struct image *image)
{
    tower_free(image->tower);
    free(image->span);
    image->tower = NULL;
    image->span = NULL;
}

void images_truncate(struct images *images, size_t count)
{
    for (; images->count > count; images->count--) {
        struct image *image = &images->items[images->count - 1];
        forget_embeddings(image);
        if (!image->is_borrowed)
            free(image->rgb);
    }
}

void images_free(struct images *images)
{
    images_truncate(images, 0);
    free(images->items);
    *images = (struct images){0};
}

static struct image *first_unready(const struct images *images, size_t from, size_t to)
{
    for (size_t i = 0; images && i < images->count; i++) {
        struct image *image = &images->items[i];
        if (overlaps(image, from, to) && (!image->span || image->tower))
            return image;
    }
    return NULL;
}

bool images_are_ready(const struct images *images, size_t from, size_t to)
{
    return !first_unready(images, from, to);
}

static bool advance(struct image *image, const struct vision *vision, struct compute *compute,
                    bool precise, struct error *err)
{
    if (!image->span) {
        image->span = calloc(image->end - image->start, image->width * sizeof(float));
        if (!image->span)
            return error_no_memory(err, "an image's embeddings");
        image->tower = tower_new(vision, image->grid, image->rgb, image->span, err);
    }
    if (!image->tower || !tower_advance(image->tower, compute, precise, err)) {
        forget_embeddings(image);
        return false;
    }
    if (tower_is_done(image->tower)) {
        tower_free(image->tower);
        image->tower = NULL;
    }
    return true;
}

bool images_advance(struct images *images, const struct model *model, struct compute *compute,
                    bool precise, size_t from, size_t to, struct error *err)
{
    if (!images)
        return true;
    struct image *image = first_unready(images, from, to);
    /* A tower that a rewind has left behind goes too, so that there is only ever one. */
    for (size_t i = 0; i < images->count; i++) {
        struct image *other = &images->items[i];
        if (other->end <= from || (image && other != image && other->tower))
            forget_embeddings(other);
    }
    for (double end_s = clock_now_s() + PIECE_S; image; image = first_unready(images, from, to)) {
        if (images->interrupted && *images->interrupted)
            return error_set(err, ERROR_IO, "interrupted while looking at an image");
        if (!advance(image, vision_of(model), compute, precise, err))
            return false;
        if (clock_now_s() >= end_s)
            break;
    }
    return true;
}

struct images_progress images_progress(const struct images *images, size_t from, size_t to)
{
    const struct image *image = first_unready(images, from, to);
    if (!image)
        return (struct images_progress){SIZE_MAX};
    return (struct images_progress){(size_t)(image - images->items),
                                    image->tower ? tower_share_done(image->tower) : 0};
}

const float *images_row(const struct images *images, size_t position)
{
    const struct image *image = image_at(images, position);
    assert(image && image->span && !image->tower);
    return image->span + (position - image->start) * image->width;
}

uint64_t images_scratch_bytes(const struct model *model)
{
    const struct vision *vision = vision_of(model);
    return vision
               ? tower_bytes(vision) + vision->max_positions * vision->text_hidden * sizeof(float)
               : 0;
}
