#include "engine/text/jinja/jinja.h"

#include "engine/text/jinja/interpreter.h"
#include "engine/text/jinja/parser.h"
#include "engine/text/jinja/str.h"

#include <stdlib.h>

/* Every byte of a source may be a token and a node. */
#define TREE_BYTES_PER_SOURCE_BYTE 512

struct jinja {
    struct vm vm; /* owns the tree */
    const struct node *body;
};

struct compilation {
    struct jinja *jinja;
    const char *source;
    size_t size;
};

struct rendering {
    const struct jinja *jinja;
    jinja_variables *variables;
    const void *context;
    struct prompt *out;
};

static void compile(struct vm *vm, void *context)
{
    const struct compilation *job = context;
    if (job->size > JINJA_MAX_SOURCE_BYTES)
        vm_fail(vm, "the template is larger than the limit of 1 MiB");
    vm->max_bytes += job->size * TREE_BYTES_PER_SOURCE_BYTE;
    vm->max_steps = UINT64_MAX; /* Parsing takes linear time. */
    job->jinja->body = parser_template(vm, lexer_split(vm, job->source, job->size));
}

struct jinja *jinja_compile(const char *source, size_t size, struct error *err)
{
    struct jinja *jinja = calloc(1, sizeof *jinja);
    if (!jinja) {
        error_format(err, ERROR_NO_MEMORY, "out of memory for a template");
        return NULL;
    }
    struct compilation job = {jinja, source, size};
    if (!vm_run(&jinja->vm, compile, &job, err)) {
        jinja_free(jinja);
        return NULL;
    }
    return jinja;
}

void jinja_free(struct jinja *jinja)
{
    if (jinja)
        vm_free(&jinja->vm);
    free(jinja);
}

static void render(struct vm *vm, void *context)
{
    const struct rendering *job = context;
    struct value text = interpreter_run(vm, job->jinja->body, job->variables(vm, job->context));
    for (size_t start = 0, end = 0; start < text.size; start = end) {
        bool literal = str_is_literal(text, start);
        while (end < text.size && str_is_literal(text, end) == literal)
            end++;
        prompt_append(job->out, text.data + start, end - start, literal);
    }
}

bool jinja_render(const struct jinja *jinja, jinja_variables *variables, const void *context,
                  struct prompt *out, struct error *err)
{
    struct vm vm = {0};
    struct rendering job = {jinja, variables, context, out};
    bool rendered = vm_run(&vm, render, &job, err);
    vm_free(&vm);
    return rendered && prompt_check(out, err);
}
