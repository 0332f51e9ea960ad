#include "engine/text/reply.h"

#include "engine/base/common.h"

#define OPENING (1u << REPLY_OPENING)
#define REASONING (1u << REPLY_REASONING)
#define CONTENT (1u << REPLY_CONTENT)
#define CALLS (1u << REPLY_CALLS)
#define PROSE (OPENING | REASONING | CONTENT)

/* Only a reply's first words open reasoning, so that an answer can speak of these tags. */
static const struct reply_rule think_tag_rules[] = {
    {"<think>", OPENING, REPLY_REASONING},
    {"\n<think>", OPENING, REPLY_REASONING},
    {"</think>", REASONING, REPLY_CONTENT},
    {"\n</think>", REASONING, REPLY_CONTENT},
    {"<think:opensource>", OPENING, REPLY_REASONING},
    {"</think:opensource>", REASONING, REPLY_CONTENT},
    {0},
};

static const struct reply_rule dsml_rules[] = {
    {"<think>", OPENING, REPLY_REASONING},
    {"</think>", REASONING, REPLY_CONTENT},
    {"<｜DSML｜", PROSE, REPLY_CALLS},
    {"\n\n<｜DSML｜", PROSE, REPLY_CALLS},
    {0},
};

/* A model may leave out a closing tag, so each opening tag also ends what came before it. */
static const struct reply_rule xtml_rules[] = {
    {"<|open|>think<|sep|>", PROSE, REPLY_REASONING},
    {"<|close|>think<|sep|>", PROSE, REPLY_OPENING},
    {"<|open|>response<|sep|>", PROSE, REPLY_CONTENT},
    {"<|close|>response<|sep|>", PROSE, REPLY_CONTENT},
    {"<|open|>tools<|sep|>", PROSE, REPLY_CALLS},
    {"<|close|>message<|sep|>", PROSE | CALLS, REPLY_CONTENT},
    {0},
};

static const struct reply_markup no_markup = {&think_tag_rules[COUNT_OF(think_tag_rules) - 1]};
const struct reply_markup reply_think_tags = {think_tag_rules, .pads_markers = true};
const struct reply_markup reply_dsml = {dsml_rules};
const struct reply_markup reply_xtml = {xtml_rules, .needs_special = true};

struct reply_form reply_form_after(const struct reply_markup *markup, const struct prompt *prompt)
{
    size_t end = prompt->text.size;
    while (end > 0 && prompt->text.data[end - 1] == '\n')
        end--;
    for (const struct reply_rule *rule = markup->rules; rule->marker; rule++) {
        size_t size = strlen(rule->marker);
        if (size <= end && memcmp(prompt->text.data + end - size, rule->marker, size) == 0 &&
            bytes_are_zero(prompt->literal.data + end - size, size))
            return (struct reply_form){markup, rule->to};
    }
    return (struct reply_form){markup, REPLY_OPENING};
}

struct reply_splitter reply_splitter_start(struct reply_form form, reply_sink *sink, void *context)
{
    const struct reply_markup *markup = form.markup ? form.markup : &no_markup;
    return (struct reply_splitter){
        .markup = markup,
        .channel = form.first,
        .in_padding = markup->pads_markers && form.first == REPLY_REASONING,
        .sink = sink,
        .context = context,
    };
}

/* The rule whose marker is at `at`, or else one whose marker may be once more bytes come. */
static const struct reply_rule *rule_at(const struct reply_splitter *splitter, size_t at)
{
    if (splitter->markup->needs_special && !splitter->special.data[at])
        return NULL;
    bool skips_calls = splitter->expects_no_calls && splitter->channel == REPLY_REASONING;
    for (const struct reply_rule *rule = splitter->markup->rules; rule->marker; rule++)
        if ((rule->from & 1u << splitter->channel) && !(skips_calls && rule->to == REPLY_CALLS) &&
            memcmp(splitter->held.data + at, rule->marker,
                   min_size(strlen(rule->marker), splitter->held.size - at)) == 0)
            return rule;
    return NULL;
}

/* Lets out the character at `at`, unless it is one to drop, and returns its size. */
static size_t pass_character(struct reply_splitter *splitter, size_t at)
{
    const char *text = splitter->held.data + at;
    size_t size = 1;
    while ((text[size] & 0xC0) == 0x80)
        size++;
    if (splitter->special.data[at] && splitter->special_sink) {
        splitter->special_sink(splitter->context, splitter->channel, text, size);
        return size;
    }
    if ((splitter->special.data[at] && splitter->channel != REPLY_CALLS) ||
        (splitter->in_padding && *text == '\n'))
        return size;
    splitter->in_padding = false;
    if (splitter->channel == REPLY_OPENING)
        splitter->channel = REPLY_CONTENT;
    splitter->sink(splitter->context, splitter->channel, text, size);
    return size;
}

static void drop_front(struct buffer *buffer, size_t size)
{
    if (size > 0)
        memmove(buffer->data, buffer->data + size, buffer->size - size);
    buffer_truncate(buffer, buffer->size - size);
}

static void drain(struct reply_splitter *splitter, bool is_special, bool is_end)
{
    size_t n_new = splitter->held.size - splitter->special.size, at = 0;
    char *marks = buffer_extend(&splitter->special, n_new);
    if (!marks || splitter->held.failed)
        return;
    memset(marks, is_special, n_new);
    while (at < splitter->held.size) {
        const struct reply_rule *rule = rule_at(splitter, at);
        size_t size = rule ? strlen(rule->marker) : 0;
        if (rule && size <= splitter->held.size - at) {
            splitter->channel = rule->to;
            splitter->in_padding = splitter->markup->pads_markers;
            at += rule->to == REPLY_CALLS ? 0 : size; /* Calls keep their marker. */
        } else if (rule && (!is_end || splitter->special.data[at])) {
            break; /* At the end, a tag that was cut short is dropped with its special token. */
        } else {
            at += pass_character(splitter, at);
        }
    }
    drop_front(&splitter->held, at);
    drop_front(&splitter->special, at);
}

void reply_splitter_push(struct reply_splitter *splitter, const char *bytes, size_t size,
                         bool is_special)
{
    if (is_special) {
        /* A stream of its own, so that a character with a special token inside it stays whole. */
        struct text_stream token = {0};
        text_stream_push(&token, bytes, size, &splitter->held);
    } else {
        text_stream_push(&splitter->characters, bytes, size, &splitter->held);
    }
    drain(splitter, is_special, false);
}

void reply_splitter_end_markup(struct reply_splitter *splitter)
{
    drain(splitter, false, true);
    splitter->markup = &no_markup;
    splitter->channel = REPLY_CONTENT;
}

bool reply_splitter_finish(struct reply_splitter *splitter, struct error *err)
{
    text_stream_finish(&splitter->characters, &splitter->held);
    drain(splitter, false, true);
    bool ok = buffer_check(&splitter->held, "the answer", err) &&
              buffer_check(&splitter->special, "the answer", err);
    buffer_free(&splitter->held);
    buffer_free(&splitter->special);
    return ok;
}
