#include "coordinator/api/order.h"

#include "coordinator/api/fields.h"
#include "engine/base/common.h"
#include "engine/base/hash.h"
#include "engine/base/utf8.h"

#include <stdlib.h>

#define DEFAULT_TEXT_TOKENS 16 /* as OpenAI has it */
#define MAX_BIAS 100

static bool is_text(const struct json *value, const char *text)
{
    return strcmp(json_string(value, ""), text) == 0;
}

static bool read_sampling(struct order *order, struct api_error *error)
{
    static const struct {
        const char *name;
        size_t offset;
        double min, max;
    } numbers[] = {
        {"temperature", offsetof(struct sampling, temperature), 0, 100},
        {"top_p", offsetof(struct sampling, top_p), 0, 1},
        {"min_p", offsetof(struct sampling, min_p), 0, 1},
        {"repetition_penalty", offsetof(struct sampling, repetition_penalty), 0.01, 100},
        {"presence_penalty", offsetof(struct sampling, presence_penalty), -2, 2},
        {"frequency_penalty", offsetof(struct sampling, frequency_penalty), -2, 2},
    };
    struct sampling *sampling = &order->sampling;
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (!field_number(order->request, numbers[i].name, numbers[i].min, numbers[i].max,
                          (double *)((char *)sampling + numbers[i].offset), error))
            return false;
    int64_t seed = (int64_t)random_id();
    if (!field_integer(order->request, "top_k", -1, INT64_MAX, &sampling->top_k, error) ||
        !field_integer(order->request, "seed", INT64_MIN, INT64_MAX, &seed, error))
        return false;
    sampling->top_k = sampling->top_k < 0 ? 0 : sampling->top_k;
    sampling->seed = (uint64_t)seed;
    return true;
}

static bool read_biases(struct order *order, size_t vocab, struct api_error *error)
{
    if (!field_is(order->request, "logit_bias", JSON_OBJECT, error))
        return false;
    const struct json *biases = json_get(order->request, "logit_bias");
    if (json_count(biases) > vocab)
        return field_refuse(error, "logit_bias",
                            "'logit_bias' has more keys than there are tokens");
    for (struct json_member m = {0}; json_next(biases, &m);) {
        unsigned long long id = strtoull(m.key, NULL, 10);
        double bias = json_number(m.value, MAX_BIAS + 1);
        if (!*m.key || m.key[strspn(m.key, "0123456789")] || id >= vocab)
            return field_refuse(error, "logit_bias",
                                "the keys of 'logit_bias' must be token ids from 0 to %zu",
                                vocab - 1);
        if (!(bias >= -MAX_BIAS && bias <= MAX_BIAS))
            return field_refuse(error, "logit_bias",
                                "the values of 'logit_bias' must be numbers from -%d to %d",
                                MAX_BIAS, MAX_BIAS);
        buffer_append(&order->biases, &(struct token_bias){(int32_t)id, (float)bias},
                      sizeof(struct token_bias));
    }
    return buffer_check(&order->biases, "'logit_bias'", &error->err);
}

static bool read_stops(struct order *order, struct api_error *error)
{
    const struct json *stop = json_get(order->request, "stop");
    bool is_list = json_kind(stop) == JSON_ARRAY;
    size_t count = is_list ? json_count(stop) : stop != NULL;
    for (size_t i = 0; i < count; i++) {
        const struct json *item = is_list ? json_at(stop, i) : stop;
        struct stop_text text = {json_string(item, NULL), json_string_size(item)};
        if (!text.text || count > MAX_STOP_TEXTS || text.size > MAX_STOP_TEXT_BYTES ||
            utf8_valid_prefix(text.text, text.size) < text.size)
            return field_refuse(error, "stop",
                                "'stop' must be a string or a list of up to %d, each of at most %d "
                                "bytes of UTF-8",
                                MAX_STOP_TEXTS, MAX_STOP_TEXT_BYTES);
        if (text.size > 0)
            order->stops[order->n_stops++] = text;
    }
    return true;
}

static bool read_length(struct order *order, struct api_error *error)
{
    bool is_chat = order->kind != COMPLETION_TEXT;
    order->max_tokens = is_chat ? INT64_MAX : DEFAULT_TEXT_TOKENS;
    int64_t least = is_chat ? 1 : 0, *limit = &order->max_tokens;
    return field_integer(order->request, "max_tokens", least, INT64_MAX, limit, error) &&
           field_integer(order->request, "max_completion_tokens", least, INT64_MAX, limit, error) &&
           field_flag(order->request, "ignore_eos", &order->ignore_eos, error);
}

static bool read_logprobs(struct order *order, struct api_error *error)
{
    const struct json *request = order->request;
    order->top_logprobs = -1;
    if (order->kind == COMPLETION_TEXT)
        return field_integer(request, "logprobs", 0, MAX_TOP_LOGPROBS, &order->top_logprobs, error);
    bool is_wanted = false;
    int64_t top = 0;
    if (!field_flag(request, "logprobs", &is_wanted, error) ||
        !field_integer(request, "top_logprobs", 0, MAX_TOP_LOGPROBS, &top, error))
        return false;
    if (is_wanted)
        order->top_logprobs = top;
    return is_wanted || top == 0 ||
           field_refuse(error, "top_logprobs", "'top_logprobs' needs 'logprobs' to be true");
}

static bool read_format(struct order *order, struct api_error *error)
{
    const struct json *format = json_get(order->request, "response_format");
    const struct json *type = json_get(format, "type"), *details = json_get(format, "json_schema");
    if (!field_is(order->request, "response_format", JSON_OBJECT, error))
        return false;
    if (!format || is_text(type, "text"))
        return true;
    order->wants_json = true;
    if (is_text(type, "json_object"))
        return true;
    if (!is_text(type, "json_schema"))
        return field_refuse(error, "response_format.type",
                            "'response_format.type' must be text, json_object or json_schema");
    order->schema = json_get(details, "schema");
    if (json_kind(details) != JSON_OBJECT)
        return field_refuse(error, "response_format.json_schema",
                            "'response_format.json_schema' must be an object with a 'schema'");
    return field_is(details, "response_format.json_schema.schema", JSON_OBJECT, error);
}

const struct json *order_function(const struct order *order, size_t tool)
{
    const struct json *item = json_at(order->tools, tool), *function = json_get(item, "function");
    return function ? function : item;
}

static bool read_tools(struct order *order, struct api_error *error)
{
    if (json_count(json_get(order->request, "functions")) > 0)
        return field_unsupported(error, "functions", "'functions' is obsolete; send 'tools'");
    if (!field_is(order->request, "tools", JSON_ARRAY, error))
        return false;
    const struct json *tools = json_get(order->request, "tools");
    if (json_count(tools) > MAX_TOOLS)
        return field_refuse(error, "tools", "there are %zu tools, and the limit is %d",
                            json_count(tools), MAX_TOOLS);
    order->tools = json_count(tools) ? tools : NULL;
    for (size_t i = 0; i < json_count(tools); i++) {
        const struct json *type = json_get(json_at(tools, i), "type");
        const struct json *function = order_function(order, i);
        const struct json *parameters = json_get(function, "parameters");
        if (type && !is_text(type, "function"))
            return field_unsupported(error, "tools", "tools[%zu] must have the type 'function'", i);
        if (!*json_string(json_get(function, "name"), ""))
            return field_refuse(error, "tools", "tools[%zu] needs a 'function' with a 'name'", i);
        if (parameters && json_kind(parameters) != JSON_OBJECT)
            return field_refuse(error, "tools", "the 'parameters' of tools[%zu] must be an object",
                                i);
    }
    return true;
}

static bool find_named_tool(struct order *order, const char *name, struct api_error *error)
{
    order->tool_choice = TOOLS_NAMED;
    order->one_call = true;
    for (; order->named_tool < json_count(order->tools); order->named_tool++)
        if (is_text(json_get(order_function(order, order->named_tool), "name"), name))
            return true;
    return field_refuse(error, "tool_choice",
                        "'tool_choice' names '%.64s', which is not among the 'tools'", name);
}

static bool read_tool_choice(struct order *order, struct api_error *error)
{
    bool is_parallel = true;
    if (!field_flag(order->request, "parallel_tool_calls", &is_parallel, error))
        return false;
    order->one_call = !is_parallel;
    const struct json *choice = json_get(order->request, "tool_choice");
    const char *name = json_string(json_get(json_get(choice, "function"), "name"), NULL);
    if (name)
        return find_named_tool(order, name, error);
    if (is_text(choice, "required")) {
        order->tool_choice = TOOLS_REQUIRED;
        return order->tools ||
               field_refuse(error, "tool_choice", "a call is required, but there are no 'tools'");
    }
    if (!choice || is_text(choice, "auto")) {
        order->tool_choice = order->tools ? TOOLS_AUTO : TOOLS_NONE;
        return true;
    }
    return is_text(choice, "none") ||
           field_refuse(error, "tool_choice",
                        "'tool_choice' must be none, auto, required or {\"type\": \"function\", "
                        "\"function\": {\"name\": ...}}");
}

static bool read_chat(struct order *order, const struct served_model *model,
                      struct api_error *error)
{
    const struct json *request = order->request, *messages = json_get(request, "messages");
    bool continues = false;
    if (!field_is(request, "messages", JSON_ARRAY, error) ||
        !image_parts_find(messages, model->network, &order->images, error) ||
        !field_is(request, "chat_template_kwargs", JSON_OBJECT, error) ||
        !field_is(request, "add_generation_prompt", JSON_BOOL, error) ||
        !field_is(request, "documents", JSON_ARRAY, error) ||
        (json_kind(json_get(request, "reasoning_effort")) != JSON_INT &&
         !field_is(request, "reasoning_effort", JSON_STRING, error)) ||
        !field_flag(request, "continue_final_message", &continues, error))
        return false;
    if (json_get(request, "audio"))
        return field_unsupported(error, "audio", "this model writes only text; leave out 'audio'");
    if (continues) {
        order->continued = json_at(messages, json_count(messages) - 1);
        if (!is_text(json_get(order->continued, "role"), "assistant") ||
            json_count(json_get(order->continued, "tool_calls")) > 0)
            return field_refuse(error, "continue_final_message",
                                "to be continued, the last message must be the assistant's, "
                                "without tool calls");
    }
    return read_tools(order, error) && read_tool_choice(order, error);
}

static bool check_model(const struct order *order, const struct served_model *model,
                        struct api_error *error)
{
    if (order->kind != COMPLETION_TEXT && !model->format)
        return field_unsupported(error, "messages", "this model has no %s; use /v1/completions%s",
                                 model->tokenizer ? "usable chat template" : "tokenizer",
                                 model->tokenizer ? "" : " with a list of token ids");
    return model->tokenizer || !order->wants_json ||
           field_unsupported(error, "response_format",
                             "this model has no tokenizer, so it cannot be held to JSON");
}

bool order_read(struct order *order, enum completion_kind kind, const struct json *request,
                const struct served_model *model, struct api_error *error)
{
    *order = (struct order){.kind = kind, .request = request, .sampling = model->defaults.sampling};
    return field_is(request, "model", JSON_STRING, error) && read_sampling(order, error) &&
           read_biases(order, model->vocab, error) && read_stops(order, error) &&
           read_length(order, error) && read_logprobs(order, error) && read_format(order, error) &&
           (kind == COMPLETION_TEXT || read_chat(order, model, error)) &&
           check_model(order, model, error);
}

void order_free(struct order *order)
{
    buffer_free(&order->biases);
    image_parts_free(&order->images);
}
