/* Finds the tool calls in what follows a reply's reasoning. Text that turns out to be no part of a
 * call becomes content. Each character is looked at no more often than the longest marker has
 * bytes. One thread uses a parser at a time, and it may not be moved. */
#pragma once

#include "engine/text/calls/json_call.h"
#include "engine/text/calls/syntax.h"

/* Above any marker, with a character to spare. */
#define CALL_LOOKAHEAD_BYTES 64

struct call_parser {
    const struct call_syntax *syntax;
    enum call_state state;
    char held[CALL_LOOKAHEAD_BYTES]; /* what may be the start of a marker */
    bool special[CALL_LOOKAHEAD_BYTES];
    size_t n_held;
    struct buffer unsure; /* as written since the last thing that was sure to be part of a call */
    struct buffer word;   /* a name or a key */
    bool follows_call;    /* closing tags and brackets are expected */
    struct call_writer writer;
    struct json_call json;
};

void call_parser_start(struct call_parser *parser, const struct call_syntax *syntax,
                       const struct json *tools, reply_part_sink *sink, void *context);
/* Takes one character. A special token's are dropped from content. */
void call_parser_take(struct call_parser *parser, const char *character, size_t size,
                      bool is_special);
/* Drops the unfinished markup of a call that a limit stopped. Only finishing may follow. */
void call_parser_cut(struct call_parser *parser);
/* Ends any call, lets out what was held back, and frees the parser. False if it ever ran out of
 * memory. */
bool call_parser_finish(struct call_parser *parser);
