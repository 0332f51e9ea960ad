#include "tests/fuzz/fuzz.h"

#include "engine/base/log.h"
#include "engine/base/utf8.h"
#include "engine/models/model.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#define MAX_MEMORY_FILES 4

static struct path scratch;

static void remove_scratch(void)
{
    folder_remove(scratch.text, &(struct error){0});
}

static void prepare(void)
{
    struct error err;
    const char *parent = getenv("TMPDIR");
    MUST(path_format(&scratch, &err, "%s/shimmer-fuzz-XXXXXX", parent ? parent : "/tmp"), &err);
    REQUIRE(mkdtemp(scratch.text) && atexit(remove_scratch) == 0);
    REQUIRE(setenv("SHIMMER_HOME", scratch_path("home").text, 1) == 0);
    log_set_level(LOG_ERROR);
    fuzz_prepare();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!scratch.text[0])
        prepare();
    fuzz_one(&(struct input){(const char *)data, size});
    return 0;
}

void fuzz_fail(const char *file, int line, const char *what)
{
    fprintf(stderr, "%s:%d: failed: %s\n", file, line, what);
    abort();
}

bool explained(bool ok, struct error *err)
{
    REQUIRE(ok || (err->kind != ERROR_NONE && err->message[0]));
    err->kind = ERROR_NONE;
    return ok;
}

struct input take_bytes(struct input *input, size_t size)
{
    struct input taken = {input->bytes, min_size(size, input->size)};
    input->bytes += taken.size;
    input->size -= taken.size;
    return taken;
}

unsigned take_byte(struct input *input)
{
    return input->size ? (uint8_t)take_bytes(input, 1).bytes[0] : 0;
}

struct input take_part(struct input *input)
{
    const char *end = memmem(input->bytes, input->size, PART_SEPARATOR, strlen(PART_SEPARATOR));
    struct input part = take_bytes(input, end ? (size_t)(end - input->bytes) : input->size);
    take_bytes(input, strlen(PART_SEPARATOR));
    return part;
}

struct json *take_json(struct input *input)
{
    struct error err = {0};
    struct input part = take_part(input);
    size_t size = utf8_valid_prefix(part.bytes, part.size);
    struct json *document = json_parse(part.bytes, size, "the input", &err);
    explained(document, &err);
    return document;
}

uint32_t next_random(uint32_t *state)
{
    *state = *state * 1664525 + 1013904223;
    return *state >> 8;
}

struct path fixture_path(const char *name)
{
    struct path path;
    struct error err;
    MUST(path_format(&path, &err, "tests/fixtures/%s", name), &err);
    return path;
}

struct path scratch_path(const char *name)
{
    struct path path;
    struct error err;
    MUST(path_format(&path, &err, "%s/%s", scratch.text, name), &err);
    return path;
}

void scratch_write(const char *name, struct input content)
{
    struct error err;
    int fd = open(scratch_path(name).text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    MUST(file_write_at(fd, name, 0, content.bytes, content.size, &err), &err);
    close(fd);
}

struct memory {
    struct source source;
    const struct memory_file *contents;
    struct source_file files[MAX_MEMORY_FILES];
};

/* A read past the end fails, as it does in a folder. */
static bool read_memory(struct source *source, const struct source_file *file, uint64_t offset,
                        void *bytes, size_t size, struct error *err)
{
    struct input content = ((struct memory *)source)->contents[file - source->files].content;
    if (offset > file->size || size > file->size - offset)
        return error_set(err, ERROR_INVALID, "%s is cut short", file->name);
    take_bytes(&content, offset);
    content = take_bytes(&content, size);
    memcpy(bytes, content.bytes, content.size);
    memset((char *)bytes + content.size, 0, size - content.size);
    return true;
}

static void close_memory(struct source *source)
{
    free(source);
}

struct source *memory_source(const struct memory_file *files, size_t count)
{
    struct memory *memory = calloc(1, sizeof *memory);
    REQUIRE(memory && count <= MAX_MEMORY_FILES);
    for (size_t i = 0; i < count; i++)
        memory->files[i] =
            (struct source_file){(char *)files[i].name, files[i].content.size + files[i].n_zeros};
    memory->contents = files;
    memory->source = (struct source){.location = "memory",
                                     .n_files = count,
                                     .files = memory->files,
                                     .read = read_memory,
                                     .close = close_memory};
    return &memory->source;
}

static void check_tensors(const struct checkpoint *checkpoint)
{
    for (size_t i = 0; i < checkpoint->n_tensors; i++) {
        const struct tensor *tensor = &checkpoint->tensors[i];
        uint64_t size = checkpoint->source->files[tensor->file].size;
        REQUIRE(tensor->offset <= size && tensor->size <= size - tensor->offset);
        REQUIRE(checkpoint_find(checkpoint, tensor->name) == tensor);
    }
}

void try_model(struct source *source)
{
    struct error err = {0};
    struct model *model = model_open(source, &(struct model_request){.config_only = true}, &err);
    if (explained(model, &err))
        REQUIRE(model_expert_bytes(model) >= model->n_banks &&
                model_trunk_bytes(model, TRUNK_MATRIX) > 0);
    model_close(model);

    model = model_open(source, &(struct model_request){.precise = true}, &err);
    if (explained(model, &err)) {
        /* It reads from all over the weights, which were checked to lie inside their files. */
        check_tensors(model->checkpoint);
        MUST(model_fingerprint(model, &(uint64_t){0}, &err), &err);
    } else {
        struct checkpoint *checkpoint = checkpoint_open(source, &err);
        if (explained(checkpoint, &err))
            check_tensors(checkpoint);
        checkpoint_close(checkpoint);
    }
    model_close(model);
}
