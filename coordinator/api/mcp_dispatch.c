#include "coordinator/api/mcp_dispatch.h"

#include "coordinator/api/http.h"
#include "coordinator/api/mcp_tools.h"

#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_BATCH 256
#define VERSION_HEADER "MCP-Protocol-Version"
#define SERVER_FACTS                                                                               \
    "\"capabilities\":{\"tools\":{}},\"instructions\":\"Shimmer runs a large language model on "   \
    "the user's own machines. It may write only a few tokens a second, so set max_tokens.\""
#define CACHING "\"ttlMs\":3600000,\"cacheScope\":\"private\""

/* One line or body, which lives until each request in it has been answered. */
struct parcel {
    struct service *service;
    const struct mcp_transport *transport;
    void *context;
    struct json *document;
    struct buffer answers;
    int status;
    size_t n_holders;
    bool is_batch, has_begun, is_abandoned;
    char sender[];
};

struct call {
    struct parcel *parcel;
    const char *method;
    const struct json *id, *params;
    bool is_current;
    /* Once it waits for a tool: */
    struct mcp_job *job;
    struct call *next;
};

static struct call *waiting_calls;

/* Answers */

static void release(struct parcel *parcel)
{
    if (--parcel->n_holders > 0)
        return;
    struct buffer *answers = &parcel->answers;
    if (parcel->is_batch && answers->size > 0)
        buffer_append_text(answers, "]");
    if (answers->failed) {
        buffer_free(answers);
        mcp_append_error(answers, MCP_INTERNAL_ERROR, "out of memory for the answer");
    }
    if (!parcel->has_begun) {
        int status = parcel->is_batch ? 200 : parcel->status;
        parcel->transport->reply(parcel->context, answers->size > 0 ? status : 202, answers);
    } else if (!parcel->is_abandoned) {
        if (answers->size > 0)
            parcel->transport->send(parcel->context, answers);
        parcel->transport->end(parcel->context);
    }
    buffer_free(answers);
    json_free(parcel->document);
    free(parcel);
}

static struct buffer *open_answer(const struct call *call)
{
    struct buffer *out = &call->parcel->answers;
    if (call->parcel->is_batch)
        buffer_append_text(out, out->size > 0 ? "," : "[");
    buffer_append_text(out, "{\"jsonrpc\":\"2.0\",\"id\":");
    json_append_value(out, call->id);
    return out;
}

static void answer(const struct call *call, const char *members)
{
    buffer_printf(open_answer(call), ",\"result\":{%s%s}}", members,
                  call->is_current ? ",\"resultType\":\"complete\",\"_meta\":{\"io."
                                     "modelcontextprotocol/serverInfo\":" MCP_IDENTITY "}"
                                   : "");
}

/* Takes over `members`. */
static void answer_with(const struct call *call, struct buffer *members)
{
    call->parcel->answers.failed |= members->failed;
    answer(call, buffer_text(members));
    buffer_free(members);
}

static void open_error(struct buffer *out, enum mcp_code code, const char *message)
{
    buffer_printf(out, ",\"error\":{\"code\":%d,\"message\":", code);
    json_append_string(out, message, strlen(message));
}

void mcp_append_error(struct buffer *out, enum mcp_code code, const char *message)
{
    buffer_append_text(out, "{\"jsonrpc\":\"2.0\",\"id\":null");
    open_error(out, code, message);
    buffer_append_text(out, "}}");
}

static bool refuse(const struct call *call, int status, enum mcp_code code, const char *message)
{
    struct buffer *out = open_answer(call);
    open_error(out, code, message);
    buffer_append_text(out, "}}");
    call->parcel->status = status;
    return false;
}

static bool refuse_version(const struct call *call, const char *version)
{
    struct buffer *out = open_answer(call);
    open_error(out, MCP_UNSUPPORTED_VERSION,
               "unsupported protocol version; use " MCP_CURRENT ", or begin with `initialize`");
    buffer_append_text(out, ",\"data\":{\"supported\":[\"" MCP_CURRENT "\"],\"requested\":");
    json_append_string(out, version, strlen(version));
    buffer_append_text(out, "}}}");
    call->parcel->status = 400;
    return false;
}

/* Calls that wait for a tool */

static bool is_id(const struct json *value)
{
    return json_kind(value) == JSON_STRING || json_kind(value) == JSON_INT;
}

static bool same_id(const struct json *a, const struct json *b)
{
    return json_kind(a) == json_kind(b) && json_int(a, 0) == json_int(b, 0) &&
           strcmp(json_string(a, ""), json_string(b, "")) == 0;
}

static void retire(struct call *call)
{
    struct call **link = &waiting_calls;
    while (*link != call)
        link = &(*link)->next;
    *link = call->next;
    release(call->parcel);
    free(call);
}

static void on_progress(void *context, size_t progress, const char *message)
{
    const struct call *call = context;
    const struct json *token = json_get(json_get(call->params, "_meta"), "progressToken");
    if (!is_id(token))
        return;
    struct buffer out = {0};
    buffer_append_text(&out, "{\"jsonrpc\":\"2.0\",\"method\":\"notifications/progress\","
                             "\"params\":{\"progressToken\":");
    json_append_value(&out, token);
    buffer_printf(&out, ",\"progress\":%zu,\"message\":\"%s\"}}", progress, message);
    if (!out.failed)
        call->parcel->transport->send(call->parcel->context, &out);
    buffer_free(&out);
}

static void on_result(void *context, struct buffer *members)
{
    answer_with(context, members);
    retire(context);
}

void mcp_abandon(void *context)
{
    for (struct call *call = waiting_calls, *next; call; call = next) {
        next = call->next;
        if (call->parcel->context != context)
            continue;
        call->parcel->is_abandoned = true;
        mcp_job_cancel(call->job);
        retire(call);
    }
}

/* Every client counts its ids from the same start, so a doubtful match cancels nothing. Over HTTP
 * a current call is cancelled only by closing its stream. */
static void cancel(const struct parcel *parcel, const struct json *id)
{
    struct call *match = NULL;
    for (struct call *call = waiting_calls; call; call = call->next) {
        if (!same_id(call->id, id) || strcmp(call->parcel->sender, parcel->sender) != 0 ||
            (call->is_current && call->parcel->transport->header))
            continue;
        if (match)
            return;
        match = call;
    }
    if (match) {
        mcp_job_cancel(match->job);
        retire(match);
    }
}

/* Methods */

static void discover(const struct call *call)
{
    answer(call, "\"supportedVersions\":[\"" MCP_CURRENT "\"]," SERVER_FACTS "," CACHING);
}

static void initialize(const struct call *call)
{
    const char *version = json_string(json_get(call->params, "protocolVersion"), "");
    struct buffer members = {0};
    buffer_printf(&members, "\"protocolVersion\":\"%s\",\"serverInfo\":" MCP_IDENTITY ",%s",
                  mcp_is_handshake_version(version) ? version : MCP_LAST_HANDSHAKE, SERVER_FACTS);
    answer_with(call, &members);
    if (call->parcel->transport->greet && !call->parcel->is_batch)
        call->parcel->transport->greet(call->parcel->context);
}

static void ping(const struct call *call)
{
    answer(call, "");
}

static void list_tools(const struct call *call)
{
    if (json_get(call->params, "cursor")) {
        refuse(call, 200, MCP_INVALID_PARAMS, "unknown cursor: the tools are all on one page");
        return;
    }
    struct buffer members = {0};
    buffer_append_text(&members, call->is_current ? CACHING ",\"tools\":" : "\"tools\":");
    mcp_tools_append_list(&members);
    answer_with(call, &members);
}

static void call_tool(const struct call *request)
{
    const struct mcp_tool *tool = mcp_tool_find(json_string(json_get(request->params, "name"), ""));
    const struct json *arguments = json_get(request->params, "arguments");
    if (!tool || (arguments && json_kind(arguments) != JSON_OBJECT)) {
        refuse(request, 200, MCP_INVALID_PARAMS,
               tool ? "`arguments` must be an object" : "unknown tool; tools/list names them all");
        return;
    }
    struct call *call = malloc(sizeof *call);
    if (!call) {
        refuse(request, 200, MCP_INTERNAL_ERROR, "out of memory for the call");
        return;
    }
    *call = *request;
    struct buffer members = {0};
    call->job = tool->start(call->parcel->service, arguments,
                            (struct mcp_listener){on_progress, on_result, call}, &members);
    if (call->job) {
        call->parcel->n_holders++;
        call->next = waiting_calls;
        waiting_calls = call;
    } else {
        answer_with(call, &members);
        free(call);
    }
}

static const struct method {
    const char *name;
    void (*run)(const struct call *call);
    bool is_current, is_of_2025;
} methods[] = {
    {"server/discover", discover, true, false},
    {"initialize", initialize, false, true},
    {"ping", ping, false, true},
    {"tools/list", list_tools, true, true},
    {"tools/call", call_tool, true, true},
};

/* Checks */

static const char *header(const struct parcel *parcel, const char *name)
{
    return parcel->transport->header ? parcel->transport->header(parcel->context, name) : NULL;
}

static bool says(const char *value, const char *text)
{
    return value && strcmp(value, text) == 0;
}

/* Base64 has one right spelling, so the text is encoded rather than the header decoded. */
static bool says_in_base64(const char *value, const char *text)
{
    static const char opening[] = "=?base64?";
    size_t size = strlen(text);
    if (!value || strncmp(value, opening, strlen(opening)) != 0 || size > strlen(value))
        return false;
    struct buffer encoded = {0};
    unsigned char *room = buffer_extend(&encoded, divide_up(size, 3) * 4);
    if (room)
        EVP_EncodeBlock(room, (const unsigned char *)text, (int)size);
    buffer_append_text(&encoded, "?=");
    bool same = !encoded.failed && says(value + strlen(opening), encoded.data);
    buffer_free(&encoded);
    return same;
}

/* The first header that should repeat a part of the body, for proxies to route by, and does not. */
static const char *stray_header(const struct call *call, const char *version)
{
    static const char *const subjects[][2] = {
        {"tools/call", "name"}, {"prompts/get", "name"}, {"resources/read", "uri"}};
    if (!says(header(call->parcel, VERSION_HEADER), version))
        return VERSION_HEADER;
    if (!says(header(call->parcel, "Mcp-Method"), call->method))
        return "Mcp-Method";
    const char *value = header(call->parcel, "Mcp-Name");
    for (size_t i = 0; i < COUNT_OF(subjects); i++) {
        const char *subject = json_string(json_get(call->params, subjects[i][1]), NULL);
        if (says(call->method, subjects[i][0]) && subject && !says(value, subject) &&
            !says_in_base64(value, subject))
            return "Mcp-Name";
    }
    return NULL;
}

static bool check_current(const struct call *call)
{
    const struct json *meta = json_get(call->params, "_meta");
    const char *version = json_string(json_get(meta, MCP_VERSION_KEY), NULL);
    if (call->parcel->is_batch)
        return refuse(call, 400, MCP_INVALID_REQUEST, "this version of MCP has no batches");
    if (!version || json_kind(json_get(meta, MCP_CAPABILITIES_KEY)) != JSON_OBJECT)
        return refuse(call, 400, MCP_INVALID_PARAMS,
                      "params._meta needs the string " MCP_VERSION_KEY
                      " and the object " MCP_CAPABILITIES_KEY);
    const char *stray = call->parcel->transport->header ? stray_header(call, version) : NULL;
    if (stray) {
        char message[128];
        snprintf(message, sizeof message, "the header %s is missing, or unlike the body", stray);
        return refuse(call, 400, MCP_HEADER_MISMATCH, message);
    }
    return says(version, MCP_CURRENT) || refuse_version(call, version);
}

static bool check_2025(const struct call *call)
{
    const char *version = header(call->parcel, VERSION_HEADER);
    return !version || mcp_is_handshake_version(version) || refuse_version(call, version);
}

static void run_request(struct call *call)
{
    call->is_current = json_has(json_get(call->params, "_meta"), MCP_VERSION_KEY) ||
                       says(header(call->parcel, VERSION_HEADER), MCP_CURRENT) ||
                       says(call->method, "server/discover");
    if (!(call->is_current ? check_current(call) : check_2025(call)))
        return;
    for (const struct method *method = methods; method < methods + COUNT_OF(methods); method++) {
        if (says(call->method, method->name) &&
            (call->is_current ? method->is_current : method->is_of_2025)) {
            method->run(call);
            return;
        }
    }
    /* To a client of 2025, a 404 says that its session has ended. */
    refuse(call, call->is_current ? 404 : 200, MCP_METHOD_NOT_FOUND,
           "method not found in this version of MCP; the server offers only tools");
}

static void take_message(struct parcel *parcel, const struct json *message)
{
    const struct json *id = json_get(message, "id");
    struct call call = {parcel, json_string(json_get(message, "method"), NULL),
                        is_id(id) ? id : NULL, json_get(message, "params")};
    if (!call.method && (json_has(message, "result") || json_has(message, "error")))
        return; /* An answer, though we ask nothing. */
    if (!call.method || !says(json_string(json_get(message, "jsonrpc"), NULL), "2.0"))
        refuse(&call, 400, MCP_INVALID_REQUEST,
               "a message is an object with \"jsonrpc\": \"2.0\" and a `method`");
    else if (json_has(message, "id") && !call.id)
        refuse(&call, 400, MCP_INVALID_REQUEST, "`id` must be a string or an integer");
    else if (call.id && call.params && json_kind(call.params) != JSON_OBJECT)
        refuse(&call, 400, MCP_INVALID_REQUEST, "`params` must be an object");
    else if (call.id)
        run_request(&call);
    else if (says(call.method, "notifications/cancelled"))
        cancel(parcel, json_get(call.params, "requestId"));
}

static void take_parcel(struct parcel *parcel, const char *text, size_t size)
{
    const struct call whole = {parcel};
    struct api_error error;
    const struct json *document = parcel->document = api_parse_json(text, size, &error);
    size_t count = json_count(document);
    if (!document) {
        refuse(&whole, error.status, MCP_PARSE_ERROR, error.err.message);
    } else if (json_kind(document) != JSON_ARRAY) {
        take_message(parcel, document);
    } else if (count == 0 || count > MAX_BATCH) {
        error_set(&error.err, ERROR_INVALID, "a batch has from 1 to %d messages", MAX_BATCH);
        refuse(&whole, 400, MCP_INVALID_REQUEST, error.err.message);
    } else {
        parcel->is_batch = true;
        for (size_t i = 0; i < count; i++)
            take_message(parcel, json_at(document, i));
    }
}

void mcp_receive(struct service *service, const struct mcp_transport *transport, void *context,
                 const char *sender, const char *text, size_t size)
{
    size_t sender_size = strlen(sender) + 1;
    struct parcel *parcel = malloc(sizeof *parcel + sender_size);
    if (!parcel) {
        transport->reply(context, 500, &(struct buffer){.failed = true});
        return;
    }
    *parcel = (struct parcel){service, transport, context, .status = 200, .n_holders = 1};
    memcpy(parcel->sender, sender, sender_size);
    take_parcel(parcel, text, size);
    parcel->has_begun = parcel->n_holders > 1;
    if (parcel->has_begun)
        transport->begin(context);
    release(parcel);
}
