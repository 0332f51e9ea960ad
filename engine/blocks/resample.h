/* Resizes pictures to the very bytes that Pillow's bicubic filter gives, which is what models saw
 * in training. The width always goes first, though recent Pillows take a tall picture's height
 * first. Any thread may call it. */
#pragma once

#include "engine/base/error.h"
#include "engine/base/picture.h"

/* Fills out->rgb, of out's size, with the picture as large as it fits with its aspect kept, centred
 * on a grey. This is ImageOps.pad, except that a side which would vanish keeps one pixel. */
bool resample_padded(const struct picture *picture, uint8_t grey, const struct picture *out,
                     struct error *err);
