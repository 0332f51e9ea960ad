/* The part of Jinja that chat templates use, set up as transformers sets it up. See
 * docs/templates.md. A compiled template never changes, so any threads may render it at once. */
#pragma once

#include "engine/text/jinja/value.h"
#include "engine/text/prompt.h"

#define JINJA_MAX_SOURCE_BYTES MIB

struct jinja;

/* Returns a template's variables, as a dict. Any value function may leave it by failing, so it
 * must own nothing. The values may borrow from whatever outlives the render. */
typedef struct value jinja_variables(struct vm *vm, const void *context);

/* `source` is UTF-8, and is copied. Errors start with the line. */
struct jinja *jinja_compile(const char *source, size_t size, struct error *err);
void jinja_free(struct jinja *jinja);

/* Appends the output, each byte with its literal mark. Appends nothing if the template fails. */
bool jinja_render(const struct jinja *jinja, jinja_variables *variables, const void *context,
                  struct prompt *out, struct error *err);
