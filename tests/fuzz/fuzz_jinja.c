/* Parts: a template, and its variables as JSON. */
#include "engine/base/utf8.h"
#include "engine/text/jinja/jinja.h"
#include "tests/fuzz/fuzz.h"

void fuzz_prepare(void)
{
}

static struct value variables(struct vm *vm, const void *context)
{
    return value_from_json(vm, context);
}

void fuzz_one(struct input *input)
{
    struct error err = {0};
    struct input source = take_part(input);
    struct jinja *jinja =
        jinja_compile(source.bytes, utf8_valid_prefix(source.bytes, source.size), &err);
    struct json *values = explained(jinja, &err) ? take_json(input) : NULL;
    struct prompt out = {0};
    if (json_kind(values) == JSON_OBJECT &&
        !explained(jinja_render(jinja, variables, values, &out, &err), &err))
        REQUIRE(out.text.size == 0);
    REQUIRE(out.literal.size == out.text.size);
    REQUIRE(utf8_valid_prefix(buffer_text(&out.text), out.text.size) == out.text.size);
    prompt_free(&out);
    json_free(values);
    jinja_free(jinja);
}
