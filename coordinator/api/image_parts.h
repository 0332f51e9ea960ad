/* The images in a chat request. Each is known by its number, counted through the request from 1,
 * which is the same whichever API the request was translated from. */
#pragma once

#include "coordinator/api/http.h"
#include "engine/models/images.h"
#include "engine/text/prompt.h"

/* In the request's order. Each is decoded once, however many choices the request has. Start from
 * {0}. */
struct image_parts {
    size_t count;
    struct image_part *items;
};

/* Refuses every part but text, and images for a model that sees. It borrows from `messages` and
 * decodes nothing, so the event loop may call it. */
bool image_parts_find(const struct json *messages, const struct model *model,
                      struct image_parts *parts, struct api_error *error);
/* Only after every list that they were attached to. */
void image_parts_free(struct image_parts *parts);

/* A format may move a part or leave it out, as DeepSeek's sorts the results of tools, and all its
 * placeholders look alike. So it is also given a copy of the request in which each image is a text
 * with its number, and where those come out tells which image each placeholder stands for. */
struct image_tracer {
    char mark[25];        /* random, so that no text of the client's has it */
    struct json *request; /* the copy, which the caller frees */
};

bool image_tracer_make(struct image_tracer *tracer, const struct json *request, struct error *err);
/* The index of the next image in the copy's prompt, from the byte `*at` on, which it advances.
 * SIZE_MAX after the last. */
size_t image_tracer_next(const struct image_tracer *tracer, const struct prompt *prompt,
                         size_t *at);

/* The rest is for the preparer's thread. */

/* Refuses, before any is decoded, a bad file among those with these indices, or too many pixels in
 * all. */
bool image_parts_survey(const struct image_parts *parts, const size_t *indices, size_t count,
                        struct api_error *error);
/* Lends an image to `images`, and first decodes it if no choice has. */
bool image_parts_attach(const struct image_parts *parts, size_t index, const struct model *model,
                        struct images *images, struct api_error *error);
/* Frees an image's pixels, which no list may still have. */
void image_parts_forget(const struct image_parts *parts, size_t index);
/* Of the images that are decoded. */
size_t image_parts_positions(const struct image_parts *parts);
