#include "coordinator/cluster/local_workers.h"

#include "engine/base/file.h"
#include "engine/base/log.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define PROGRAM "shimmer-worker"
#define READY_PREFIX "listening on "
/* A worker first reads every shard's header, which takes a while on a cold network drive. */
#define START_MS 300000
#define STOP_S 2.0

/* Beside this program if it is there, so that both are of one build; else on the PATH. */
static void find_program(struct path *program)
{
    char own[PATH_MAX] = "";
    struct error ignored;
    char *slash = readlink("/proc/self/exe", own, sizeof own - 1) > 0 ? strrchr(own, '/') : NULL;
    if (!slash || !path_format(program, &ignored, "%.*s/" PROGRAM, (int)(slash - own), own) ||
        !path_exists(program->text))
        path_format(program, &ignored, PROGRAM);
}

/* Returns the read end of the worker's stdout, or -1. */
static int spawn(const struct local_settings *settings, pid_t *pid, struct error *err)
{
    struct path program;
    find_program(&program);
    char parent[32], threads[32], cache[32];
    snprintf(parent, sizeof parent, "%d", (int)getpid());
    snprintf(threads, sizeof threads, "%zu", divide_up(settings->threads, settings->count));
    snprintf(cache, sizeof cache, "%zu", (size_t)settings->cache_bytes);
    const char *arguments[] = {
        program.text,
        "--listen",
        "127.0.0.1:0",
        "--model",
        settings->model,
        "--parent",
        parent,
        "--threads",
        threads,
        "--cache",
        cache,
        "--isa",
        settings->isa ? settings->isa : "auto",
        log_enabled(LOG_DEBUG) ? "--verbose" : "--quiet",
        NULL,
    };
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) {
        error_errno(err, errno, "cannot start a local worker");
        return -1;
    }
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    /* In a process group of its own, so that Ctrl-C in a chat stops only the answer. */
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    int code = posix_spawnp(pid, program.text, &actions, &attributes, (char **)arguments, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (code == 0)
        return ends[0];
    close(ends[0]);
    error_errno(err, code, "cannot start " PROGRAM ", which belongs beside shimmer or on the PATH");
    return -1;
}

static bool read_address(int fd, size_t index, struct buffer *addresses, struct error *err)
{
    /* The line is written at once and is shorter than a pipe's atomic size. */
    char line[256] = "";
    if (poll(&(struct pollfd){fd, POLLIN}, 1, START_MS) <= 0 ||
        read(fd, line, sizeof line - 1) <= 0 ||
        strncmp(line, READY_PREFIX, strlen(READY_PREFIX)) != 0)
        return error_set(err, ERROR_IO, "local worker %zu did not start", index + 1);
    buffer_append_text(addresses, line + strlen(READY_PREFIX));
    return buffer_check(addresses, "the list of workers", err);
}

bool local_workers_start(struct local_workers *workers, const struct local_settings *settings,
                         struct error *err)
{
    int outputs[MAX_WORKERS];
    size_t count = 0;
    bool ok = true;
    while (ok && count < settings->count) {
        outputs[count] = spawn(settings, &workers->pids[count], err);
        ok = outputs[count] >= 0;
        count += ok;
    }
    workers->count = count;
    for (size_t i = 0; i < count; i++) {
        ok = ok && read_address(outputs[i], i, &workers->addresses, err);
        close(outputs[i]);
    }
    return ok;
}

void local_workers_stop(struct local_workers *workers)
{
    for (size_t i = 0; i < workers->count; i++)
        kill(workers->pids[i], SIGTERM);
    double deadline = clock_now_s() + STOP_S;
    for (size_t i = 0; i < workers->count; i++) {
        while (waitpid(workers->pids[i], NULL, WNOHANG) == 0) {
            if (clock_now_s() > deadline) {
                kill(workers->pids[i], SIGKILL);
                break;
            }
            poll(NULL, 0, 1);
        }
    }
    buffer_free(&workers->addresses);
    workers->count = 0;
}
