/* The tools that MCP servers lend to a chat, and the user's say over each call of one. */
#pragma once

#include "coordinator/mcp/client.h"
#include "engine/base/options.h"

struct toolbox_options {
    struct text_list commands;
    double timeout_s;
};

extern const struct option_spec toolbox_specs[];
extern const struct toolbox_options toolbox_defaults;

struct toolbox;

enum call_end {
    CALL_ASKED,     /* the user was asked, and it was run or declined */
    CALL_INVALID,   /* there was nothing to ask */
    CALL_ABANDONED, /* by Ctrl-C, or the end of the input */
};

/* A server that fails is reported and left out. Setting `*interrupted` cancels a call. */
struct toolbox *toolbox_open(const struct toolbox_options *options,
                             const volatile sig_atomic_t *interrupted, struct error *err);
void toolbox_close(struct toolbox *toolbox);
/* In the shape of OpenAI's `tools`, or NULL if there are none. */
const struct json *toolbox_tools(const struct toolbox *toolbox);
/* Shows a call on stderr, reads the user's answer from stdin, and runs the call if that is yes.
 * Whatever happens, appends to `result` what the model should be told. */
enum call_end toolbox_call(struct toolbox *toolbox, const char *name,
                           const struct buffer *arguments, struct buffer *result);
