#include "engine/text/calls/syntax.h"

#include "engine/base/common.h"

#define BETWEEN (1u << CALL_BETWEEN)
#define NAME (1u << CALL_NAME)
#define INDEX (1u << CALL_INDEX)
#define BODY (1u << CALL_BODY)
#define KEY (1u << CALL_KEY)
#define KEYED (1u << CALL_KEYED)
#define VALUE (1u << CALL_VALUE)
#define OBJECT (1u << CALL_OBJECT)
#define JSON (1u << CALL_JSON)
#define PROSE (1u << CALL_START | 1u << CALL_OUTSIDE)
/* A model may leave out closing tags, so a call can begin, and calls can end, in any of these. */
#define LOOSE (PROSE | BETWEEN | BODY)

/* The line ends that a template puts between content and calls belong to the marker, so that a
 * reply that is sent back renders as it was written. */

static const struct call_rule json_object_rules[] = {
    {"<tool_call>", PROSE | BETWEEN | JSON, CALL_JSON},
    {"\n<tool_call>", PROSE, CALL_JSON},
    {"</tool_call>", BETWEEN | JSON, CALL_BETWEEN},
    {0},
};

/* Granite's template asks for the special token, and the model writes the plain tag. */
static const struct call_rule json_list_rules[] = {
    {"<tool_call>", PROSE | BETWEEN | JSON, CALL_JSON},
    {"<|tool_call|>", PROSE | BETWEEN | JSON, CALL_JSON},
    {"</tool_call>", BETWEEN | JSON, CALL_BETWEEN},
    {0},
};

/* XML in a value may have a </parameter> of its own, so the tag counts only at the start of a line
 * or before another tag. */
static const struct call_rule function_rules[] = {
    {"<tool_call>", LOOSE, CALL_BETWEEN},
    {"\n\n<tool_call>", PROSE, CALL_BETWEEN},
    {"<function=", LOOSE, CALL_NAME},
    {">", NAME, CALL_BODY},
    {"<parameter=", BODY, CALL_KEY},
    {">", KEY, CALL_VALUE},
    {">\n", KEY, CALL_VALUE},
    {"\n</parameter>", VALUE, CALL_BODY},
    {"</parameter>\n<parameter=", VALUE, CALL_KEY},
    {"</parameter><parameter=", VALUE, CALL_KEY},
    {"</parameter>\n</function>", VALUE, CALL_BETWEEN},
    {"</parameter></function>", VALUE, CALL_BETWEEN},
    {"\n</function>\n</tool_call>", VALUE, CALL_BETWEEN},
    {"</function>", BODY, CALL_BETWEEN},
    {"</tool_call>", BETWEEN | BODY, CALL_BETWEEN},
    {0},
};

/* clang-format off */
#define KEY_VALUE_RULES(suffix)                                         \
    {"<tool_calls" suffix ">", PROSE | BETWEEN, CALL_BETWEEN},          \
    {"<tool_call" suffix ">", LOOSE, CALL_NAME},                        \
    {"<tool_sep" suffix ">", NAME, CALL_BODY},                          \
    {"<arg_key" suffix ">", NAME | BODY, CALL_KEY},                     \
    {"</arg_key" suffix ">", KEY, CALL_KEYED},                          \
    {"<arg_value" suffix ">", KEY | KEYED, CALL_VALUE},                 \
    {"</arg_value" suffix ">", VALUE, CALL_BODY},                       \
    {"</tool_call" suffix ">", NAME | BODY, CALL_BETWEEN},              \
    {"</tool_calls" suffix ">", BETWEEN | BODY, CALL_BETWEEN}

#define DSML_RULES(calls, invoke, parameter)                            \
    {"<｜DSML｜" calls ">", PROSE | BETWEEN, CALL_BETWEEN},             \
    {"\n\n<｜DSML｜" calls ">", PROSE, CALL_BETWEEN},                   \
    {"<｜DSML｜" invoke " name=\"", LOOSE, CALL_NAME},                  \
    {"<｜DSML｜" parameter " name=\"", BODY, CALL_KEY},                 \
    {"</｜DSML｜" parameter ">", VALUE, CALL_BODY},                     \
    {"</｜DSML｜" invoke ">", BODY | VALUE, CALL_BETWEEN},              \
    {"</｜DSML｜" calls ">", BETWEEN | BODY | VALUE, CALL_BETWEEN}
/* clang-format on */

static const struct call_rule key_value_rules[] = {KEY_VALUE_RULES(""), {0}};
static const struct call_rule hy3_rules[] = {KEY_VALUE_RULES(":opensource"), {0}};

static const struct call_rule dsml_rules[] = {
    DSML_RULES(" calls", " invoke", " parameter"),
    DSML_RULES("tool_calls", "invoke", "parameter"),
    {"\">", NAME, CALL_BODY},
    {"\"/>", NAME, CALL_BETWEEN},
    {"\" string=\"true\">", KEY, CALL_VALUE, CLAIM_STRING},
    {"\" string=\"false\">", KEY, CALL_VALUE, CLAIM_JSON},
    {"\">", KEY, CALL_VALUE},
    {0},
};

static const struct call_rule xtml_rules[] = {
    {"<|open|>tools<|sep|>", PROSE | BETWEEN, CALL_BETWEEN},
    {"<|open|>call tool=\"", LOOSE, CALL_NAME},
    {"\" index=\"", NAME, CALL_INDEX},
    {"\"<|sep|>", NAME | INDEX, CALL_BODY},
    {"<|open|>argument key=\"", BODY | VALUE, CALL_KEY},
    {"\" type=\"string\"<|sep|>", KEY, CALL_VALUE, CLAIM_STRING},
    {"\" type=\"number\"<|sep|>", KEY, CALL_VALUE, CLAIM_JSON},
    {"\" type=\"integer\"<|sep|>", KEY, CALL_VALUE, CLAIM_JSON},
    {"\" type=\"boolean\"<|sep|>", KEY, CALL_VALUE, CLAIM_JSON},
    {"\" type=\"null\"<|sep|>", KEY, CALL_VALUE, CLAIM_JSON},
    {"\" type=\"object\"<|sep|>", KEY, CALL_VALUE, CLAIM_JSON},
    {"\" type=\"array\"<|sep|>", KEY, CALL_VALUE, CLAIM_JSON},
    {"\"<|sep|>", KEY, CALL_VALUE},
    {"<|close|>argument<|sep|>", VALUE, CALL_BODY},
    {"<|open|>json type=\"object\"<|sep|>", BODY, CALL_OBJECT},
    {"<|close|>json<|sep|>", OBJECT, CALL_BODY},
    {"<|close|>call<|sep|>", BODY | VALUE | OBJECT, CALL_BETWEEN},
    {"<|close|>tools<|sep|>", BETWEEN | BODY | VALUE | OBJECT, CALL_BETWEEN},
    {0},
};

const struct call_syntax call_syntax_deepseek_v41 = {
    dsml_rules, {"\n\n<｜DSML｜ calls>\n<｜DSML｜ invoke name=\"", "\">\n"}, &reply_dsml};
const struct call_syntax call_syntax_deepseek_v4 = {
    dsml_rules, {"\n\n<｜DSML｜tool_calls>\n<｜DSML｜invoke name=\"", "\">\n"}, &reply_dsml};
const struct call_syntax call_syntax_xtml = {
    xtml_rules,
    {"<|close|>response<|sep|><|open|>tools<|sep|><|open|>call tool=\"", "\" index=\"1\"<|sep|>"},
    &reply_xtml,
    .is_xtml = true};
const struct call_syntax call_syntax_json_list = {
    json_list_rules,
    {"<tool_call>[{\"name\": \"", "\", \"arguments\": ", "}]"},
    .takes_bare = true};

static const struct call_syntax json_object = {
    json_object_rules, {"<tool_call>\n{\"name\": \"", "\", \"arguments\": ", "}\n</tool_call>"}};
static const struct call_syntax function = {function_rules, {"<tool_call>\n<function=", ">\n"}};
static const struct call_syntax glm = {
    key_value_rules, {"<tool_call>", "<arg_key>", .after_lone_name = "</tool_call>"}};
static const struct call_syntax hy3_plain = {key_value_rules,
                                             {"<tool_calls>\n<tool_call>", "<tool_sep>\n"}};
static const struct call_syntax hy3 = {
    hy3_rules, {"<tool_calls:opensource>\n<tool_call:opensource>", "<tool_sep:opensource>\n"}};

const struct call_syntax *call_syntax_in(const char *text)
{
    /* The first sign that is there decides. */
    static const struct {
        const char *sign;
        const struct call_syntax *syntax;
    } signs[] = {
        {"｜DSML｜ invoke", &call_syntax_deepseek_v41},
        {"｜DSML｜", &call_syntax_deepseek_v4},
        {"<|open|>", &call_syntax_xtml},
        {"<tool_sep:opensource>", &hy3},
        {"<tool_sep>", &hy3_plain},
        {"<arg_key>", &glm},
        {"<function=", &function},
        {"</tool_call>", &json_object},
    };
    for (size_t i = 0; i < COUNT_OF(signs); i++)
        if (strstr(text, signs[i].sign))
            return signs[i].syntax;
    return NULL;
}
