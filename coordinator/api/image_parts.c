#include "coordinator/api/image_parts.h"

#include "coordinator/api/completion.h"
#include "coordinator/api/translating.h"
#include "coordinator/images/attach.h"
#include "coordinator/images/decode.h"

#include <stdio.h>
#include <stdlib.h>

/* A flat picture is a tiny file, so the body's limit does not bound the time spent decoding. This
 * is room for MAX_IMAGES screenshots of 3840 x 2160. */
#define MAX_REQUEST_MEGAPIXELS 2200
#define MEGAPIXEL ((size_t)1000000)

struct image_part {
    const struct json *url;
    size_t n_pixels;       /* 0 until it is surveyed */
    struct images decoded; /* this image alone, or none as yet */
};

static size_t count_parts(const struct json *content)
{
    return json_kind(content) == JSON_ARRAY ? json_count(content) : 0;
}

static bool note_image(const struct json *part, const struct model *model,
                       struct image_parts *parts, struct api_error *error)
{
    const struct json *image = json_get(part, "image_url");
    const struct json *url = json_kind(image) == JSON_OBJECT ? json_get(image, "url") : image;
    size_t number = parts->count + 1;
    struct error why;
    if (!images_check_model(model, &why))
        return field_unsupported(error, "messages", "image %zu: %s", number, why.message);
    if (json_kind(url) != JSON_STRING)
        return field_refuse(error, "messages",
                            "image %zu needs an 'image_url' with a 'url', such as "
                            "data:image/png;base64,...",
                            number);
    if (number > MAX_IMAGES)
        return field_refuse(error, "messages",
                            "image %zu is over the limit of %d in a request; drop older ones",
                            number, MAX_IMAGES);
    struct image_part *items = realloc(parts->items, number * sizeof *items);
    if (!items)
        return error_no_memory(&error->err, "the images");
    parts->items = items;
    items[parts->count++] = (struct image_part){.url = url};
    return true;
}

bool image_parts_find(const struct json *messages, const struct model *model,
                      struct image_parts *parts, struct api_error *error)
{
    for (size_t i = 0; i < json_count(messages); i++) {
        const struct json *content = json_get(json_at(messages, i), "content");
        for (size_t k = 0; k < count_parts(content); k++) {
            const struct json *part = json_at(content, k);
            const char *type = json_string(json_get(part, "type"), "text");
            if (strcmp(type, "image_url") == 0) {
                if (!note_image(part, model, parts, error))
                    return false;
            } else if (strcmp(type, "text") != 0) {
                return field_unsupported(error, "messages",
                                         "messages[%zu].content[%zu] has the type '%.40s'; send "
                                         "text parts, or for a model that sees, image_url parts "
                                         "with data: URLs",
                                         i, k, type);
            }
        }
    }
    return true;
}

/* Closes an object that has begun with a new value for `key`. */
static void end_as(struct buffer *out, const struct json *object, const char *key)
{
    for (struct json_member m = {0}; json_next(object, &m);)
        if (strcmp(m.key, key) != 0)
            copy_member(out, &m);
    buffer_append_text(out, "}");
}

static void write_traced(struct buffer *out, const struct json *message, const char *mark,
                         size_t *n_images)
{
    const struct json *content = json_get(message, "content");
    if (count_parts(content) == 0) {
        json_append_value(out, message);
        return;
    }
    buffer_append_text(out, "{\"content\":[");
    for (size_t i = 0; i < json_count(content); i++) {
        buffer_append_text(out, i ? "," : "");
        if (has_type(json_at(content, i), "image_url"))
            buffer_printf(out, "{\"type\":\"text\",\"text\":\"%s%zu.\"}", mark, (*n_images)++);
        else
            json_append_value(out, json_at(content, i));
    }
    buffer_append_text(out, "]");
    end_as(out, message, "content");
}

bool image_tracer_make(struct image_tracer *tracer, const struct json *request, struct error *err)
{
    const struct json *messages = json_get(request, "messages");
    struct buffer text = {0};
    size_t n_images = 0;
    completion_random_id(tracer->mark);
    buffer_append_text(&text, "{\"messages\":[");
    for (size_t i = 0; i < json_count(messages); i++) {
        buffer_append_text(&text, i ? "," : "");
        write_traced(&text, json_at(messages, i), tracer->mark, &n_images);
    }
    buffer_append_text(&text, "]");
    end_as(&text, request, "messages");
    tracer->request = buffer_check(&text, "the request", err)
                          ? json_parse(text.data, text.size, "the request", err)
                          : NULL;
    buffer_free(&text);
    return tracer->request != NULL;
}

size_t image_tracer_next(const struct image_tracer *tracer, const struct prompt *prompt, size_t *at)
{
    const char *text = buffer_text(&prompt->text);
    size_t size = strlen(tracer->mark);
    const char *found = memmem(text + *at, prompt->text.size - *at, tracer->mark, size);
    if (!found)
        return SIZE_MAX;
    *at = (size_t)(found - text) + size;
    return strtoul(text + *at, NULL, 10);
}

struct image_file {
    char name[32];
    struct buffer bytes;
};

static bool unpack(const struct image_parts *parts, size_t index, struct image_file *file,
                   struct error *err)
{
    const struct json *url = parts->items[index].url;
    snprintf(file->name, sizeof file->name, "image %zu", index + 1);
    return data_url_decode(json_string(url, ""), json_string_size(url), file->name, &file->bytes,
                           err);
}

static bool blame_image(struct api_error *error)
{
    error->status = 400;
    error->code = error->err.kind == ERROR_UNSUPPORTED ? "unsupported_value" : "invalid_value";
    error->param = "messages";
    return false;
}

static bool count_pixels(const struct image_parts *parts, size_t index, struct error *err)
{
    struct image_file file = {0};
    bool ok = unpack(parts, index, &file, err) &&
              picture_count_pixels((const uint8_t *)buffer_text(&file.bytes), file.bytes.size,
                                   file.name, &parts->items[index].n_pixels, err);
    buffer_free(&file.bytes);
    return ok;
}

bool image_parts_survey(const struct image_parts *parts, const size_t *indices, size_t count,
                        struct api_error *error)
{
    if (count == 1) /* It is within the limit, and nothing is decoded before it. */
        return true;
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        const struct image_part *part = &parts->items[indices[i]];
        if (!part->n_pixels && !count_pixels(parts, indices[i], &error->err))
            return blame_image(error);
        total += part->n_pixels;
    }
    return total <= MAX_REQUEST_MEGAPIXELS * MEGAPIXEL ||
           field_unsupported(error, "messages",
                             "the images have %zu megapixels in all, and the limit for a request "
                             "is %d; scale them down, or drop older ones",
                             divide_up(total, MEGAPIXEL), MAX_REQUEST_MEGAPIXELS);
}

static bool decode(const struct image_parts *parts, size_t index, const struct model *model,
                   struct error *err)
{
    struct image_file file = {0};
    bool ok =
        unpack(parts, index, &file, err) &&
        images_attach(&parts->items[index].decoded, model,
                      (const uint8_t *)buffer_text(&file.bytes), file.bytes.size, file.name, err);
    buffer_free(&file.bytes);
    return ok;
}

bool image_parts_attach(const struct image_parts *parts, size_t index, const struct model *model,
                        struct images *images, struct api_error *error)
{
    const struct images *decoded = &parts->items[index].decoded;
    return ((decoded->count > 0 || decode(parts, index, model, &error->err)) &&
            images_borrow(images, decoded, &error->err)) ||
           blame_image(error);
}

void image_parts_forget(const struct image_parts *parts, size_t index)
{
    images_free(&parts->items[index].decoded);
}

size_t image_parts_positions(const struct image_parts *parts)
{
    size_t count = 0;
    for (size_t i = 0; i < parts->count; i++)
        count += images_positions(&parts->items[i].decoded);
    return count;
}

void image_parts_free(struct image_parts *parts)
{
    for (size_t i = 0; i < parts->count; i++)
        image_parts_forget(parts, i);
    free(parts->items);
    *parts = (struct image_parts){0};
}
