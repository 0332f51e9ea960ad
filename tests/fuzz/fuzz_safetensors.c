/* Parts: config.json, a safetensors file, and perhaps an index. A file that starts with a brace is
 * only the header, and gets its length in front and room for the weights behind. */
#include "tests/fuzz/fuzz.h"

void fuzz_prepare(void)
{
}

void fuzz_one(struct input *input)
{
    struct input config = take_part(input), weights = take_part(input), index = take_part(input);
    bool is_header = weights.size > 0 && weights.bytes[0] == '{';
    struct buffer file = {0};
    if (is_header)
        buffer_append(&file, &(uint64_t){weights.size}, sizeof(uint64_t));
    buffer_append(&file, weights.bytes, weights.size);
    const struct memory_file files[] = {
        {"config.json", config},
        {"model-00001-of-00001.safetensors", {buffer_text(&file), file.size}, is_header * GIB},
        {"model.safetensors.index.json", index},
    };
    struct source *source = memory_source(files, index.size ? 3 : 2);
    try_model(source);
    source_close(source);
    buffer_free(&file);
}
