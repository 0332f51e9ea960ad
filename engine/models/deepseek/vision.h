/* V4.1's vision tower and aligner. */
#pragma once

#include "engine/models/binder.h"

/* The weights of the model's EXTRA_VISION, or NULL if its config has no tower. */
const struct vision *vision_bind(struct binder *binder, size_t text_hidden);
