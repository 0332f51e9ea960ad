#include "engine/text/encodings/writer.h"

void put_markup(struct writer *writer, const char *text)
{
    prompt_append(writer->out, text, strlen(text), false);
}

void put_literal(struct writer *writer, struct value text)
{
    prompt_append(writer->out, text.data, text.size, true);
}

void put_json(struct writer *writer, const struct json *value, struct json_style style)
{
    put_literal(writer, print_json(writer->vm, value_from_json(writer->vm, value), style));
}

void put_argument(struct writer *writer, const struct json *value)
{
    if (json_kind(value) == JSON_STRING)
        put_literal(writer, text_of(value));
    else
        put_json(writer, value, (struct json_style){0});
}

struct value text_of(const struct json *string)
{
    return str_view(json_string(string, ""), json_string_size(string));
}

const struct json *writer_setter(const struct writer *writer, const char *key)
{
    const struct conversation *conversation = writer->conversation;
    if (json_has(conversation->options, key))
        return conversation->options;
    return json_has(conversation->request, key) ? conversation->request : NULL;
}

const struct json *writer_option(const struct writer *writer, const char *key)
{
    return json_get(writer_setter(writer, key), key);
}

bool writer_thinks(const struct writer *writer)
{
    static const struct {
        const char *key, *on, *off;
    } switches[] = {
        {"enable_thinking"},
        {"thinking", "enabled", "disabled"}, /* the vendors' APIs send {"type": "enabled"} */
        {"thinking_mode", "thinking", "chat"},
    };
    for (size_t i = 0; i < COUNT_OF(switches); i++) {
        const struct json *value = writer_option(writer, switches[i].key);
        if (!value)
            continue;
        if (json_kind(value) == JSON_BOOL)
            return json_flag(value, true);
        struct value word = text_of(json_has(value, "type") ? json_get(value, "type") : value);
        if (!switches[i].on || !(str_is(word, switches[i].on) || str_is(word, switches[i].off)))
            vm_fail(writer->vm, "'%s' must be true or false", switches[i].key);
        return str_is(word, switches[i].on);
    }
    return !str_is(text_of(writer_option(writer, "reasoning_effort")), "none");
}

const struct json *writer_schema(const struct writer *writer)
{
    const struct json *format = writer_option(writer, "response_format");
    if (!str_is(text_of(json_get(format, "type")), "json_schema"))
        return NULL;
    const struct json *wrapper = json_get(format, "json_schema");
    if (json_kind(wrapper) != JSON_OBJECT)
        vm_fail(writer->vm, "'response_format' needs an object as its 'json_schema'");
    const struct json *schema = json_get(wrapper, "schema");
    return schema ? schema : wrapper;
}

const struct chat_call *writer_call_of(struct writer *writer, const struct chat_message *caller,
                                       const struct chat_message *result)
{
    const struct json *id = json_get(result->source, "tool_call_id");
    if (!id || !caller || caller->n_calls == 0)
        return NULL;
    struct value wanted = value_from_json(writer->vm, id);
    for (const struct chat_call *call = caller->calls; call < caller->calls + caller->n_calls;
         call++) {
        const struct json *other = json_get(call->source, "id");
        vm_spend(writer->vm, 1);
        if (value_equal(writer->vm, wanted,
                        json_is_number(other) ? value_int(json_int(other, 0)) : text_of(other)))
            return call;
    }
    return NULL;
}

struct value writer_sort_results(struct writer *writer, const struct chat_message *caller,
                                 size_t start, size_t end)
{
    struct value indices = list_new(LIST_PLAIN), keys = list_new(LIST_PLAIN);
    for (size_t i = start; i < end; i++) {
        const struct chat_message *message = &writer->conversation->messages[i];
        if (message->role != ROLE_TOOL)
            continue;
        const struct chat_call *call = writer_call_of(writer, caller, message);
        list_push(writer->vm, &indices, value_int((int64_t)i));
        list_push(writer->vm, &keys, value_int(call ? call - caller->calls : 0));
    }
    return indices.size > 1 ? list_sorted(writer->vm, indices, keys, false) : indices;
}

void writer_refuse_role(struct writer *writer, const struct chat_message *message)
{
    vm_fail(writer->vm,
            "messages[%td]: the role '%.40s' is unknown; use system, user, assistant or tool",
            message - writer->conversation->messages,
            json_string(json_get(message->source, "role"), ""));
}

void writer_refuse_part(struct writer *writer, const struct chat_message *message, size_t part)
{
    vm_unsupported(writer->vm, "messages[%td]: content[%zu] must be text; the type '%.40s'",
                   message - writer->conversation->messages, part,
                   json_string(json_get(json_at(message->content, part), "type"), ""));
}
