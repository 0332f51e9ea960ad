#include "coordinator/mcp/client.h"

#include "engine/base/log.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <sys/wait.h>

/* An older server may meet `server/discover` with silence. */
#define PROBE_S 5.0
#define LEAVE_S 2.0
/* How many timeouts' worth of time word of progress can buy a request. */
#define MAX_TIMEOUTS 30
/* Some servers print a banner where they should not, so a little junk is put up with. */
#define MAX_JUNK_LINES 100
#define MAX_PAGES 1000

enum outcome {
    OUTCOME_WAITING,
    OUTCOME_RESULT,
    OUTCOME_REFUSED, /* with a JSON-RPC error */
    OUTCOME_SILENT,
    OUTCOME_INTERRUPTED,
    OUTCOME_GONE,
    OUTCOME_GARBLED,
};

/* A request, and what came of it. Free its `message`. */
struct query {
    const char *method;
    const char *params; /* the members of an object, or NULL */
    double timeout_s, deadline;
    size_t n_junk;
    struct json *message;
    const struct json *result, *error;
};

static void send_request(struct mcp_client *client, const struct query *query)
{
    struct buffer *out = &client->child.unsent;
    client->last_id++;
    buffer_printf(out,
                  "{\"jsonrpc\":\"2.0\",\"id\":%" PRId64 ",\"method\":\"%s\",\"params\":{%s%s"
                  "\"_meta\":{\"progressToken\":%" PRId64 "%s}}}\n",
                  client->last_id, query->method, query->params ? query->params : "",
                  query->params ? "," : "", client->last_id,
                  client->uses_handshake
                      ? ""
                      : ",\"" MCP_VERSION_KEY "\":\"" MCP_CURRENT "\",\"" MCP_CAPABILITIES_KEY
                        "\":{},\"io.modelcontextprotocol/clientInfo\":" MCP_IDENTITY);
}

/* An older server may send requests of its own. Having no capabilities, we owe it only `ping`. */
static void answer_server(struct mcp_client *client, const struct json *id, const char *method)
{
    struct buffer *out = &client->child.unsent;
    if (out->size > MCP_MAX_LINE_BYTES)
        return;
    buffer_append_text(out, "{\"jsonrpc\":\"2.0\",\"id\":");
    json_append_value(out, id);
    if (strcmp(method, "ping") == 0)
        buffer_append_text(out, ",\"result\":{}}\n");
    else
        buffer_printf(out, ",\"error\":{\"code\":%d,\"message\":\"Method not found\"}}\n",
                      MCP_METHOD_NOT_FOUND);
}

static enum outcome take_junk(const struct mcp_client *client, struct query *query,
                              const char *line, struct error *err)
{
    if (query->n_junk++ == 0)
        log_warning("the MCP server `%s` wrote a line that is not MCP: %.200s", client->command,
                    line);
    if (query->n_junk <= MAX_JUNK_LINES)
        return OUTCOME_WAITING;
    error_set(err, ERROR_INVALID,
              "it keeps writing lines that are not MCP; check that it is a server for stdio");
    return OUTCOME_GARBLED;
}

static enum outcome take_line(struct mcp_client *client, struct query *query, const char *line,
                              size_t size, struct error *err)
{
    struct json *message = json_parse(line, size, "the line", &(struct error){0});
    const struct json *id = json_get(message, "id"), *params = json_get(message, "params");
    const char *method = json_string(json_get(message, "method"), NULL);
    enum outcome outcome = OUTCOME_WAITING;
    if (!json_has(message, "jsonrpc")) {
        outcome = take_junk(client, query, line, err);
    } else if (method && id) {
        answer_server(client, id, method);
    } else if (method) {
        if (json_int(json_get(params, "progressToken"), 0) == client->last_id)
            query->deadline = clock_now_s() + query->timeout_s;
    } else if (json_int(id, 0) == client->last_id || (!id && json_has(message, "error"))) {
        query->message = message;
        query->result = json_get(message, "result");
        query->error = json_get(message, "error");
        if (json_kind(query->result) == JSON_OBJECT)
            return OUTCOME_RESULT;
        error_set(err, ERROR_INVALID, "it refused %s: %s", query->method,
                  json_string(json_get(query->error, "message"), "its answer has no result"));
        return OUTCOME_REFUSED;
    }
    json_free(message);
    return outcome;
}

static enum outcome bury(struct child *child, struct error *err)
{
    int status = child_stop(child, LEAVE_S);
    error_set(err, ERROR_IO, "it ended with %s %d%s%s", WIFEXITED(status) ? "exit code" : "signal",
              WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status),
              *child->last_words ? ", after writing: " : "", child->last_words);
    return OUTCOME_GONE;
}

static enum outcome advance(struct mcp_client *client, struct query *query, struct error *err)
{
    struct child *child = &client->child;
    const char *line;
    size_t size;
    enum mcp_line found = mcp_lines_next(&child->lines, &line, &size);
    if (found == MCP_LINE_READY)
        return take_line(client, query, line, size, err);
    if (found == MCP_LINE_TOO_LONG) {
        error_set(err, ERROR_INVALID, "it wrote a line longer than the limit of %zu MiB",
                  MCP_MAX_LINE_BYTES / MIB);
        return OUTCOME_GARBLED;
    }
    if (!buffer_check(&child->unsent, "the request", err))
        return OUTCOME_GARBLED;
    if (child->lines.ended)
        return bury(child, err);
    /* Briefly, since an interrupt that comes just before the wait does not end it. */
    child_exchange(child, 100);
    return OUTCOME_WAITING;
}

static enum outcome ask(struct mcp_client *client, struct query *query, struct error *err)
{
    send_request(client, query);
    double started = clock_now_s();
    query->deadline = started + query->timeout_s;
    enum outcome outcome = OUTCOME_WAITING;
    while (outcome == OUTCOME_WAITING) {
        if (*client->interrupted) {
            error_set(err, ERROR_IO, "the user cancelled the call");
            return OUTCOME_INTERRUPTED;
        }
        if (clock_now_s() > fmin(query->deadline, started + MAX_TIMEOUTS * query->timeout_s)) {
            error_set(err, ERROR_IO, "it did not answer %s in time; --mcp-timeout is %g seconds",
                      query->method, client->timeout_s);
            return OUTCOME_SILENT;
        }
        outcome = advance(client, query, err);
    }
    return outcome;
}

static bool refuses_version(const struct query *query)
{
    return json_int(json_get(query->error, "code"), 0) == MCP_UNSUPPORTED_VERSION;
}

/* OUTCOME_RESULT only if the server speaks the current version. */
static enum outcome discover(struct mcp_client *client, double timeout_s, struct error *err)
{
    client->uses_handshake = false;
    struct query query = {"server/discover", .timeout_s = timeout_s};
    enum outcome outcome = ask(client, &query, err);
    const struct json *versions = json_get(query.result, "supportedVersions");
    bool agreed = false;
    for (size_t i = 0; i < json_count(versions); i++)
        agreed |= strcmp(json_string(json_at(versions, i), ""), MCP_CURRENT) == 0;
    json_free(query.message);
    if (agreed) {
        log_debug("the MCP server `%s` speaks " MCP_CURRENT, client->command);
    } else if (outcome == OUTCOME_RESULT) {
        error_set(err, ERROR_UNSUPPORTED, "it does not speak version " MCP_CURRENT " of MCP");
        outcome = OUTCOME_REFUSED;
    }
    return outcome;
}

static bool shake_hands(struct mcp_client *client, struct error *err)
{
    client->uses_handshake = true;
    struct query query = {"initialize",
                          "\"protocolVersion\":\"" MCP_LAST_HANDSHAKE "\",\"capabilities\":{},"
                          "\"clientInfo\":" MCP_IDENTITY,
                          client->timeout_s};
    bool ok = ask(client, &query, err) == OUTCOME_RESULT;
    const char *version = json_string(json_get(query.result, "protocolVersion"), "");
    if (refuses_version(&query)) {
        /* A current server, which was too slow in starting to answer the probe in time. */
        ok = discover(client, client->timeout_s, err) == OUTCOME_RESULT;
    } else if (ok && mcp_is_handshake_version(version)) {
        log_debug("the MCP server `%s` speaks %s", client->command, version);
        buffer_append_text(&client->child.unsent,
                           "{\"jsonrpc\":\"2.0\",\"method\":\"notifications/initialized\"}\n");
    } else if (ok) {
        ok = error_set(err, ERROR_UNSUPPORTED,
                       "it speaks version '%.40s' of MCP, which Shimmer does not", version);
    }
    json_free(query.message);
    return ok;
}

static bool start(struct mcp_client *client, struct error *err)
{
    if (!child_start(&client->child, client->command, err))
        return false;
    if (client->uses_handshake)
        return shake_hands(client, err);
    enum outcome outcome = discover(client, fmin(PROBE_S, client->timeout_s), err);
    /* Some older servers die of a method that they do not know. */
    if (outcome == OUTCOME_GONE)
        return child_start(&client->child, client->command, err) && shake_hands(client, err);
    if (outcome == OUTCOME_REFUSED || outcome == OUTCOME_SILENT)
        return shake_hands(client, err);
    return outcome == OUTCOME_RESULT;
}

static bool request(struct mcp_client *client, struct query *query, struct error *err)
{
    struct child *child = &client->child;
    if (!child->pid && !start(client, err)) {
        child_stop(child, 0);
        return false;
    }
    query->timeout_s = client->timeout_s;
    enum outcome outcome = ask(client, query, err);
    if (outcome == OUTCOME_INTERRUPTED || outcome == OUTCOME_SILENT) {
        buffer_printf(&child->unsent,
                      "{\"jsonrpc\":\"2.0\",\"method\":\"notifications/cancelled\","
                      "\"params\":{\"requestId\":%" PRId64 "}}\n",
                      client->last_id);
        child_exchange(child, 0);
    }
    if (outcome == OUTCOME_SILENT || outcome == OUTCOME_GARBLED)
        child_stop(child, 0);
    const char *type = json_string(json_get(query->result, "resultType"), "complete");
    if (outcome == OUTCOME_RESULT && strcmp(type, "complete") != 0)
        return error_set(err, ERROR_UNSUPPORTED,
                         "its result is of the type '%.40s', which Shimmer cannot take up", type);
    return outcome == OUTCOME_RESULT;
}

/* `cursor` is the parameter that asks for this page, and becomes that for the next, or empty. */
static bool list_page(struct mcp_client *client, struct buffer *cursor, struct buffer *list,
                      struct error *err)
{
    struct query query = {"tools/list", cursor->size ? cursor->data : NULL};
    bool ok = request(client, &query, err);
    const struct json *tools = json_get(query.result, "tools");
    for (size_t i = 0; i < json_count(tools); i++) {
        buffer_append_text(list, list->size > strlen("[") ? "," : "");
        json_append_value(list, json_at(tools, i));
    }
    const struct json *next = json_get(query.result, "nextCursor");
    buffer_truncate(cursor, 0);
    if (json_kind(next) == JSON_STRING) {
        buffer_append_text(cursor, "\"cursor\":");
        json_append_value(cursor, next);
    }
    json_free(query.message);
    return ok && buffer_check(cursor, "the list of tools", err);
}

struct json *mcp_client_list_tools(struct mcp_client *client, struct error *err)
{
    static const char name[] = "the list of tools";
    struct buffer cursor = {0}, list = {0};
    buffer_append_text(&list, "[");
    bool ok = list_page(client, &cursor, &list, err);
    for (size_t n_pages = 1; ok && cursor.size > 0; n_pages++)
        ok = n_pages < MAX_PAGES && list.size < MCP_MAX_LINE_BYTES
                 ? list_page(client, &cursor, &list, err)
                 : error_set(err, ERROR_INVALID, "%s goes on past the limit of %d pages or %zu MiB",
                             name, MAX_PAGES, MCP_MAX_LINE_BYTES / MIB);
    buffer_append_text(&list, "]");
    struct json *tools =
        ok && buffer_check(&list, name, err) ? json_parse(list.data, list.size, name, err) : NULL;
    buffer_free(&cursor);
    buffer_free(&list);
    return tools;
}

static void append_block(struct buffer *out, const struct json *block)
{
    const struct json *resource = json_get(block, "resource");
    const struct json *holder = resource ? resource : block, *text = json_get(holder, "text");
    const char *uri = json_string(json_get(holder, "uri"), NULL);
    if (json_kind(text) == JSON_STRING)
        buffer_append(out, json_string(text, ""), json_string_size(text));
    else
        buffer_printf(out, "[%s: %s]", json_string(json_get(block, "type"), "content"),
                      uri ? uri : "left out, since it is not text");
}

bool mcp_client_call(struct mcp_client *client, const char *name, const struct json *arguments,
                     struct buffer *text, bool *is_error, struct error *err)
{
    struct buffer params = {0};
    buffer_append_text(&params, "\"name\":");
    json_append_string(&params, name, strlen(name));
    buffer_append_text(&params, ",\"arguments\":");
    json_append_value(&params, arguments);
    struct query query = {"tools/call", params.data};
    bool ok = buffer_check(&params, "the call", err) && request(client, &query, err);
    const struct json *blocks = json_get(query.result, "content");
    for (size_t i = 0; i < json_count(blocks); i++) {
        buffer_append_text(text, i > 0 ? "\n" : "");
        append_block(text, json_at(blocks, i));
    }
    const struct json *structured = json_get(query.result, "structuredContent");
    if (json_count(blocks) == 0 && structured)
        json_append_value(text, structured);
    *is_error = json_flag(json_get(query.result, "isError"), false);
    json_free(query.message);
    buffer_free(&params);
    return ok && buffer_check(text, "the result", err);
}

void mcp_client_close(struct mcp_client *client)
{
    child_stop(&client->child, LEAVE_S);
}
