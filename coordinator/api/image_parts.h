/* The images in a chat request. Each is known by its number, counted through the request from 1,
 * which is the same whichever API the request was translated from. */
#pragma once

#include "coordinator/api/http.h"
#include "engine/models/images.h"
#include "engine/text/prompt.h"

/* Refuses every part but text, and images for a model that sees. Appends each image's URL to
 * `urls`, as a `const struct json *`. It decodes nothing, so the event loop may call it. */
bool image_parts_find(const struct json *messages, const struct model *model, struct buffer *urls,
                      struct api_error *error);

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

/* Refuses, before any is decoded, a bad file among those with these indices in `urls`, or too many
 * pixels in all. Each choice will decode them again. */
bool image_parts_survey(const struct buffer *urls, const size_t *indices, size_t count,
                        size_t n_choices, struct api_error *error);
/* Decodes the image with this index in `urls`, and adds it. */
bool image_parts_attach(const struct buffer *urls, size_t index, const struct model *model,
                        struct images *images, struct api_error *error);
