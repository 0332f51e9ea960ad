/* decode_blocks GGUF_TYPE_ID: reads a row of GGUF blocks on stdin, and writes its f32 values. */
#include "engine/base/file.h"
#include "engine/base/options.h"
#include "engine/kernels/compute.h"

#include <stdlib.h>
#include <unistd.h>

static bool decode(enum weight_type type, struct error *err)
{
    const struct plane_format *format = &weight_format(type)->planes[PLANE_CODES];
    struct buffer blocks = {0}, values = {0};
    struct compute *compute = compute_new(NULL, 1, err);
    bool ok = compute && file_read_stream(STDIN_FILENO, "the input", 64 * MIB, &blocks, err);
    size_t cols = blocks.size / format->block_bytes * format->block_cols;
    float *out = buffer_extend(&values, cols * sizeof *out);
    ok = ok && buffer_check(&values, "the values", err);
    if (ok) {
        struct matrix row = matrix_view(type, 1, cols, blocks.data, NULL);
        compute_decode_row(compute, &row, 0, out);
        fwrite(out, sizeof *out, cols, stdout);
    }
    buffer_free(&values);
    buffer_free(&blocks);
    compute_free(compute);
    return ok;
}

int main(int argc, char **argv)
{
    struct error err = {ERROR_USAGE, "give the number of a GGUF type that Shimmer reads"};
    for (enum weight_type type = 0; argc == 2 && type < WEIGHT_TYPE_COUNT; type++)
        if (weight_format(type)->gguf_id == strtol(argv[1], NULL, 10) && decode(type, &err))
            return 0;
    return exit_code_of(&err);
}
