/* A byte for the syntax, one for the rest of the reply's form and one for where to cut. Parts: the
 * reply, in which a special token stands between two \1 bytes, and the request's tools. */
#include "engine/base/utf8.h"
#include "engine/text/calls/syntax.h"
#include "tests/fuzz/fuzz.h"

/* What call_syntax_in knows each by. The last gives the syntax of templates that show none. */
static const char *const signs[] = {
    "｜DSML｜ invoke",
    "｜DSML｜",
    "<|open|>",
    "<tool_sep:opensource>",
    "<tool_sep>",
    "<arg_key>",
    "<function=",
    "</tool_call>",
    "",
};
static const struct reply_markup *const markups[] = {&reply_think_tags, &reply_dsml, &reply_xtml,
                                                     NULL};

/* The parts in order, each run of one kind after a byte that no UTF-8 has. */
struct transcript {
    struct buffer text;
    int latest;
    bool has_call;
};

void fuzz_prepare(void)
{
}

static void note(void *context, enum reply_part part, const char *text, size_t size)
{
    struct transcript *transcript = context;
    REQUIRE(size > 0 && utf8_valid_prefix(text, size) == size);
    transcript->has_call |= part == PART_CALL;
    REQUIRE(part != PART_ARGUMENTS || transcript->has_call);
    if ((int)part != transcript->latest || part == PART_CALL)
        buffer_append(&transcript->text, &(uint8_t){0xF8 + part}, 1);
    transcript->latest = (int)part;
    buffer_append(&transcript->text, text, size);
}

/* Ordinary text goes in pieces of 1 to `longest` bytes, or whole if that is 0. */
static struct buffer read_reply(struct reply_form form, const struct json *tools,
                                struct input reply, size_t longest, uint32_t seed)
{
    struct error err;
    struct transcript transcript = {.latest = -1};
    struct reply_reader *reader = reply_reader_new(form, tools, note, &transcript, &err);
    MUST(reader, &err);
    for (bool is_special = false; reply.size > 0; is_special = !is_special) {
        const char *end = memchr(reply.bytes, 1, reply.size);
        struct input run = take_bytes(&reply, end ? (size_t)(end - reply.bytes) : reply.size);
        take_byte(&reply);
        while (run.size > 0) {
            size_t size = is_special || !longest ? run.size : 1 + next_random(&seed) % longest;
            struct input piece = take_bytes(&run, size);
            reply_reader_push(reader, piece.bytes, piece.size, is_special);
        }
    }
    MUST(reply_reader_finish(reader, &err), &err);
    return transcript.text;
}

void fuzz_one(struct input *input)
{
    const struct call_syntax *syntax = call_syntax_in(signs[take_byte(input) % COUNT_OF(signs)]);
    unsigned choice = take_byte(input), seed = take_byte(input);
    struct reply_form form = {markups[choice % 4], choice / 4 % 4,
                              syntax ? syntax : &call_syntax_json_list, choice / 16 % 2};
    struct input reply = take_part(input);
    struct json *tools = take_json(input);
    struct buffer whole = read_reply(form, tools, reply, 0, 0);
    struct buffer cut = read_reply(form, tools, reply, 1 + seed % 16, seed);
    REQUIRE(cut.size == whole.size &&
            memcmp(buffer_text(&cut), buffer_text(&whole), cut.size) == 0);
    buffer_free(&cut);
    buffer_free(&whole);
    json_free(tools);
}
