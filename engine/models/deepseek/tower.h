/* One picture on its way through V4.1's vision tower and aligner. That takes minutes at the largest
 * size, so it goes a tile of patches at a time. The thread that owns the compute owns it. */
#pragma once

#include "engine/kernels/compute.h"
#include "engine/models/deepseek/vision.h"

struct tower;

/* `rgb` has the size of the grid's box, and `span` room for [vision_positions][text_hidden]. Both
 * are borrowed until tower_free. */
struct tower *tower_new(const struct vision *vision, struct vision_grid grid, const uint8_t *rgb,
                        float *span, struct error *err);
void tower_free(struct tower *tower);

/* Computes the next tile. After a failure the tower is fit only to be freed. */
bool tower_advance(struct tower *tower, struct compute *compute, bool precise, struct error *err);
/* Whether the span is filled. */
bool tower_is_done(const struct tower *tower);
/* Of its arithmetic, from 0 to 1. */
double tower_share_done(const struct tower *tower);
/* The floating-point operations that a grid takes. */
double tower_flops(const struct vision *vision, struct vision_grid grid);

/* The memory of a tower, for the largest picture. */
uint64_t tower_bytes(const struct vision *vision);
