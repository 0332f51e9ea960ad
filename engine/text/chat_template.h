/* A chat format that is a Jinja template. Templates differ in the shapes of message that they
 * understand, so each is tried out once, and conversations are then put in the shapes that it
 * takes. Any threads may render at once. */
#pragma once

#include "engine/text/conversation.h"
#include "engine/text/prompt.h"

/* The text of a token that templates know by a name, such as bos_token. */
struct named_token {
    const char *name, *text;
};

struct call_syntax;
struct chat_template;

/* Copies the source. Borrows `tokens`, a list that ends with a NULL name. */
struct chat_template *chat_template_new(const char *source, size_t size,
                                        const struct named_token *tokens, struct error *err);
void chat_template_free(struct chat_template *template);
/* How the template writes tool calls or asks for them; NULL if in no known way. */
const struct call_syntax *chat_template_calls(const struct chat_template *template);
bool chat_template_render(const struct chat_template *template,
                          const struct conversation *conversation, struct prompt *out,
                          struct error *err);
