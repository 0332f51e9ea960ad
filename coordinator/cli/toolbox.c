#include "coordinator/cli/toolbox.h"

#include "engine/base/log.h"
#include "engine/base/utf8.h"

#include <stdlib.h>
#include <strings.h>
#include <termios.h>
#include <unistd.h>
#include <utf8proc.h>

#define MAX_TOOLS 1024
#define MAX_NAME_BYTES 128
#define NAME_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-./:"

const struct option_spec toolbox_specs[] = {
    {"mcp-server", 0, OPTION_LIST, offsetof(struct toolbox_options, commands), "COMMAND",
     "offer the model the tools of this stdio MCP server; may be repeated"},
    {"mcp-timeout", 0, OPTION_FLOAT, offsetof(struct toolbox_options, timeout_s), "SECONDS",
     "how long an MCP server may be silent (default 120)", 0.1, 86400},
    {0},
};

const struct toolbox_options toolbox_defaults = {.timeout_s = 120};

struct tool {
    struct mcp_client *client;
    char own_name[MAX_NAME_BYTES + 1];
    char name[MAX_NAME_BYTES + 24]; /* for the model: numbered, if another tool has the same */
};

struct toolbox {
    const volatile sig_atomic_t *interrupted;
    struct json *offer;
    size_t n_tools, n_clients;
    struct tool tools[MAX_TOOLS];
    struct mcp_client clients[];
};

static const struct tool *find_tool(const struct toolbox *toolbox, const char *name)
{
    for (size_t i = 0; i < toolbox->n_tools; i++)
        if (strcmp(toolbox->tools[i].name, name) == 0)
            return &toolbox->tools[i];
    return NULL;
}

static void add_tool(struct toolbox *toolbox, struct mcp_client *client, const struct json *listed,
                     struct buffer *offer)
{
    const char *name = json_string(json_get(listed, "name"), "");
    const char *description = json_string(json_get(listed, "description"), "");
    const struct json *schema = json_get(listed, "inputSchema");
    size_t size = strspn(name, NAME_LETTERS);
    if (size == 0 || size > MAX_NAME_BYTES || name[size] || json_kind(schema) != JSON_OBJECT) {
        log_warning("the tool '%.200s' of `%s` is left out: it needs a plain name and a schema",
                    name, client->command);
        return;
    }
    struct tool *tool = &toolbox->tools[toolbox->n_tools];
    tool->client = client;
    memcpy(tool->own_name, name, size + 1);
    memcpy(tool->name, name, size + 1);
    for (size_t number = 2; find_tool(toolbox, tool->name); number++)
        snprintf(tool->name, sizeof tool->name, "%s_%zu", name, number);
    buffer_printf(offer, "%s{\"type\":\"function\",\"function\":{\"name\":\"%s\",\"description\":",
                  toolbox->n_tools++ ? "," : "", tool->name);
    json_append_string(offer, description, strlen(description));
    buffer_append_text(offer, ",\"parameters\":");
    json_append_value(offer, schema);
    buffer_append_text(offer, "}}");
}

static void add_server(struct toolbox *toolbox, struct mcp_client *client, struct buffer *offer)
{
    struct error err;
    size_t n_before = toolbox->n_tools;
    struct json *tools = mcp_client_list_tools(client, &err);
    if (tools &&
        (json_count(tools) <= MAX_TOOLS - n_before ||
         error_set(&err, ERROR_UNSUPPORTED, "its tools pass the limit of %d in all", MAX_TOOLS))) {
        for (size_t i = 0; i < json_count(tools); i++)
            add_tool(toolbox, client, json_at(tools, i), offer);
        size_t count = toolbox->n_tools - n_before;
        log_info("`%s` offers %zu tool%s", client->command, count, count == 1 ? "" : "s");
    } else {
        log_error("going on without the MCP server `%s`: %s", client->command, err.message);
        mcp_client_close(client);
    }
    json_free(tools);
}

struct toolbox *toolbox_open(const struct toolbox_options *options,
                             const volatile sig_atomic_t *interrupted, struct error *err)
{
    static const char name[] = "the list of tools";
    size_t n_clients = options->commands.count;
    struct toolbox *toolbox = calloc(1, sizeof *toolbox + n_clients * sizeof *toolbox->clients);
    if (!toolbox) {
        error_no_memory(err, name);
        return NULL;
    }
    toolbox->interrupted = interrupted;
    toolbox->n_clients = n_clients;
    struct buffer offer = {0};
    buffer_append_text(&offer, "[");
    for (size_t i = 0; i < n_clients; i++) {
        toolbox->clients[i] =
            (struct mcp_client){options->commands.items[i], options->timeout_s, interrupted};
        add_server(toolbox, &toolbox->clients[i], &offer);
    }
    buffer_append_text(&offer, "]");
    if (buffer_check(&offer, name, err))
        toolbox->offer = json_parse(offer.data, offer.size, name, err);
    buffer_free(&offer);
    if (toolbox->offer)
        return toolbox;
    toolbox_close(toolbox);
    return NULL;
}

void toolbox_close(struct toolbox *toolbox)
{
    if (!toolbox)
        return;
    for (size_t i = 0; i < toolbox->n_clients; i++)
        mcp_client_close(&toolbox->clients[i]);
    json_free(toolbox->offer);
    free(toolbox);
}

const struct json *toolbox_tools(const struct toolbox *toolbox)
{
    return toolbox->n_tools > 0 ? toolbox->offer : NULL;
}

/* Spells out whatever could steer the terminal, turn the text around or not be seen. */
static void append_visibly(struct buffer *out, const char *text, size_t size)
{
    for (size_t at = 0; at < size;) {
        uint32_t code_point = 0;
        size_t length = utf8_decode(text + at, size - at, &code_point);
        const utf8proc_property_t *property = utf8proc_get_property((int32_t)code_point);
        bool is_hidden = property->ignorable || property->category == UTF8PROC_CATEGORY_CN ||
                         property->category >= UTF8PROC_CATEGORY_ZS;
        if (length == 0 || (is_hidden && code_point != ' '))
            buffer_printf(out, code_point > 0xFFFF ? "\\U%08x" : "\\u%04x", code_point);
        else
            buffer_append(out, text + at, length);
        at += max_size(length, 1);
    }
}

/* Shows the arguments as they will be sent, which the model's own text need not be. */
static bool show_question(const struct tool *tool, const struct json *arguments)
{
    struct buffer sent = {0}, shown = {0};
    json_append_value(&sent, arguments);
    append_visibly(&shown, sent.data, sent.size);
    bool ok = !sent.failed && !shown.failed;
    /* What was typed before the question is no answer to it. */
    tcflush(STDIN_FILENO, TCIFLUSH);
    if (ok)
        fprintf(stderr, "The model wants to call %s of `%s` with\n  %s\nAllow it? [y/N] ",
                tool->name, tool->client->command, buffer_text(&shown));
    buffer_free(&sent);
    buffer_free(&shown);
    return ok;
}

/* False if no answer came. */
static bool read_consent(bool *is_given)
{
    char *line = NULL, word[8] = "", more;
    size_t capacity = 0;
    bool answered = getline(&line, &capacity, stdin) >= 0;
    *is_given = answered && sscanf(line, "%7s %c", word, &more) == 1 &&
                (strcasecmp(word, "y") == 0 || strcasecmp(word, "yes") == 0);
    free(line);
    clearerr(stdin);
    if (!answered || !isatty(STDIN_FILENO))
        fputs(*is_given ? "yes\n" : "no\n", stderr);
    return answered;
}

static void run_tool(const struct tool *tool, const struct json *arguments, struct buffer *result)
{
    struct buffer text = {0};
    struct error err;
    bool is_error;
    if (mcp_client_call(tool->client, tool->own_name, arguments, &text, &is_error, &err)) {
        if (is_error) {
            log_warning("%s failed: %.300s", tool->name, buffer_text(&text));
            buffer_append_text(result, "Error: ");
        }
        buffer_append(result, buffer_text(&text), text.size);
    } else {
        log_error("no result from the MCP server `%s`: %s", tool->client->command, err.message);
        buffer_printf(result, "Error: no result from the tool's server: %s", err.message);
    }
    buffer_free(&text);
}

enum call_end toolbox_call(struct toolbox *toolbox, const char *name,
                           const struct buffer *arguments, struct buffer *result)
{
    struct error err;
    const struct tool *tool = find_tool(toolbox, name);
    struct json *parsed = json_parse(buffer_text(arguments), arguments->size, "the call", &err);
    bool allowed = false;
    enum call_end end = CALL_ASKED;
    if (!tool || json_kind(parsed) != JSON_OBJECT) {
        const char *fault = tool ? "its arguments are not a JSON object" : "there is no such tool";
        log_warning("the model called '%.200s', but %s", name, fault);
        buffer_printf(result, "Error: %s.", fault);
        end = CALL_INVALID;
    } else if (*toolbox->interrupted || !show_question(tool, parsed) || !read_consent(&allowed)) {
        end = CALL_ABANDONED;
    }
    if (allowed)
        run_tool(tool, parsed, result);
    else if (end != CALL_INVALID)
        buffer_append_text(result, "Error: the user did not allow this call.");
    json_free(parsed);
    return *toolbox->interrupted ? CALL_ABANDONED : end;
}
