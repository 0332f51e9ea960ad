/* Splits a model's reply into reasoning, content and tool calls while it is written. The result is
 * the same wherever the stream is cut. One thread uses a splitter at a time. */
#pragma once

#include "engine/text/prompt.h"
#include "engine/text/text_stream.h"

enum reply_channel {
    REPLY_OPENING, /* nothing is written yet; never reaches `sink` */
    REPLY_REASONING,
    REPLY_CONTENT,
    REPLY_CALLS, /* as written, with their markers and special tokens, for a parser to read */
};

/* No marker may be the start of another that applies in the same channel. */
struct reply_rule {
    const char *marker;
    unsigned from; /* a bit for each channel in which it applies */
    enum reply_channel to;
};

struct reply_markup {
    const struct reply_rule *rules; /* ends with a NULL marker */
    bool needs_special;             /* a marker counts only if it starts with a special token */
    bool pads_markers;              /* line ends after a marker are layout */
};

extern const struct reply_markup reply_think_tags, reply_dsml, reply_xtml;

struct call_syntax;

/* How to read the reply to one prompt. Zeroed, all of it is content. */
struct reply_form {
    const struct reply_markup *markup;
    enum reply_channel first;
    const struct call_syntax *calls; /* or NULL */
    bool is_continued;               /* the prompt ends with the reply's first words */
};

/* A reply starts in the channel that the end of its prompt opened. */
struct reply_form reply_form_after(const struct reply_markup *markup, const struct prompt *prompt);

/* Gets one character of valid UTF-8. */
typedef void reply_sink(void *context, enum reply_channel channel, const char *text, size_t size);

struct reply_splitter {
    const struct reply_markup *markup;
    enum reply_channel channel;
    bool in_padding;
    bool expects_no_calls; /* so a call's marker does not end the reasoning */
    reply_sink *sink;
    reply_sink *special_sink; /* if set, it gets the special tokens that are part of no marker */
    void *context;
    struct text_stream characters;
    struct buffer held;    /* what may be the start of a marker */
    struct buffer special; /* one byte per byte held: 1 if it is a special token's */
};

struct reply_splitter reply_splitter_start(struct reply_form form, reply_sink *sink, void *context);
/* Takes a token's bytes, or any cut of ordinary text. A special token that is part of no marker
 * and no call is dropped. */
void reply_splitter_push(struct reply_splitter *splitter, const char *bytes, size_t size,
                         bool is_special);
/* Lets out what was held back. All that follows is content, whatever markers it has. */
void reply_splitter_end_markup(struct reply_splitter *splitter);
/* Lets out what was held back, and frees the splitter. Fails if it ever ran out of memory. */
bool reply_splitter_finish(struct reply_splitter *splitter, struct error *err);
