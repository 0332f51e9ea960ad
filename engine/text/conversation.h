/* An OpenAI chat request, checked and put in one shape for whichever chat format encodes it. A
 * conversation borrows from the request's document, which must outlive it. */
#pragma once

#include "engine/base/json.h"

enum chat_role {
    ROLE_SYSTEM,
    ROLE_DEVELOPER,
    ROLE_USER,
    ROLE_ASSISTANT,
    ROLE_TOOL,
    ROLE_OTHER, /* its name is the client's text, and must be treated as such */
};

struct chat_call {
    const struct json *source;    /* the call as it was sent */
    const struct json *function;  /* the object that has its name and arguments */
    const struct json *arguments; /* an object, or the string if it does not hold one */
    struct json *parsed;          /* owned; `arguments`, if they were sent as a string */
};

struct chat_message {
    const struct json *source; /* the message as it was sent */
    enum chat_role role;
    const struct json *content;   /* a string, a list of parts, or NULL */
    const struct json *reasoning; /* a string, or NULL */
    struct chat_call *calls;
    size_t n_calls;
};

struct conversation {
    const struct json *request;
    struct chat_message *messages;
    size_t n_messages;
    /* Each of these is NULL if it was not sent. */
    const struct json *tools, *documents; /* lists of objects */
    const struct json *reasoning_effort;  /* a string or an integer */
    const struct json *options;           /* chat_template_kwargs: an object */
    bool add_generation_prompt;
};

/* Call conversation_free whether or not this fails. */
bool conversation_read(struct conversation *conversation, const struct json *request,
                       struct error *err);
void conversation_free(struct conversation *conversation);

/* NULL for ROLE_OTHER. */
const char *chat_role_name(enum chat_role role);
/* The `namespace` of a tool or a call, which may also be in its function: a name, an object that
 * has a `name`, or NULL. */
const struct json *chat_namespace(const struct json *source);
/* The name in a namespace; "" if there is none. */
const char *chat_namespace_name(const struct json *space);
/* The string in a text part; NULL for a part of another type. */
const struct json *chat_part_text(const struct json *part);
