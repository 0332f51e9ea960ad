/* Chat formats that their vendors define in code rather than in a template, and what else those
 * vendors leave out of a model's files. An encoding is constant, so any threads may use it. */
#pragma once

#include "engine/text/conversation.h"
#include "engine/text/reply.h"

struct writer;

struct chat_encoding {
    const char *name;
    const char *model_type; /* in config.json */
    const char *config_key; /* or NULL: one that config.json must also have */
    const char *marker;     /* or NULL: a token that tells it from the later rows */
    void (*write)(struct writer *writer);
    const struct reply_markup *markup;
    const struct call_syntax *calls;
    const char *stop_tokens[2]; /* besides those that the model's files name; may be NULL */
};

/* The encoding that a config.json asks for, or NULL. */
const struct chat_encoding *chat_encoding_of_config(const struct json *config);
/* The encoding of the model in a folder: by its config, or by its tokens if it has no config.
 * Sets *encoding to NULL if it has none. */
bool chat_encoding_find(const char *folder, const struct chat_encoding **encoding,
                        struct error *err);

/* Appends the prompt. After a failure `out` may have a part of it. */
bool chat_encoding_render(const struct chat_encoding *encoding,
                          const struct conversation *conversation, struct prompt *out,
                          struct error *err);
