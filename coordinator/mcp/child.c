#include "coordinator/mcp/child.h"

#include "engine/base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_CHILDREN 64
#define TERMINATE_S 1.0

static volatile sig_atomic_t groups[MAX_CHILDREN];

static void replace_group(pid_t old, pid_t new)
{
    for (size_t i = 0; i < MAX_CHILDREN; i++) {
        if (groups[i] == old) {
            groups[i] = new;
            return;
        }
    }
}

void children_die_with_us(int signal_number)
{
    for (size_t i = 0; i < MAX_CHILDREN; i++)
        if (groups[i])
            kill(-groups[i], SIGTERM);
    signal(signal_number, SIG_DFL);
    raise(signal_number);
}

/* Signals that are ignored, as under nohup, or that have a handler, are left as they are. */
static void catch_fatal_signals(void)
{
    static const int numbers[] = {SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGTERM};
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        struct sigaction action;
        if (sigaction(numbers[i], NULL, &action) == 0 && action.sa_handler == SIG_DFL)
            sigaction(numbers[i], &(struct sigaction){.sa_handler = children_die_with_us}, NULL);
    }
}

static int spawn(pid_t *pid, const char *command, int input, int output, int errors)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, errors, STDERR_FILENO);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    const char *arguments[] = {"sh", "-c", command, NULL};
    int code = posix_spawn(pid, "/bin/sh", &actions, &attributes, (char **)arguments, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return code;
}

bool child_start(struct child *child, const char *command, struct error *err)
{
    /* Its input is a socket, because writing to one can fail without raising SIGPIPE. */
    int ends[3][2] = {{-1, -1}, {-1, -1}, {-1, -1}};
    pid_t pid = 0;
    bool connected = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends[0]) == 0 &&
                     pipe2(ends[1], O_CLOEXEC) == 0 && pipe2(ends[2], O_CLOEXEC) == 0;
    int code = connected ? spawn(&pid, command, ends[0][1], ends[1][1], ends[2][1]) : errno;
    for (size_t i = 0; i < COUNT_OF(ends) && ends[i][0] >= 0; i++) {
        close(ends[i][1]);
        if (code != 0)
            close(ends[i][0]);
    }
    if (code != 0)
        return error_errno(err, code, "cannot start it");
    *child = (struct child){pid, ends[0][0], ends[1][0], ends[2][0]};
    replace_group(0, pid);
    catch_fatal_signals();
    return true;
}

static void send_some(struct child *child)
{
    struct buffer *unsent = &child->unsent;
    ssize_t size = send(child->input, unsent->data, unsent->size, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    /* If it has closed its input, the end of its output or a timeout will say so. */
    size_t left = size < 0 ? 0 : unsent->size - (size_t)size;
    memmove(unsent->data, unsent->data + unsent->size - left, left);
    buffer_truncate(unsent, left);
}

static void log_errors(struct child *child)
{
    mcp_lines_read(&child->error_lines, child->errors);
    const char *text;
    size_t size;
    while (mcp_lines_next(&child->error_lines, &text, &size) == MCP_LINE_READY) {
        log_debug("MCP server: %s", text);
        snprintf(child->last_words, sizeof child->last_words, "%s", text);
    }
}

void child_exchange(struct child *child, int timeout_ms)
{
    struct pollfd fds[] = {
        {child->unsent.size > 0 ? child->input : -1, POLLOUT},
        {child->lines.ended ? -1 : child->output, POLLIN},
        {child->error_lines.ended ? -1 : child->errors, POLLIN},
    };
    if (poll(fds, COUNT_OF(fds), timeout_ms) <= 0)
        return;
    if (fds[0].revents)
        send_some(child);
    if (fds[1].revents)
        mcp_lines_read(&child->lines, child->output);
    if (fds[2].revents)
        log_errors(child);
}

/* Leaves it unreaped, so that its group's number cannot pass to another process meanwhile. */
static void await_exit(struct child *child, double timeout_s)
{
    double deadline = clock_now_s() + timeout_s;
    siginfo_t info = {0};
    do {
        if (waitid(P_PID, (id_t)child->pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0)
            return;
        child_exchange(child, info.si_pid ? 0 : 2);
    } while (!info.si_pid && clock_now_s() < deadline);
}

int child_stop(struct child *child, double patience_s)
{
    int status = 0;
    if (!child->pid)
        return status;
    shutdown(child->input, SHUT_WR);
    child->lines.ended = true;
    await_exit(child, patience_s);
    kill(-child->pid, SIGTERM);
    await_exit(child, TERMINATE_S);
    kill(-child->pid, SIGKILL);
    replace_group(child->pid, 0);
    waitpid(child->pid, &status, 0);
    close(child->input);
    close(child->output);
    close(child->errors);
    buffer_free(&child->unsent);
    buffer_free(&child->lines.bytes);
    buffer_free(&child->error_lines.bytes);
    child->pid = 0;
    return status;
}
