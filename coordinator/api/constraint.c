#include "coordinator/api/constraint.h"

#include "coordinator/api/fields.h"
#include "engine/text/reader.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Line ends that a model may put between its reasoning and its answer. */
#define MAX_PADDING_TOKENS 2
/* In every other markup, the end of the reasoning is the start of the answer. */
#define XTML_PREAMBLE "<|open|>response<|sep|>"

/* A call goes through these in order. */
enum stage {
    STAGE_WAITING, /* for the reasoning to end */
    STAGE_BEFORE_NAME,
    STAGE_NAME,
    STAGE_AFTER_NAME,
    STAGE_ARGUMENTS,
    STAGE_AFTER_ARGUMENTS,
    STAGE_OVER,
    STAGE_JSON,
    STAGE_FREE,
};

struct constraint {
    const struct served_model *model;
    const struct order *order;
    enum stage stage;
    size_t n_taken;       /* tokens in this stage */
    struct grammar *json; /* for response_format, or NULL */
    int32_t think_id;     /* with which the model may open reasoning itself, or -1 */
    int32_t banned_id;    /* which would open a call where none may be made, or -1 */
    size_t padding_left;
    struct tokens closer;        /* markup that ends the reasoning */
    struct tokens preamble;      /* markup that opens the answer after it */
    size_t n_closer, n_preamble; /* written so far */

    const struct call_spelling *spelling; /* NULL unless a call may have to be spelled out */
    struct tokens before_name, after_name, after_arguments;
    struct tokens other_after_name; /* which the model may prefer; mostly there is none */
    size_t n_marker; /* tokens of `before_name` with which a model may leave its reasoning, or 0 */
    const char *opening; /* of the first token of the arguments */
    size_t first_tool, n_tools;
    struct grammar *names;      /* NULL if there is one tool, whose name is in `before_name` */
    struct grammar **arguments; /* [n_tools]; NULL if they are not JSON */
    size_t tool;                /* the one being called, from first_tool */
    struct buffer name;
    int32_t name_end_id; /* would end the name here, or -1 */
};

static const char *tool_name(const struct constraint *constraint, size_t tool)
{
    const struct json *function = order_function(constraint->order, constraint->first_tool + tool);
    return json_string(json_get(function, "name"), "");
}

static bool blame_schema(struct api_error *error, const char *param)
{
    error->status = 400;
    error->code = "invalid_json_schema";
    error->param = param;
    return false;
}

static bool compile_arguments(struct constraint *constraint, size_t tool, struct api_error *error)
{
    const struct lexicon *lexicon = constraint->model->lexicon;
    const struct json *function = order_function(constraint->order, constraint->first_tool + tool);
    const struct json *schema = json_get(function, "parameters");
    struct grammar **grammar = &constraint->arguments[tool];
    if (strcmp(json_string(json_get(schema, "type"), "object"), "object") == 0)
        *grammar = grammar_of_schema(lexicon, json_count(schema) ? schema : NULL, &error->err);
    else
        error_set(&error->err, ERROR_INVALID, "'type' must be \"object\"");
    if (!*grammar && json_flag(json_get(function, "strict"), false)) {
        error_context(&error->err, "the parameters of the strict tool '%.64s'",
                      tool_name(constraint, tool));
        return blame_schema(error, "tools");
    }
    if (!*grammar)
        *grammar = grammar_of_schema(lexicon, NULL, &error->err);
    return *grammar != NULL;
}

/* A name that is known is tokenized with what surrounds it, as the model would write it. */
static bool spell_name(struct constraint *constraint, struct error *err)
{
    struct tokenizer *tokenizer = constraint->model->tokenizer;
    const char *before = constraint->spelling->before_name;
    const char *after = constraint->spelling->after_name;
    /* A model writes the space before a brace in one token with it, so that is not forced apart. */
    size_t after_size = strlen(after);
    bool keeps_space = constraint->spelling->after_json && after_size > 0 &&
                       after[after_size - 1] == ' ' && tokenizer_find(tokenizer, " {") >= 0;
    after_size -= keeps_space;
    constraint->opening = keeps_space ? " {" : "{";
    const char *other = constraint->spelling->after_lone_name;
    if (other &&
        !tokenizer_encode(tokenizer, other, strlen(other), &constraint->other_after_name, err))
        return false;
    if (constraint->n_tools == 1) {
        struct prompt text = {0};
        prompt_append(&text, before, strlen(before), false);
        prompt_append(&text, tool_name(constraint, 0), strlen(tool_name(constraint, 0)), true);
        prompt_append(&text, after, other ? 0 : after_size, false);
        bool spelled = tokenizer_encode_prompt(tokenizer, &text, &constraint->before_name, err) &&
                       (!other || tokenizer_encode(tokenizer, after, after_size,
                                                   &constraint->after_name, err));
        prompt_free(&text);
        return spelled;
    }
    const char *names[MAX_TOOLS];
    for (size_t tool = 0; tool < constraint->n_tools; tool++)
        names[tool] = tool_name(constraint, tool);
    constraint->names =
        grammar_of_choices(constraint->model->lexicon, names, constraint->n_tools, err);
    return constraint->names &&
           tokenizer_encode(tokenizer, before, strlen(before), &constraint->before_name, err) &&
           tokenizer_encode(tokenizer, after, after_size, &constraint->after_name, err);
}

/* The tokens of `before_name` up to the end of a marker that begins calls, or 0. */
static size_t count_marker_tokens(const struct constraint *constraint,
                                  const struct reply_markup *markup)
{
    const char *before = constraint->spelling->before_name;
    size_t end = 0;
    for (size_t i = 0; i < constraint->before_name.count; i++) {
        size_t size;
        tokenizer_piece(constraint->model->tokenizer, constraint->before_name.ids[i], &size);
        end += size;
        for (const struct reply_rule *rule = markup->rules; rule->marker; rule++) {
            const char *at = rule->to == REPLY_CALLS ? strstr(before, rule->marker) : NULL;
            if (at && (size_t)(at - before) + strlen(rule->marker) == end)
                return i + 1;
        }
    }
    return 0;
}

static bool plan_call(struct constraint *constraint, struct reply_form form,
                      struct api_error *error)
{
    const struct order *order = constraint->order;
    bool is_named = order->tool_choice == TOOLS_NAMED;
    constraint->first_tool = is_named ? order->named_tool : 0;
    constraint->n_tools = is_named ? 1 : json_count(order->tools);
    if (!spell_name(constraint, &error->err))
        return false;
    constraint->n_marker = form.markup ? count_marker_tokens(constraint, form.markup) : 0;
    const char *ending = constraint->spelling->after_json;
    if (!ending)
        return true;
    constraint->arguments = calloc(constraint->n_tools, sizeof(struct grammar *));
    if (!constraint->arguments)
        return error_no_memory(&error->err, "the tools");
    for (size_t tool = 0; tool < constraint->n_tools; tool++)
        if (!compile_arguments(constraint, tool, error))
            return false;
    return tokenizer_encode(constraint->model->tokenizer, ending, strlen(ending),
                            &constraint->after_arguments, &error->err);
}

static int32_t find_think_tag(const struct tokenizer *tokenizer, struct reply_form form)
{
    int32_t id = -1;
    for (const struct reply_rule *rule = form.markup->rules; rule->marker && id < 0; rule++)
        if (rule->to == REPLY_REASONING)
            id = tokenizer_find(tokenizer, rule->marker);
    return id;
}

/* Of the markers that do nothing but end reasoning, the model's own is the one that is a token. */
static const char *find_closer(const struct tokenizer *tokenizer, const struct reply_markup *markup)
{
    const char *closer = NULL;
    for (const struct reply_rule *rule = markup->rules; rule->marker; rule++)
        if ((rule->from == 1u << REPLY_REASONING || rule->to == REPLY_OPENING) &&
            (!closer || (*rule->marker != '\n' && tokenizer_find(tokenizer, rule->marker) >= 0)))
            closer = rule->marker;
    return closer ? closer : "";
}

static bool plan(struct constraint *constraint, struct served_model *model, struct reply_form form,
                 struct api_error *error)
{
    const struct order *order = constraint->order;
    bool must_call = order->tool_choice >= TOOLS_REQUIRED;
    if (order->tools && order->tool_choice == TOOLS_NONE)
        constraint->banned_id = model->call_tag_id;
    if (!must_call && !order->wants_json)
        return true;

    constraint->stage = STAGE_WAITING;
    if (form.markup && form.first == REPLY_OPENING)
        constraint->think_id = find_think_tag(model->tokenizer, form);
    const char *preamble = form.markup == &reply_xtml ? XTML_PREAMBLE : "";
    const char *closer = form.markup ? find_closer(model->tokenizer, form.markup) : "";
    if (!tokenizer_encode(model->tokenizer, closer, strlen(closer), &constraint->closer,
                          &error->err) ||
        !tokenizer_encode(model->tokenizer, preamble, strlen(preamble), &constraint->preamble,
                          &error->err))
        return false;
    if (order->tool_choice != TOOLS_NONE)
        constraint->spelling = reply_call_spelling(form);
    if (must_call && !constraint->spelling)
        return field_unsupported(error, "tool_choice",
                                 "this model's chat template shows no known way to call a tool, so "
                                 "a call cannot be forced; use \"auto\"");
    if (!model->lexicon)
        model->lexicon = lexicon_new(model->tokenizer, model->vocab, &error->err);
    if (model->lexicon && !model->overruns)
        model->overruns = overruns_new(model->tokenizer, model->vocab, &error->err);
    if (!model->overruns || (constraint->spelling && !plan_call(constraint, form, error)))
        return false;
    if (must_call)
        return true;
    constraint->json = grammar_of_schema(model->lexicon, order->schema, &error->err);
    return constraint->json || blame_schema(error, "response_format");
}

struct constraint *constraint_new(struct served_model *model, const struct order *order,
                                  struct reply_form form, struct api_error *error)
{
    struct constraint *constraint = malloc(sizeof *constraint);
    if (!constraint) {
        error_no_memory(&error->err, "the request");
        return NULL;
    }
    *constraint = (struct constraint){
        .model = model,
        .order = order,
        .stage = STAGE_FREE,
        .think_id = -1,
        .banned_id = -1,
        .padding_left = form.markup && form.markup->pads_markers ? MAX_PADDING_TOKENS : 0,
    };
    if (!plan(constraint, model, form, error)) {
        constraint_free(constraint);
        return NULL;
    }
    return constraint;
}

void constraint_free(struct constraint *constraint)
{
    if (!constraint)
        return;
    for (size_t tool = 0; constraint->arguments && tool < constraint->n_tools; tool++)
        grammar_free(constraint->arguments[tool]);
    free(constraint->arguments);
    grammar_free(constraint->names);
    grammar_free(constraint->json);
    tokens_free(&constraint->closer);
    tokens_free(&constraint->preamble);
    tokens_free(&constraint->other_after_name);
    tokens_free(&constraint->before_name);
    tokens_free(&constraint->after_name);
    tokens_free(&constraint->after_arguments);
    buffer_free(&constraint->name);
    free(constraint);
}

/* What the present stage must write, or NULL if it is not a fixed text. */
static const struct tokens *fixed_tokens(const struct constraint *constraint)
{
    return constraint->stage == STAGE_BEFORE_NAME       ? &constraint->before_name
           : constraint->stage == STAGE_AFTER_NAME      ? &constraint->after_name
           : constraint->stage == STAGE_AFTER_ARGUMENTS ? &constraint->after_arguments
                                                        : NULL;
}

static void enter(struct constraint *constraint, enum stage stage)
{
    if (constraint->stage == STAGE_NAME)
        while (constraint->tool + 1 < constraint->n_tools &&
               strcmp(tool_name(constraint, constraint->tool), buffer_text(&constraint->name)) != 0)
            constraint->tool++;
    constraint->stage = stage == STAGE_ARGUMENTS && !constraint->arguments ? STAGE_FREE : stage;
    constraint->n_taken = 0;
}

/* Moves on past the stages that have nothing more to write. */
static void settle(struct constraint *constraint)
{
    for (;;) {
        enum stage stage = constraint->stage;
        const struct tokens *fixed = fixed_tokens(constraint);
        if ((fixed && constraint->n_taken == fixed->count) ||
            (stage == STAGE_NAME && (!constraint->names || grammar_is_over(constraint->names))) ||
            (stage == STAGE_ARGUMENTS && grammar_is_over(constraint->arguments[constraint->tool])))
            enter(constraint, stage + 1);
        else if (stage == STAGE_JSON && grammar_is_over(constraint->json))
            enter(constraint, STAGE_OVER);
        else
            return;
    }
}

static void ban(const struct constraint *constraint, float *scores, int32_t id)
{
    if ((size_t)id < constraint->model->vocab)
        scores[id] = -INFINITY;
}

static bool force(const struct constraint *constraint, float *scores, int32_t id)
{
    for (size_t other = 0; other < constraint->model->vocab; other++)
        scores[other] = other == (size_t)id ? 0 : -INFINITY;
    return (size_t)id < constraint->model->vocab;
}

static int32_t likeliest(const float *scores, size_t vocab)
{
    size_t best = 0;
    for (size_t id = 1; id < vocab; id++)
        best = scores[id] > scores[best] ? id : best;
    return (int32_t)best;
}

/* Whether the token is layout that the model would write first, and that the reader drops. */
static bool is_layout(struct constraint *constraint, enum reply_channel channel, int32_t id)
{
    if (channel == REPLY_OPENING)
        return id == constraint->think_id;
    size_t size, n_line_ends = 0;
    const char *piece = tokenizer_piece(constraint->model->tokenizer, id, &size);
    while (n_line_ends < size && piece[n_line_ends] == '\n')
        n_line_ends++;
    if (size == 0 || n_line_ends < size || constraint->n_taken == 0 || !constraint->padding_left)
        return false;
    constraint->padding_left--;
    return true;
}

/* A model that would end its turn, or open a call, in its reasoning is made to close that first. */
static void mask_reasoning(struct constraint *constraint, float *scores)
{
    const struct served_model *model = constraint->model;
    const struct tokens *stop_ids = &model->defaults.stop_ids;
    int32_t best = likeliest(scores, model->vocab);
    bool leaves = constraint->n_closer > 0 || tokens_contain(stop_ids, best) ||
                  (constraint->spelling && best == model->call_tag_id);
    if (leaves && constraint->n_closer < constraint->closer.count)
        force(constraint, scores, constraint->closer.ids[constraint->n_closer++]);
    for (size_t i = 0; i < stop_ids->count; i++)
        ban(constraint, scores, stop_ids->ids[i]);
}

/* Masks the scores if the answer proper is yet to begin, and else enters its first stage. */
static void await_answer(struct constraint *constraint, enum reply_channel channel, float *scores)
{
    if (channel == REPLY_REASONING) {
        mask_reasoning(constraint, scores);
        return;
    }
    if (channel == REPLY_CALLS) { /* It went from its reasoning straight into a call. */
        enter(constraint, constraint->n_marker ? STAGE_BEFORE_NAME : STAGE_FREE);
        constraint->n_taken = constraint->n_marker;
        return;
    }
    int32_t best = likeliest(scores, constraint->model->vocab);
    const struct tokens *call = &constraint->before_name;
    if (channel == REPLY_OPENING && constraint->n_preamble < constraint->preamble.count)
        force(constraint, scores, constraint->preamble.ids[constraint->n_preamble++]);
    else if (is_layout(constraint, channel, best))
        force(constraint, scores, best);
    else if (!constraint->json || (call->count > 0 && best == call->ids[0]))
        enter(constraint, STAGE_BEFORE_NAME);
    else
        enter(constraint, STAGE_JSON);
    settle(constraint);
}

static float first_score(const struct constraint *constraint, const struct tokens *tokens,
                         const float *scores)
{
    bool has_one = tokens->count > 0 && (size_t)tokens->ids[0] < constraint->model->vocab;
    return has_one ? scores[tokens->ids[0]] : -INFINITY;
}

static void choose_after_name(struct constraint *constraint, const float *scores)
{
    struct tokens usual = constraint->after_name, other = constraint->other_after_name;
    if (first_score(constraint, &other, scores) > first_score(constraint, &usual, scores)) {
        constraint->after_name = other;
        constraint->other_after_name = usual;
    }
}

/* One name may be the start of another. What follows a name then ends the shorter one. */
static bool mask_name(struct constraint *constraint, float *scores)
{
    bool may_end = grammar_is_complete(constraint->names) && constraint->after_name.count > 0;
    constraint->name_end_id = may_end ? constraint->after_name.ids[0] : -1;
    struct tokens ending = {.ids = &constraint->name_end_id, .count = constraint->name_end_id >= 0};
    return grammar_mask(constraint->names, &ending, scores) > 0;
}

static bool mask_arguments(struct constraint *constraint, float *scores)
{
    size_t n_left = overruns_mask(constraint->model->overruns,
                                  constraint->arguments[constraint->tool], NULL, scores);
    /* A schema without a type allows more than objects. */
    size_t n_opening = strlen(constraint->opening);
    for (size_t id = 0; constraint->n_taken == 0 && id < constraint->model->vocab; id++) {
        size_t size;
        const char *piece = tokenizer_piece(constraint->model->tokenizer, (int32_t)id, &size);
        if (scores[id] > -INFINITY &&
            (size < n_opening || memcmp(piece, constraint->opening, n_opening) != 0)) {
            scores[id] = -INFINITY;
            n_left--;
        }
    }
    return n_left > 0;
}

bool constraint_mask(struct constraint *constraint, enum reply_channel channel, float *scores)
{
    if (constraint->stage == STAGE_WAITING)
        await_answer(constraint, channel, scores);
    if (constraint->stage == STAGE_NAME ||
        (constraint->stage == STAGE_AFTER_NAME && constraint->n_taken == 0))
        choose_after_name(constraint, scores);
    const struct tokens *fixed = fixed_tokens(constraint);
    if (fixed)
        return force(constraint, scores, fixed->ids[constraint->n_taken]);
    switch (constraint->stage) {
    case STAGE_NAME:
        return mask_name(constraint, scores);
    case STAGE_ARGUMENTS:
        return mask_arguments(constraint, scores);
    case STAGE_JSON:
        return overruns_mask(constraint->model->overruns, constraint->json,
                             &constraint->model->defaults.stop_ids, scores) > 0;
    default:
        ban(constraint, scores, constraint->banned_id);
        return true;
    }
}

bool constraint_is_in_json(const struct constraint *constraint)
{
    return constraint->stage == STAGE_JSON;
}

bool constraint_accept(struct constraint *constraint, int32_t id)
{
    bool followed = true;
    constraint->n_taken++;
    if (constraint->stage == STAGE_NAME && id != constraint->name_end_id) {
        followed = grammar_accept(constraint->names, id);
        size_t size;
        const char *piece = tokenizer_piece(constraint->model->tokenizer, id, &size);
        buffer_append(&constraint->name, piece, size);
    } else if (constraint->stage == STAGE_NAME) {
        enter(constraint, STAGE_AFTER_NAME);
        constraint->n_taken = 1;
    } else if (constraint->stage == STAGE_ARGUMENTS) {
        followed = grammar_accept(constraint->arguments[constraint->tool], id);
    } else if (constraint->stage == STAGE_JSON) {
        if (tokens_contain(&constraint->model->defaults.stop_ids, id))
            enter(constraint, STAGE_OVER);
        else
            followed = grammar_accept(constraint->json, id);
    }
    settle(constraint);
    return followed;
}

bool constraint_is_over(const struct constraint *constraint)
{
    return constraint->stage == STAGE_OVER;
}
