#include "engine/text/calls/parser.h"

#include "engine/base/common.h"
#include "engine/base/utf8.h"
#include "engine/text/calls/types.h"

/* A name or a key that runs longer is prose. OpenAI's names have at most 64 bytes. */
#define MAX_WORD_BYTES 1024

void call_parser_start(struct call_parser *parser, const struct call_syntax *syntax,
                       const struct json *tools, reply_part_sink *sink, void *context)
{
    *parser = (struct call_parser){
        .syntax = syntax, .writer = {tools, sink, context}, .json = {&parser->writer}};
}

static bool is_blank(const struct buffer *text)
{
    return strspn(buffer_text(text), " \t\r\n") == text->size;
}

/* What looked like markup was not. In a call, the arguments after it are still read. */
static void give_up(struct call_parser *parser)
{
    /* White space after calls only serves to part content from content. */
    if (parser->writer.has_content || !parser->follows_call || !is_blank(&parser->unsure))
        call_writer_content(&parser->writer, parser->unsure.data, parser->unsure.size);
    buffer_truncate(&parser->unsure, 0);
    parser->follows_call = false;
    parser->state = parser->writer.in_call ? CALL_BODY : CALL_OUTSIDE;
}

static void end_call(struct call_parser *parser)
{
    json_call_end(&parser->json);
    if (!parser->writer.in_call)
        return;
    call_writer_end(&parser->writer);
    buffer_truncate(&parser->unsure, 0);
    parser->follows_call = true;
}

/* Trims the name or key, and decodes XTML's two entities. */
static const struct buffer *finish_word(struct call_parser *parser)
{
    struct buffer *word = &parser->word;
    size_t size = 0;
    for (size_t at = 0; at < word->size; at++) {
        const char *rest = word->data + at;
        bool is_amp = parser->syntax->is_xtml && strncmp(rest, "&amp;", 5) == 0;
        bool is_quot = parser->syntax->is_xtml && strncmp(rest, "&quot;", 6) == 0;
        if (size > 0 || !is_json_space(*rest))
            word->data[size++] = (char)(is_quot ? '"' : *rest);
        at += is_amp ? 4 : is_quot ? 5 : 0;
    }
    while (size > 0 && is_json_space(word->data[size - 1]))
        size--;
    buffer_truncate(word, size);
    return word;
}

/* Acts on a marker. False if it cannot be one here, and must be read again in the new state. */
static bool follow(struct call_parser *parser, const struct call_rule *rule)
{
    struct call_writer *writer = &parser->writer;
    enum call_state from = parser->state, to = rule->to;
    bool in_json = from == CALL_JSON && parser->json.outer.state != BEFORE_OBJECT;
    if (from == CALL_NAME ? !call_writer_begin(writer, finish_word(parser))
                          : in_json && !writer->in_call) {
        end_call(parser);
        give_up(parser);
        return false;
    }
    if (from == CALL_NAME || from == CALL_INDEX || from == CALL_BODY)
        buffer_truncate(&parser->unsure, 0);
    if (from == CALL_OBJECT)
        json_call_end(&parser->json);
    call_writer_end_value(writer);
    if (to == CALL_BETWEEN || to == CALL_NAME || to == CALL_JSON)
        end_call(parser);
    if (to == CALL_NAME || to == CALL_KEY)
        buffer_truncate(&parser->word, 0);
    if (to == CALL_VALUE)
        call_writer_key(writer, finish_word(parser), rule->claim);
    if (to == CALL_VALUE || to == CALL_BODY || to == CALL_OBJECT ||
        (to == CALL_BETWEEN && parser->follows_call))
        buffer_truncate(&parser->unsure, 0);
    else
        buffer_append_text(&parser->unsure, rule->marker);
    parser->json.is_bare = false;
    parser->state = to;
    return true;
}

/* Each take_ function returns false if it only changed the state, to one that takes anything. */

static bool take_json(struct call_parser *parser, const char *character, size_t size)
{
    char c = *character;
    bool is_between = parser->json.outer.state == BEFORE_OBJECT;
    if (is_between && parser->follows_call && (c == ']' || c == '}')) {
        buffer_truncate(&parser->unsure, 0);
        parser->state = c == ']' ? CALL_BETWEEN : CALL_JSON;
        return true;
    }
    enum json_call_step step = is_between && (c == '[' || c == ',')
                                   ? JSON_CALL_GOES_ON
                                   : json_call_take(&parser->json, character, size);
    if (step != JSON_CALL_GOES_ON)
        end_call(parser);
    else if (!parser->writer.in_call)
        buffer_append(&parser->unsure, character, size);
    if (step == JSON_CALL_FAILS)
        give_up(parser);
    return step != JSON_CALL_FAILS;
}

static bool take_unsure(struct call_parser *parser, const char *character, size_t size)
{
    char c = *character;
    bool in_word = parser->state == CALL_NAME || parser->state == CALL_KEY;
    bool fits = in_word                       ? c != '<' && parser->word.size < MAX_WORD_BYTES
                : parser->state == CALL_INDEX ? c >= '0' && c <= '9'
                                              : is_json_space(c);
    if (!fits) {
        give_up(parser);
        return false;
    }
    buffer_append(&parser->unsure, character, size);
    if (in_word)
        buffer_append(&parser->word, character, size);
    return true;
}

static bool take(struct call_parser *parser, const char *character, size_t size, bool is_special)
{
    if (is_special && (parser->state <= CALL_BETWEEN || parser->state == CALL_BODY))
        return true;
    switch (parser->state) {
    case CALL_START:
        if (!parser->syntax->takes_bare || (*character != '[' && *character != '{'))
            return take_unsure(parser, character, size);
        parser->state = CALL_JSON;
        parser->json.is_bare = true;
        return take_json(parser, character, size);
    case CALL_BODY:
        if (is_json_space(*character))
            return take_unsure(parser, character, size);
        give_up(parser);
        call_writer_content(&parser->writer, character, size);
        return true;
    case CALL_OUTSIDE:
        call_writer_content(&parser->writer, character, size);
        return true;
    case CALL_VALUE:
        call_writer_value(&parser->writer, character, size);
        return true;
    case CALL_OBJECT:
        json_call_take_arguments(&parser->json, character, size);
        return true;
    case CALL_JSON:
        return take_json(parser, character, size);
    default:
        return take_unsure(parser, character, size);
    }
}

/* Whether the held bytes agree with the marker, as far as both go. */
static bool agrees(const struct call_parser *parser, const char *marker)
{
    for (size_t at = 0; at < parser->n_held && marker[at]; at++)
        if (parser->held[at] != marker[at] ||
            (parser->syntax->is_xtml && marker[at] == '<' && !parser->special[at]))
            return false;
    return true;
}

/* The longest marker that the held bytes start with, or may unless they are the last. */
static const struct call_rule *longest_rule(const struct call_parser *parser, bool is_end)
{
    if (parser->state == CALL_JSON && parser->json.outer.in_quotes)
        return NULL;
    const struct call_rule *best = NULL;
    for (const struct call_rule *rule = parser->syntax->rules; rule->marker; rule++)
        if ((rule->from & 1u << parser->state) && agrees(parser, rule->marker) &&
            (!is_end || strlen(rule->marker) <= parser->n_held) &&
            (!best || strlen(rule->marker) > strlen(best->marker)))
            best = rule;
    return best;
}

static void drain(struct call_parser *parser, bool is_end)
{
    while (parser->n_held > 0) {
        const struct call_rule *rule = longest_rule(parser, is_end);
        uint32_t code_point;
        size_t size = rule ? strlen(rule->marker)
                           : max_size(utf8_decode(parser->held, parser->n_held, &code_point), 1);
        if (size > parser->n_held)
            return;
        if (rule ? follow(parser, rule) : take(parser, parser->held, size, parser->special[0])) {
            parser->n_held -= size;
            memmove(parser->held, parser->held + size, parser->n_held);
            memmove(parser->special, parser->special + size, parser->n_held);
        }
    }
}

void call_parser_take(struct call_parser *parser, const char *character, size_t size,
                      bool is_special)
{
    for (size_t at = 0; at < size; at++) {
        parser->held[parser->n_held] = character[at];
        parser->special[parser->n_held++] = is_special;
    }
    drain(parser, false);
}

/* Whether what is unsure could as well be an answer: JSON without a marker, or words on a tag. */
static bool may_be_prose(struct call_parser *parser)
{
    if (parser->state == CALL_NAME)
        return strpbrk(buffer_text(finish_word(parser)), " \t\r\n") != NULL;
    return parser->state == CALL_JSON && parser->json.is_bare && !parser->writer.in_call &&
           !parser->follows_call;
}

static void discard(void *context, enum reply_part part, const char *text, size_t size)
{
    (void)context, (void)part, (void)text, (void)size;
}

/* The call stays unclosed: with its quote and brace supplied, `rm -rf /tmp/x` cut short would pass
 * for a whole command. */
void call_parser_cut(struct call_parser *parser)
{
    if (may_be_prose(parser))
        return;
    parser->writer.sink = discard;
}

bool call_parser_finish(struct call_parser *parser)
{
    drain(parser, true);
    if (parser->state == CALL_KEY || parser->state == CALL_KEYED)
        give_up(parser);
    end_call(parser);
    if (!parser->follows_call || !is_blank(&parser->unsure))
        give_up(parser);
    bool ok = !parser->unsure.failed && !parser->word.failed;
    buffer_free(&parser->unsure);
    buffer_free(&parser->word);
    ok = json_call_free(&parser->json) && ok;
    return call_writer_free(&parser->writer) && ok;
}
