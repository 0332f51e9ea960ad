/* What a request asks for: its fields, checked, and with the model's defaults filled in. Reading
 * one is quick enough for the event loop. It borrows from the request, and is then constant,
 * apart from what its images point to. */
#pragma once

#include "coordinator/api/completion.h"
#include "coordinator/api/image_parts.h"
#include "coordinator/api/served_model.h"
#include "engine/text/stop_filter.h"

#define MAX_TOOLS 1024
#define MAX_TOP_LOGPROBS 20

enum tool_choice {
    TOOLS_NONE, /* also where there are no tools */
    TOOLS_AUTO,
    TOOLS_REQUIRED,
    TOOLS_NAMED,
};

struct token_bias {
    int32_t id;
    float bias;
};

struct order {
    enum completion_kind kind;
    const struct json *request;
    const struct json *continued; /* the message to go on from, or NULL */
    struct image_parts images;    /* which the preparer decodes, once for all the choices */
    struct sampling sampling;
    struct buffer biases; /* of struct token_bias */
    int64_t max_tokens;
    int64_t top_logprobs; /* -1 for no logprobs at all */
    bool ignore_eos;
    struct stop_text stops[MAX_STOP_TEXTS];
    size_t n_stops;

    const struct json *tools; /* NULL if there are none */
    enum tool_choice tool_choice;
    size_t named_tool;
    bool one_call;
    bool wants_json;
    const struct json *schema; /* NULL for any object */
};

/* Call order_free whether or not this fails. */
bool order_read(struct order *order, enum completion_kind kind, const struct json *request,
                const struct served_model *model, struct api_error *error);
void order_free(struct order *order);

/* The object that has a tool's name and parameters. */
const struct json *order_function(const struct order *order, size_t tool);
