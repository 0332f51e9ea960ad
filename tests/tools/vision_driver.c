/* Shows what the command line cannot of an image's way into a model.
 *
 *     vision_driver MODEL grid WIDTH HEIGHT ...   a line for each size: its box and positions
 *     vision_driver MODEL box FILE ...            writes FILE.box, the pixels in the box
 *     vision_driver MODEL span FILE ...           writes FILE.span, the embeddings as f32 */
#include "coordinator/images/decode.h"
#include "engine/base/file.h"
#include "engine/blocks/resample.h"
#include "engine/models/deepseek/vision.h"
#include "engine/models/images.h"
#include "engine/models/trunk.h"

#include <stdio.h>
#include <stdlib.h>

static bool append_box(const struct vision *vision, const struct picture *picture,
                       struct buffer *out, struct error *err)
{
    struct vision_grid grid = vision_grid(vision, picture->width, picture->height);
    const struct picture boxed = {grid.width, grid.height, malloc(grid.width * grid.height * 3)};
    bool ok =
        boxed.rgb ? resample_padded(picture, 127, &boxed, err) : error_no_memory(err, "a box");
    if (ok)
        buffer_append(out, boxed.rgb, grid.width * grid.height * 3);
    free(boxed.rgb);
    return ok;
}

static bool append_span(const struct model *model, const struct vision *vision,
                        const struct picture *picture, struct buffer *out, struct error *err)
{
    struct images images = {0};
    struct tokens ids = {0};
    struct compute *compute = compute_new(NULL, 0, err);
    struct trunk *trunk =
        compute ? trunk_load(model, compute, &(struct trunk_request){GIB}, err) : NULL;
    bool ok = trunk && images_add(&images, model, picture, (uint8_t[IMAGE_DIGEST_BYTES]){0}, err) &&
              tokens_append(&ids, images_placeholder(model), err) &&
              images_place(&images, model, &ids, err);
    while (ok && !images_are_ready(&images, 0, ids.count))
        ok = images_advance(&images, model, compute, true, 0, ids.count, err);
    for (size_t i = 0; ok && i < ids.count; i++)
        buffer_append(out, images_row(&images, i), vision->text_hidden * sizeof(float));
    tokens_free(&ids);
    images_free(&images);
    trunk_free(trunk);
    compute_free(compute);
    return ok;
}

static bool convert(const struct model *model, const char *mode, const char *path,
                    struct error *err)
{
    const struct vision *vision = model->extras[EXTRA_VISION].weights;
    struct buffer file = {0}, out = {0};
    struct picture picture = {0};
    struct path name;
    bool ok = file_read(path, GIB, &file, err) &&
              picture_decode((const uint8_t *)file.data, file.size, path, &picture, err) &&
              (strcmp(mode, "box") == 0 ? append_box(vision, &picture, &out, err)
                                        : append_span(model, vision, &picture, &out, err)) &&
              buffer_check(&out, mode, err) && path_format(&name, err, "%s.%s", path, mode) &&
              file_replace(name.text, out.data, out.size, err);
    free(picture.rgb);
    buffer_free(&file);
    buffer_free(&out);
    return ok;
}

int main(int argc, char **argv)
{
    if (argc < 3)
        return 2;
    bool grids = strcmp(argv[2], "grid") == 0;
    const struct model_request request = {.config_only = strcmp(argv[2], "span") != 0};
    struct error err;
    struct source *source = source_open_folder(argv[1], &err);
    struct model *model = source ? model_open(source, &request, &err) : NULL;
    bool ok = model && images_check_model(model, &err);
    for (int i = 3; ok && grids && i + 1 < argc; i += 2) {
        struct vision_grid grid =
            vision_grid(model->extras[EXTRA_VISION].weights, strtoul(argv[i], NULL, 10),
                        strtoul(argv[i + 1], NULL, 10));
        printf("%zu %zu %zu\n", grid.width, grid.height, vision_positions(grid));
    }
    for (int i = 3; ok && !grids && i < argc; i++)
        ok = convert(model, argv[2], argv[i], &err);
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    model_close(model);
    source_close(source);
    return !ok;
}
