/* A byte that says whether zeros follow as the weights, and then a GGUF file. Up to two further
 * parts are files that lie beside it. */
#include "engine/formats/gguf/gguf.h"
#include "engine/models/model.h"
#include "tests/fuzz/fuzz.h"

#define WEIGHT_BYTES (6 * MIB) /* enough for each fixture */

void fuzz_prepare(void)
{
}

/* No side file may change whether the model opens. */
static bool opens(const struct memory_file *files, size_t count)
{
    struct error err;
    struct source *source = gguf_open(memory_source(files, count), files[0].name, &err);
    struct model *model = source ? model_open(source, &(struct model_request){0}, &err) : NULL;
    bool is_open = model != NULL;
    model_close(model);
    source_close(source);
    return is_open;
}

void fuzz_one(struct input *input)
{
    struct error err = {0};
    uint64_t n_zeros = take_byte(input) % 2 * WEIGHT_BYTES;
    struct memory_file files[] = {{"model.gguf"}, {"side-dspark.gguf"}, {"side-mmproj.gguf"}};
    size_t count = 0;
    do {
        files[count].content = take_part(input);
        files[count++].n_zeros = n_zeros;
    } while (count < COUNT_OF(files) && input->size > 0);
    struct source *source = gguf_open(memory_source(files, count), files[0].name, &err);
    if (!explained(source, &err))
        return;
    for (size_t i = 0; i < source->n_files; i++) {
        struct buffer made = {0};
        if (source->files[i].is_made)
            explained(source_load(source, source->files[i].name, SIZE_MAX, &made, &err), &err);
        buffer_free(&made);
    }
    try_model(source);
    if (count > 1)
        REQUIRE(opens(files, count) == opens(files, 1));
    source_close(source);
}
