/* What the built-in chat encodings share. They run in the template engine's vm, for its limits,
 * its failures and its JSON, which is Python's: so they own nothing, and refuse with vm_fail. */
#pragma once

#include "engine/text/conversation.h"
#include "engine/text/jinja/print.h"
#include "engine/text/jinja/str.h"
#include "engine/text/prompt.h"

struct writer {
    struct vm *vm;
    const struct conversation *conversation;
    struct prompt *out;
};

void write_deepseek_v41(struct writer *writer);
void write_deepseek_v4(struct writer *writer);
void write_deepseek_v4_0731(struct writer *writer);
void write_kimi_k3(struct writer *writer);

/* The format's own text, in which control tokens count. */
void put_markup(struct writer *writer, const char *text);
/* Text from the request, in which they do not. */
void put_literal(struct writer *writer, struct value text);
/* A string as it is, and any other value as JSON. */
void put_argument(struct writer *writer, const struct json *value);
void put_json(struct writer *writer, const struct json *value, struct json_style style);

/* A string's text; empty for any other value. */
struct value text_of(const struct json *string);

/* The object that sets `key`: chat_template_kwargs, else the request, else NULL. */
const struct json *writer_setter(const struct writer *writer, const char *key);
const struct json *writer_option(const struct writer *writer, const char *key);
/* True unless the request turns it off, in any of the ways that clients do. */
bool writer_thinks(const struct writer *writer);
/* The schema in a response_format of the type json_schema, or NULL. */
const struct json *writer_schema(const struct writer *writer);

/* The call, in the assistant's message `caller`, that has the result's id; else NULL. */
const struct chat_call *writer_call_of(struct writer *writer, const struct chat_message *caller,
                                       const struct chat_message *result);
/* The indices of the tool results among messages `start` to `end - 1`, in the order of their
 * calls. One without a call sorts as the first call's. `caller` may be NULL. */
struct value writer_sort_results(struct writer *writer, const struct chat_message *caller,
                                 size_t start, size_t end);

_Noreturn void writer_refuse_role(struct writer *writer, const struct chat_message *message);
_Noreturn void writer_refuse_part(struct writer *writer, const struct chat_message *message,
                                  size_t part);
