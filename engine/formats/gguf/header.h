/* The header of one GGUF file: its metadata and its list of tensors, as the file spells them. All
 * lengths are checked on reading, so the accessors cannot fail. */
#pragma once

#include "engine/base/file.h"
#include "engine/formats/source.h"

#define GGUF_MAX_HEADER_BYTES ((size_t)128 << 20)
#define GGUF_MAX_KEYS 16384
#define GGUF_MAX_TENSORS 262144
#define GGUF_MAX_DIMS 4

enum gguf_kind {
    GGUF_ABSENT,
    GGUF_UNSIGNED,
    GGUF_SIGNED,
    GGUF_FLOAT,
    GGUF_BOOL,
    GGUF_STRING,
};

/* Bytes of the header, with no NUL after them. */
struct gguf_text {
    const char *bytes;
    size_t size;
};

/* A view of the header. A single value counts as an array of one. */
struct gguf_value {
    enum gguf_kind kind;
    bool is_array;
    size_t count, width; /* of the elements; a string has no width */
    const char *data;
};

struct gguf_tensor {
    char name[128];
    uint32_t type, n_dims;
    uint32_t dims[GGUF_MAX_DIMS]; /* slowest first */
    uint64_t offset;              /* in the file */
};

/* Start from {0}. */
struct gguf_header {
    struct buffer bytes, keys, tensor_table;
    size_t n_tensors;
    const struct gguf_tensor *tensors;
};

bool gguf_header_read(struct gguf_header *header, struct source *source,
                      const struct source_file *file, struct error *err);
void gguf_header_free(struct gguf_header *header);

struct gguf_value gguf_get(const struct gguf_header *header, const char *key);
/* `otherwise` if there is no such element, or it is not a whole number. */
int64_t gguf_int(struct gguf_value value, size_t index, int64_t otherwise);
/* Takes the first string off a value; it is empty if there is none. */
struct gguf_text gguf_next_text(struct gguf_value *value);
struct gguf_text gguf_get_text(const struct gguf_header *header, const char *key);
bool gguf_text_is(struct gguf_text text, const char *wanted);
/* Appends the value as JSON; an absent one is null. */
void gguf_append_json(struct buffer *out, struct gguf_value value);
