/* What the fuzz targets share. A target's input is a byte or two that choose what to do, and then
 * parts with PART_SEPARATOR between them. seeds.py writes examples. Only libFuzzer's thread calls
 * these. */
#pragma once

#include "engine/base/common.h"
#include "engine/base/json.h"
#include "engine/formats/source.h"

#include <stdlib.h>

#define PART_SEPARATOR "\n@@\n"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);

/* Each target defines these. `fuzz_prepare` runs before the first input. */
void fuzz_prepare(void);
struct input;
void fuzz_one(struct input *input);

_Noreturn void fuzz_fail(const char *file, int line, const char *what);
#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
/* For a step of a target's own set-up. */
#define MUST(call, err) ((call) ? (void)0 : fuzz_fail(__FILE__, __LINE__, (err)->message))
/* Gives back `ok`, having checked that a failure says why. Clears the error for the next call. */
bool explained(bool ok, struct error *err);

/* The bytes that are left. */
struct input {
    const char *bytes;
    size_t size;
};

/* These give zeros, or less than was asked for, once the input runs out. */
unsigned take_byte(struct input *input);
struct input take_bytes(struct input *input, size_t size);
struct input take_part(struct input *input);
/* The next part as a document, or NULL. It is UTF-8, as files and bodies are once decoded. */
struct json *take_json(struct input *input);
uint32_t next_random(uint32_t *state);

/* A committed checkpoint's folder. */
struct path fixture_path(const char *name);
/* A place in a folder that is this process's own, and is removed when it exits. */
struct path scratch_path(const char *name);
void scratch_write(const char *name, struct input content);

/* A file of a source in memory: its content, and then so many zeros. */
struct memory_file {
    const char *name;
    struct input content;
    uint64_t n_zeros;
};

/* The files, at most four and sorted by name, must outlive it. */
struct source *memory_source(const struct memory_file *files, size_t count);
/* Opens the source as a table of tensors and as a model, in every way that the commands do. */
void try_model(struct source *source);
