/* MCP's stdio transport. The descriptors may be shared with a shell, so they are left blocking, and
 * each is used only once for each time that it is ready. */
#include "coordinator/api/mcp.h"
#include "coordinator/api/mcp_dispatch.h"

#include <errno.h>
#include <event2/event.h>
#include <limits.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

/* With more than this unread by the client, its next requests wait. */
#define MAX_UNSENT_BYTES (16 * MIB)

struct port {
    struct event *event;
    bool is_file; /* always ready, and epoll refuses it */
};

struct stdio_server {
    struct service *service;
    struct port input, output;
    struct event *turn;
    struct mcp_lines lines;
    struct buffer unsent;
    size_t n_sent, n_waiting;
    bool failed;
    struct error *err;
};

static void take_turn_soon(struct stdio_server *server)
{
    event_active(server->turn, EV_TIMEOUT, 0);
}

static void send_line(void *context, const struct buffer *message)
{
    struct stdio_server *server = context;
    server->unsent.failed |= message->failed;
    if (message->size > 0) {
        buffer_append(&server->unsent, message->data, message->size);
        buffer_append_text(&server->unsent, "\n");
    }
    take_turn_soon(server);
}

static void reply(void *context, int status, const struct buffer *message)
{
    (void)status;
    send_line(context, message);
}

static void begin(void *context)
{
    struct stdio_server *server = context;
    server->n_waiting++;
}

static void end(void *context)
{
    struct stdio_server *server = context;
    server->n_waiting--;
    take_turn_soon(server);
}

static bool takes_requests(const struct stdio_server *server)
{
    return server->unsent.size < MAX_UNSENT_BYTES &&
           !(server->input.is_file && server->n_waiting > 0);
}

/* False if there is no whole line. */
static bool take_line(struct stdio_server *server)
{
    static const struct mcp_transport transport = {reply, begin, send_line, end};
    const char *text;
    size_t size;
    enum mcp_line found = mcp_lines_next(&server->lines, &text, &size);
    if (found == MCP_LINE_READY)
        mcp_receive(server->service, &transport, server, "stdio", text, size);
    if (found == MCP_LINE_TOO_LONG) {
        struct error err;
        error_set(&err, ERROR_INVALID, "the line is longer than the limit of %zu MiB",
                  MCP_MAX_LINE_BYTES / MIB);
        mcp_append_error(&server->unsent, MCP_INVALID_REQUEST, err.message);
        buffer_append_text(&server->unsent, "\n");
    }
    return found != MCP_LINE_NONE;
}

static bool await(const struct port *port, struct error *err)
{
    return event_add(port->event, port->is_file ? &(struct timeval){0} : NULL) == 0 ||
           error_set(err, ERROR_IO, "cannot wait on stdin and stdout");
}

/* Does what can be done now, and says what to wait for. False when it is time to stop. */
static bool take_turn(struct stdio_server *server)
{
    while (takes_requests(server) && take_line(server))
        continue;
    bool is_drained = takes_requests(server) && server->lines.ended;
    if (is_drained)
        mcp_abandon(server);
    server->failed =
        !buffer_check(&server->unsent, "the answers", server->err) ||
        !buffer_check(&server->lines.bytes, "the requests", server->err) ||
        (takes_requests(server) && !is_drained && !await(&server->input, server->err)) ||
        (server->unsent.size > 0 && !await(&server->output, server->err));
    return !server->failed && !(is_drained && server->unsent.size == 0);
}

/* False if no more can be written. A client that has closed its end has only left. */
static bool write_some(struct stdio_server *server)
{
    /* A pipe that is ready takes this much without making us wait. */
    size_t size = min_size(server->unsent.size - server->n_sent, PIPE_BUF);
    ssize_t written = write(STDOUT_FILENO, server->unsent.data + server->n_sent, size);
    if (written < 0 && errno != EINTR && errno != EAGAIN) {
        server->failed = errno != EPIPE && errno != ECONNRESET;
        return error_errno(server->err, errno, "cannot write to stdout");
    }
    server->n_sent += written > 0 ? (size_t)written : 0;
    if (server->n_sent == server->unsent.size) {
        buffer_free(&server->unsent);
        server->n_sent = 0;
    }
    return true;
}

static void on_event(evutil_socket_t fd, short what, void *context)
{
    (void)what;
    struct stdio_server *server = context;
    if (fd == STDIN_FILENO)
        mcp_lines_read(&server->lines, fd);
    if ((fd == STDOUT_FILENO && !write_some(server)) || !take_turn(server))
        event_base_loopbreak(service_loop(server->service));
}

static struct port open_port(struct stdio_server *server, int fd, short what)
{
    struct stat status;
    bool is_stream = isatty(fd) || (fstat(fd, &status) == 0 &&
                                    (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode)));
    return (struct port){
        event_new(service_loop(server->service), fd, is_stream ? what : 0, on_event, server),
        !is_stream};
}

bool mcp_serve_stdio(struct service *service, struct error *err)
{
    signal(SIGPIPE, SIG_IGN);
    struct stdio_server server = {service, .err = err};
    server.input = open_port(&server, STDIN_FILENO, EV_READ);
    server.output = open_port(&server, STDOUT_FILENO, EV_WRITE);
    server.turn = event_new(service_loop(service), -1, 0, on_event, &server);
    bool ok = (server.input.event && server.output.event && server.turn) ||
              error_no_memory(err, "the MCP server");
    if (ok) {
        take_turn_soon(&server);
        ok = event_base_dispatch(service_loop(service)) >= 0 ||
             error_set(err, ERROR_IO, "the event loop failed");
    }
    mcp_abandon(&server);
    struct event *events[] = {server.input.event, server.output.event, server.turn};
    for (size_t i = 0; i < COUNT_OF(events); i++)
        if (events[i])
            event_free(events[i]);
    buffer_free(&server.lines.bytes);
    buffer_free(&server.unsent);
    return ok && !server.failed;
}
