/* A byte for the model and one for the API, and then a request's body, or a JSON schema. A body
 * goes through its real route to a prompt, and to an answer drawn from random logits. The linker
 * hands the calls that need a connection or a scheduler to the __wrap_ functions here. */
#include "coordinator/api/mcp_dispatch.h"
#include "coordinator/api/service_parts.h"
#include "coordinator/api/turn.h"
#include "engine/base/hash.h"
#include "engine/base/utf8.h"
#include "tests/fuzz/fuzz.h"

#include <math.h>

#define MAX_VOCAB 1024
#define ANSWER_TOKENS 24

/* The first has a template with tools, and the others a built-in encoding. */
static const char *const fixtures[] = {"qwen3_moe", "deepseek_v4", "deepseek_v41", "kimi-k3"};
static const char template[] =
    "{{ tools | tojson if tools }}{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}"
    "{% for c in m.tool_calls or [] %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}"
    "<|end_of_turn|>{% endfor %}<|turn|>assistant\n{{ '<think>' if enable_thinking }}";

static struct service services[COUNT_OF(fixtures)];
static uint32_t seed;

struct http_exchange {
    const struct http_route *route;
    struct input body;
};

static void open_model(struct served_model *model, const char *folder, const char *format_folder)
{
    struct error err;
    struct source *source = source_open_folder(folder, &err);
    MUST(source && (model->network = model_open(source, &(struct model_request){0}, &err)), &err);
    MUST(model->tokenizer = tokenizer_open(folder, &err), &err);
    MUST(model->format = chat_format_open(format_folder, &err), &err);
    MUST(generation_defaults_load(&model->defaults, folder, model->tokenizer, &err), &err);
    model->vocab = tokenizer_size(model->tokenizer);
    model->context = 64 * KIB;
    model->call_tag_id = -1;
    MUST(model->sampler = sampler_new(model->vocab, &err), &err);
    REQUIRE(model->vocab <= MAX_VOCAB && (model->scores = calloc(model->vocab, sizeof(float))));
}

void fuzz_prepare(void)
{
    scratch_write("chat_template.jinja", (struct input){template, strlen(template)});
    for (size_t i = 0; i < COUNT_OF(fixtures); i++) {
        struct path folder = fixture_path(fixtures[i]), scratch = scratch_path("");
        open_model(&services[i].model, folder.text, i ? folder.text : scratch.text);
    }
}

static void require_json(const char *text, size_t size)
{
    struct error err;
    struct buffer list = {0};
    REQUIRE(utf8_valid_prefix(text, size) == size);
    buffer_append_text(&list, "[");
    buffer_append(&list, text, size);
    buffer_append_text(&list, "]");
    struct json *parsed = json_parse(list.data, list.size, "the output", &err);
    MUST(parsed, &err);
    json_free(parsed);
    buffer_free(&list);
}

static void fill_logits(float *logits, size_t vocab)
{
    for (size_t i = 0; i < vocab; i++)
        logits[i] = (float)(next_random(&seed) % 4096) / 256;
}

static void write_answer(struct turn *turn)
{
    float logits[MAX_VOCAB];
    struct error err;
    struct tokens history = {0};
    const struct tokens *prompt = &turn->input.tokens;
    size_t n_image_positions = 0;
    for (size_t i = 0; i < prompt->count; i++)
        n_image_positions += is_image_position(prompt->ids[i]);
    REQUIRE(n_image_positions == images_positions(&turn->input.images));
    REQUIRE(prompt->count == turn->tally.n_prompt);
    for (size_t i = 0; i < prompt->count; i++)
        MUST(tokens_append(&history, prompt->ids[i], &err), &err);
    for (size_t i = 0; i < ANSWER_TOKENS; i++) {
        int32_t id;
        fill_logits(logits, turn->model->vocab);
        if (!turn_choose(turn, logits, &history, &id))
            break;
        REQUIRE(id >= 0 && (size_t)id < turn->model->vocab);
        MUST(tokens_append(&history, id, &err), &err);
    }
    tokens_free(&history);
}

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
__typeof__(completion_start) __wrap_completion_start;
__typeof__(scheduler_read_status) __wrap_scheduler_read_status;
__typeof__(http_body) __wrap_http_body;
__typeof__(http_fail) __wrap_http_fail;

/* Does at once what the server's threads would, and then refuses, so that no listener waits. */
struct completion *__wrap_completion_start(struct service *service, enum completion_kind kind,
                                           struct json *request, completion_listener *listener,
                                           void *context, struct api_error *error)
{
    (void)listener;
    (void)context;
    struct order order = {0};
    *error = (struct api_error){0};
    if (order_read(&order, kind, request, &service->model, error)) {
        struct turn turn = {&service->model, &order, order.sampling};
        turn.sampling.seed = seed;
        size_t last = kind == COMPLETION_TEXT ? completion_count_prompts(request) - 1 : 0;
        bool ok = turn_prepare(&turn, last, error);
        while (ok && turn_lacks_images(&turn))
            ok = turn_add_image(&turn, error);
        if (ok) {
            if (kind != COMPLETION_COUNT)
                write_answer(&turn);
            api_refuse(error, 429, NULL, NULL, "the queue is full");
        }
        turn_free(&turn);
    }
    order_free(&order);
    json_free(request);
    return NULL;
}

void __wrap_scheduler_read_status(struct scheduler *scheduler, struct scheduler_status *status)
{
    (void)scheduler;
    memset(status, 0, sizeof *status);
}

const char *__wrap_http_body(const struct http_exchange *exchange, size_t *size)
{
    *size = exchange->body.size;
    return exchange->body.bytes;
}

/* Whatever a client sends, the fault is the client's. */
void __wrap_http_fail(struct http_exchange *exchange, const struct api_error *error)
{
    MUST(error->status >= 400 && error->status < 500 && error->err.message[0], &error->err);
    struct buffer out = {0};
    const struct http_route *route = exchange->route;
    (route->write_error ? route->write_error : http_write_openai_error)(&out, error);
    require_json(out.data, out.size);
    buffer_free(&out);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static void post(struct service *service, const struct http_route *route, const char *path,
                 struct input body)
{
    while (strcmp(route->path, path) != 0)
        route++;
    route->handle(&(struct http_exchange){route, body}, service);
}

static void mcp_send(void *context, const struct buffer *message)
{
    (void)context;
    REQUIRE(utf8_valid_prefix(buffer_text(message), message->size) == message->size);
}

static void mcp_reply(void *context, int status, const struct buffer *message)
{
    REQUIRE(status < 500);
    mcp_send(context, message);
    ++*(int *)context;
}

static void mcp_begin(void *context)
{
    (void)context;
}

static void mcp_end(void *context)
{
    ++*(int *)context;
}

static void try_mcp(struct service *service, struct input body)
{
    static const struct mcp_transport transport = {mcp_reply, mcp_begin, mcp_send, mcp_end};
    int n_answers = 0;
    mcp_receive(service, &transport, &n_answers, "", body.bytes, body.size);
    REQUIRE(n_answers == 1);
}

/* The mask and the matcher must agree, and a text that is complete must be JSON. */
static void walk(struct grammar *grammar, const struct served_model *model)
{
    float logits[MAX_VOCAB];
    struct buffer text = {0};
    for (size_t i = 0; i < (size_t)2 * ANSWER_TOKENS; i++) {
        fill_logits(logits, model->vocab);
        if (grammar_mask(grammar, NULL, logits) == 0)
            break;
        size_t best = 0, other = next_random(&seed) % model->vocab, size;
        for (size_t id = 0; id < model->vocab; id++)
            best = logits[id] > logits[best] ? id : best;
        REQUIRE(!isinf(logits[other]) || !grammar_accept(grammar, (int32_t)other));
        REQUIRE(grammar_accept(grammar, (int32_t)best));
        const char *piece = tokenizer_piece(model->tokenizer, (int32_t)best, &size);
        buffer_append(&text, piece, size);
    }
    if (grammar_is_complete(grammar))
        require_json(buffer_text(&text), text.size);
    buffer_free(&text);
}

static void try_schema(struct served_model *model, struct input text)
{
    static struct lexicon *lexicons[COUNT_OF(fixtures)];
    struct error err = {0};
    size_t index = 0;
    while (&services[index].model != model)
        index++;
    if (!lexicons[index])
        MUST(lexicons[index] = lexicon_new(model->tokenizer, model->vocab, &err), &err);
    struct json *schema = take_json(&text);
    struct grammar *grammar = grammar_of_schema(lexicons[index], schema, &err);
    json_free(schema);
    if (explained(grammar, &err))
        walk(grammar, model);
    grammar_free(grammar);
}

void fuzz_one(struct input *input)
{
    static const struct {
        const struct http_route *routes;
        const char *path;
    } posts[] = {
        {openai_routes, "/v1/chat/completions"}, {openai_routes, "/v1/completions"},
        {anthropic_routes, "/v1/messages"},      {anthropic_routes, "/v1/messages/count_tokens"},
        {openai_routes, "/v1/responses"},
    };
    seed = (uint32_t)hash_bytes(0, input->bytes, input->size);
    struct service *service = &services[take_byte(input) % COUNT_OF(services)];
    size_t api = take_byte(input) % (COUNT_OF(posts) + 2);
    if (api < COUNT_OF(posts))
        post(service, posts[api].routes, posts[api].path, *input);
    else if (api == COUNT_OF(posts))
        try_mcp(service, *input);
    else
        try_schema(&service->model, *input);
}
