#include "engine/text/calls/arguments.h"

#include "engine/base/common.h"
#include "engine/text/calls/types.h"

void call_writer_content(struct call_writer *writer, const char *text, size_t size)
{
    if (size == 0)
        return;
    writer->has_content = true;
    writer->sink(writer->context, PART_CONTENT, text, size);
}

/* Sends what is in `out`, and then `text`. */
static void put(struct call_writer *writer, const char *text)
{
    buffer_append_text(&writer->out, text);
    if (writer->out.size > 0 && !writer->out.failed)
        writer->sink(writer->context, PART_ARGUMENTS, writer->out.data, writer->out.size);
    buffer_truncate(&writer->out, 0);
}

bool call_writer_begin(struct call_writer *writer, const struct buffer *name)
{
    const char *text = buffer_text(name);
    writer->function = tool_named(writer->tools, text);
    /* An unknown name is the client's to refuse, but words after a tag are prose about the tag. */
    if (name->size == 0 ||
        (writer->function ? strlen(text) : strcspn(text, " \t\r\n\"{}<>")) != name->size)
        return false;
    writer->sink(writer->context, PART_CALL, text, name->size);
    writer->in_call = true;
    writer->has_arguments = false;
    return true;
}

/* Sends the value as the start of a string. */
static void open_string(struct call_writer *writer)
{
    json_append_string(&writer->out, buffer_text(&writer->value), writer->value.size);
    if (!writer->out.failed)
        buffer_truncate(&writer->out, writer->out.size - 1);
    put(writer, "");
    writer->in_string = true;
}

void call_writer_key(struct call_writer *writer, const struct buffer *key, enum value_claim claim)
{
    buffer_append_text(&writer->out, writer->has_arguments ? ", " : "{");
    json_append_string(&writer->out, buffer_text(key), key->size);
    put(writer, ": ");
    writer->types = argument_types(writer->function, buffer_text(key));
    writer->claim = claim;
    writer->has_arguments = writer->in_value = true;
    buffer_truncate(&writer->value, 0);
    if (claim == CLAIM_STRING ? writer->types & TYPE(JSON_STRING)
                              : claim == CLAIM_NONE && writer->types == TYPE(JSON_STRING))
        open_string(writer);
}

/* Whether what there is of the value rules out every type but a string. */
static bool must_be_string(const struct call_writer *writer)
{
    char first = buffer_text(&writer->value)[0];
    if (writer->claim == CLAIM_JSON || !(writer->types & TYPE(JSON_STRING)) || is_json_space(first))
        return false;
    if (first == '{' || first == '[')
        return !(writer->types & TYPE(first == '{' ? JSON_OBJECT : JSON_ARRAY));
    if (first == '-' || (first >= '0' && first <= '9'))
        return !(writer->types & TYPE(JSON_INT));
    return writer->value.size > strlen("false\n");
}

void call_writer_value(struct call_writer *writer, const char *text, size_t size)
{
    if (writer->in_string) {
        json_append_string(&writer->out, text, size);
        if (!writer->out.failed && size > 0)
            writer->sink(writer->context, PART_ARGUMENTS, writer->out.data + 1,
                         writer->out.size - 2);
        buffer_truncate(&writer->out, 0);
        return;
    }
    buffer_append(&writer->value, text, size);
    if (must_be_string(writer))
        open_string(writer);
}

/* Sends the held value as JSON, if it is that and may be. */
static bool put_typed(struct call_writer *writer)
{
    /* Templates that print values with Python's str have taught models these. */
    static const char *const python[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};
    const char *text = buffer_text(&writer->value);
    size_t size = writer->value.size;
    for (; is_json_space(*text); text++)
        size--;
    bool may_be_string = writer->types & TYPE(JSON_STRING);
    unsigned type = type_of_text(text, size);
    while (size > 0 && is_json_space(text[size - 1]))
        size--;
    for (size_t i = 0; i < COUNT_OF(python) && (!may_be_string || writer->claim == CLAIM_JSON);
         i++) {
        if (size == strlen(python[i][0]) && memcmp(text, python[i][0], size) == 0) {
            text = python[i][1];
            type = type_of_text(text, size);
        }
    }
    unsigned wanted = writer->types & ~TYPE(JSON_STRING);
    /* What the model marked as JSON changes only to become the string that the schema asks for. */
    if (writer->claim == CLAIM_JSON)
        wanted |= may_be_string ? TYPE(JSON_STRING) | TYPE(JSON_NULL) : ANY_TYPE;
    if (!(type & wanted))
        return false;
    buffer_append(&writer->out, text, size);
    put(writer, "");
    return true;
}

void call_writer_end_value(struct call_writer *writer)
{
    if (writer->in_value && !writer->in_string && !put_typed(writer))
        open_string(writer);
    if (writer->in_string)
        put(writer, "\"");
    writer->in_value = writer->in_string = false;
}

void call_writer_end(struct call_writer *writer)
{
    call_writer_end_value(writer);
    if (writer->in_call)
        put(writer, writer->has_arguments ? "}" : "{}");
    writer->in_call = false;
}

bool call_writer_free(struct call_writer *writer)
{
    bool ok = !writer->value.failed && !writer->out.failed;
    buffer_free(&writer->value);
    buffer_free(&writer->out);
    return ok;
}
