/* Reads a call that is written as JSON, {"name": ..., "arguments": {...}}, a character at a time.
 * Start with `writer`, and zeros. One thread uses it at a time. */
#pragma once

#include "engine/text/calls/arguments.h"
#include "engine/text/calls/members.h"

struct json_call {
    struct call_writer *writer;
    bool is_bare; /* no marker announced it, so it is a call only if it names a known tool first */
    struct member_scanner outer, inner;
    enum {
        FIELD_NAME,
        FIELD_ARGUMENTS,
        FIELD_LABEL, /* "id" or "type" */
        FIELD_OTHER, /* taken for an argument */
    } field;
    bool is_broken;        /* the arguments stopped being JSON, and the rest of them is content */
    struct buffer value;   /* of a field other than the arguments */
    struct buffer waiting; /* arguments that came before the name */
};

enum json_call_step {
    JSON_CALL_GOES_ON,
    JSON_CALL_ENDS,
    JSON_CALL_FAILS, /* the character was not taken; the writer tells whether a call had begun */
};

enum json_call_step json_call_take(struct json_call *call, const char *character, size_t size);
/* Takes whole characters of the arguments alone, for a call that the writer has begun. */
void json_call_take_arguments(struct json_call *call, const char *text, size_t size);
/* Ends the last argument, wherever it has got to, and starts again. */
void json_call_end(struct json_call *call);
/* Returns false if it ever ran out of memory. */
bool json_call_free(struct json_call *call);
