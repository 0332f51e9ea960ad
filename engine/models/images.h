/* The images of one prompt, from their pixels to the embeddings that take the place of tokens.
 *
 * In a list of ids, each position of an image holds a negative number that is cut from a digest of
 * its pixels. So whatever compares prompts by their ids, as the prefix cache does, compares images
 * by their content.
 *
 * Any thread may add and place images. From then on they belong to the thread that owns the
 * compute. Start from {0}. */
#pragma once

#include "engine/base/picture.h"
#include "engine/kernels/compute.h"
#include "engine/models/model.h"
#include "engine/text/tokens.h"

#include <signal.h>

#define MAX_IMAGES 256
#define IMAGE_DIGEST_BYTES 32

struct images {
    size_t count;
    struct image *items;
    const volatile sig_atomic_t *interrupted; /* once it is set, images_advance fails; or NULL */
};

static inline bool is_image_position(int32_t id)
{
    return id < 0;
}

/* ERROR_UNSUPPORTED, with the reason and the next step, if the model cannot see. */
bool images_check_model(const struct model *model, struct error *err);
/* The id that marks an image's place in a prompt. The model must be able to see. */
int32_t images_placeholder(const struct model *model);

/* Keeps a copy of the picture as the model is to see it. `digest` is a cryptographic hash of the
 * picture's size and pixels. Only the model's config matters until images_advance. */
bool images_add(struct images *images, const struct model *model, const struct picture *picture,
                const uint8_t digest[IMAGE_DIGEST_BYTES], struct error *err);
/* Adds the one image in `lender` without copying its pixels. `lender` must outlive `images`. */
bool images_borrow(struct images *images, const struct images *lender, struct error *err);
/* The positions that the images take in all. */
size_t images_positions(const struct images *images);
/* Replaces the prompt's placeholders by the images' positions, in order. Their numbers must agree,
 * unless there are no images: then the prompt stays as it is. */
bool images_place(struct images *images, const struct model *model, struct tokens *prompt,
                  struct error *err);
/* Whether placing the images put this id at this position. `images` may be NULL. */
bool images_hold(const struct images *images, size_t position, int32_t id);
/* Keeps only the first `count`. Images may be added and placed again, for a longer prompt. */
void images_truncate(struct images *images, size_t count);
void images_free(struct images *images);

/* Whether images_row can serve the positions from `from` up to `to`. `images` may be NULL. */
bool images_are_ready(const struct images *images, size_t from, size_t to);
/* Does the next piece of the work towards that, small enough for others to wait for, and frees the
 * embeddings that lie before `from`. */
bool images_advance(struct images *images, const struct model *model, struct compute *compute,
                    bool precise, size_t from, size_t to, struct error *err);
struct images_progress {
    size_t index; /* of the image that images_advance would work on; SIZE_MAX if none */
    double share; /* of its arithmetic that is done */
};

struct images_progress images_progress(const struct images *images, size_t from, size_t to);
/* The embedding at a position of an image. */
const float *images_row(const struct images *images, size_t position);
/* The most memory that images_advance takes for one image; 0 if the model cannot see. */
uint64_t images_scratch_bytes(const struct model *model);
