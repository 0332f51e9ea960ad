/* What the names of GGUF files tell: the parts of a split model, and which model a file is of. */
#pragma once

#include "engine/base/file.h"

/* NAME-00002-of-00005.gguf is number 2 of 5. Any other name is number 1 of 1. */
struct gguf_part {
    size_t stem_size; /* of NAME */
    unsigned number, count;
};

struct gguf_part gguf_part_of(const char *name);
/* The name of another part of the same model. */
bool gguf_part_name(const char *name, unsigned number, struct path *sibling, struct error *err);
bool gguf_same_model(const char *name, const char *other);

bool gguf_has_suffix(const char *name);
/* Whether it is a GGUF file, and not a vision tower or an importance matrix. */
bool gguf_is_model(const char *name);
bool gguf_is_named_as_tower(const char *name);
/* A model may have such a name too. */
bool gguf_is_named_as_drafter(const char *name);

enum gguf_nearness {
    GGUF_BESIDE,
    GGUF_ABOVE, /* in the folder above the parts of a split model */
    GGUF_FAR,   /* elsewhere, or not a GGUF in one piece */
};

/* Where a file that may be a side file lies. Both names count from the same folder. */
enum gguf_nearness gguf_nearness(const char *model, const char *name);
