#include "engine/text/calls/json_call.h"

#include "engine/base/common.h"
#include "engine/base/utf8.h"
#include "engine/text/calls/types.h"

/* A key without a value is no argument, but the model wrote it. */
static void keep_loose_key(struct json_call *call, const struct member_scanner *scanner)
{
    if (call->writer->in_call && member_scanner_has_loose_key(scanner))
        call_writer_content(call->writer, scanner->key.data, scanner->key.size);
}

static void end_arguments(struct json_call *call)
{
    if (call->inner.state == IN_STRING) /* It may have ended in an escape. */
        call_writer_value(call->writer, call->inner.escape, call->inner.escape_size);
    call_writer_end_value(call->writer);
    keep_loose_key(call, &call->inner);
    member_scanner_reset(&call->inner);
}

void json_call_take_arguments(struct json_call *call, const char *text, size_t size)
{
    struct member_scanner *inner = &call->inner;
    size_t at = 0;
    while (at < size && !call->is_broken) {
        uint32_t code_point;
        size_t length = max_size(utf8_decode(text + at, size - at, &code_point), 1);
        unsigned events = member_scanner_take(inner, text + at, length);
        if (events & MEMBER_BEGINS)
            call_writer_key(call->writer, &inner->key,
                            inner->is_string ? CLAIM_STRING : CLAIM_JSON);
        if (inner->text_size > 0)
            call_writer_value(call->writer, inner->text, inner->text_size);
        if (events & MEMBER_ENDS)
            call_writer_end_value(call->writer);
        call->is_broken = events & OBJECT_BROKEN;
        if (call->is_broken)
            end_arguments(call);
        else
            at += length;
    }
    call_writer_content(call->writer, text + at, size - at);
}

static void begin_field(struct json_call *call, char first)
{
    const char *key = buffer_text(&call->outer.key);
    if (strcmp(key, "name") == 0 && call->outer.is_string && !call->writer->in_call)
        call->field = FIELD_NAME;
    else if (strcmp(key, "arguments") == 0 || strcmp(key, "parameters") == 0)
        call->field = first == 'n' ? FIELD_LABEL : FIELD_ARGUMENTS; /* null is no arguments */
    else if (strcmp(key, "id") == 0 || strcmp(key, "type") == 0)
        call->field = FIELD_LABEL;
    else
        call->field = FIELD_OTHER;
    buffer_truncate(&call->value, 0);
}

static void pass_waiting(struct json_call *call)
{
    if (!call->writer->in_call)
        return;
    json_call_take_arguments(call, buffer_text(&call->waiting), call->waiting.size);
    buffer_truncate(&call->waiting, 0);
}

/* False if the field shows that this is not a call. */
static bool end_field(struct json_call *call)
{
    const struct buffer *value = &call->value;
    if (call->field == FIELD_NAME)
        return (!call->is_bare || tool_named(call->writer->tools, buffer_text(value))) &&
               call_writer_begin(call->writer, value);
    if (call->field == FIELD_OTHER) {
        buffer_append_text(&call->waiting, "{");
        json_append_string(&call->waiting, buffer_text(&call->outer.key), call->outer.key.size);
        buffer_append_text(&call->waiting, ":");
        if (call->outer.is_string)
            json_append_string(&call->waiting, buffer_text(value), value->size);
        else
            buffer_append(&call->waiting, buffer_text(value), value->size);
        buffer_append_text(&call->waiting, "}");
    }
    return true;
}

enum json_call_step json_call_take(struct json_call *call, const char *character, size_t size)
{
    struct member_scanner *outer = &call->outer;
    unsigned events = member_scanner_take(outer, character, size);
    if (events & MEMBER_BEGINS)
        begin_field(call, *character);
    buffer_append(call->field == FIELD_ARGUMENTS ? &call->waiting : &call->value, outer->text,
                  outer->text_size);
    if ((events & OBJECT_BROKEN) || ((events & MEMBER_ENDS) && !end_field(call)))
        return JSON_CALL_FAILS;
    bool is_data = (events & OBJECT_ENDS) || (call->is_bare && call->field == FIELD_OTHER);
    if (is_data && !call->writer->in_call)
        return JSON_CALL_FAILS;
    pass_waiting(call);
    return events & OBJECT_ENDS ? JSON_CALL_ENDS : JSON_CALL_GOES_ON;
}

void json_call_end(struct json_call *call)
{
    if (call->outer.state >= IN_STRING && call->field == FIELD_OTHER)
        end_field(call);
    pass_waiting(call);
    end_arguments(call);
    keep_loose_key(call, &call->outer);
    member_scanner_reset(&call->outer);
    buffer_truncate(&call->waiting, 0);
    call->field = FIELD_NAME;
    call->is_broken = false;
}

bool json_call_free(struct json_call *call)
{
    struct buffer *buffers[] = {&call->outer.key, &call->inner.key, &call->value, &call->waiting};
    bool ok = true;
    for (size_t i = 0; i < COUNT_OF(buffers); i++) {
        ok = ok && !buffers[i]->failed;
        buffer_free(buffers[i]);
    }
    return ok;
}
