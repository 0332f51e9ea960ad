/* Adds an image file to a prompt's images. Any thread may call it. */
#pragma once

#include "engine/models/images.h"

/* `name` is as for picture_decode. A model without vision is refused before anything is decoded. */
bool images_attach(struct images *images, const struct model *model, const uint8_t *bytes,
                   size_t size, const char *name, struct error *err);
