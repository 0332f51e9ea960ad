#include "coordinator/cluster/crew.h"

#include "coordinator/cluster/keyring.h"
#include "engine/base/log.h"
#include "engine/base/pool.h"
#include "proto/pair.h"

#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define PROGRAM "shimmer-worker"
#define READY_PREFIX "listening on "
/* A worker first reads every shard's header, which takes a while on a cold network drive. */
#define START_MS 300000
#define STOP_S 2.0
/* From one start to the next. It doubles for a worker that did not last for STEADY_S. */
#define LEAST_PAUSE_S 1.0
#define LONGEST_PAUSE_S 30.0
#define STEADY_S 60.0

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

/* A key closes a local worker's port to this machine's other users. It is handed over in a file
 * that has no name and is on no drive. Returns its descriptor, or -1. */
static int open_local_key(struct error *err)
{
    const struct cluster_key *key = keyring_local(err);
    if (!key)
        return -1;
    int fd = memfd_create("key", MFD_CLOEXEC);
    if (fd < 0 || fchmod(fd, 0600) != 0)
        error_errno(err, errno, "cannot make the local workers' key");
    else if (key_write(key, fd, "the local workers' key", err))
        return fd;
    if (fd >= 0)
        close(fd);
    return -1;
}

/* Returns the read end of the worker's stdout, or -1. */
static int spawn(const struct crew *crew, unsigned number, int pair_end, int key_fd, pid_t *pid,
                 struct error *err)
{
    const struct crew_settings *settings = &crew->settings;
    size_t n_threads =
        divide_up(settings->threads ? settings->threads : pool_default_size(), crew->n_local);
    struct path program, home, store;
    if (!settings->model && !(path_home(&home, err) &&
                              path_format(&store, err, "%s/stores/local-%u", home.text, number)))
        return -1;
    find_program(&program);
    char parent[32], threads[32], cache[32], key_file[32];
    snprintf(key_file, sizeof key_file, "/proc/self/fd/%d", key_fd);
    snprintf(parent, sizeof parent, "%d", (int)getpid());
    snprintf(threads, sizeof threads, "%zu", n_threads);
    snprintf(cache, sizeof cache, "%zu", (size_t)settings->cache_bytes);
    const char *arguments[] = {
        program.text,
        "--listen",
        "127.0.0.1:0",
        settings->model ? "--model" : "--store",
        settings->model ? settings->model : store.text,
        "--parent",
        parent,
        "--stdin-channel",
        "--key-file",
        key_file,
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
    posix_spawn_file_actions_adddup2(&actions, pair_end, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, key_fd, key_fd); /* keeps it open */
    /* In a process group of its own, so that Ctrl-C in a chat stops only the answer. */
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
    sigset_t none; /* The calling thread may have blocked them all. */
    sigemptyset(&none);
    posix_spawnattr_setsigmask(&attributes, &none);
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

static bool start(const struct crew *crew, struct local_worker *local, struct error *err)
{
    local->started_s = clock_now_s();
    int pair[2], key_fd = open_local_key(err);
    if (key_fd < 0)
        return false;
    if (pair_open(pair, err)) {
        pid_t pid;
        local->output = spawn(crew, local->number, pair[1], key_fd, &pid, err);
        local->is_starting = local->output >= 0;
        local->pid = local->is_starting ? pid : 0;
        local->pair_end = pair[0];
        close(pair[1]);
        if (!local->is_starting)
            close(pair[0]);
    }
    close(key_fd);
    return local->is_starting;
}

/* Whether it has written its line, or has ended. */
static bool has_spoken(const struct local_worker *local, int timeout_ms)
{
    return poll(&(struct pollfd){local->output, POLLIN}, 1, timeout_ms) > 0;
}

static bool read_address(const struct local_worker *local, char address[WORKER_NAME_SIZE])
{
    /* The line is written at once and is shorter than a pipe's atomic size. */
    char line[256] = "";
    if (read(local->output, line, sizeof line - 1) <= 0 ||
        strncmp(line, READY_PREFIX, strlen(READY_PREFIX)) != 0)
        return false;
    line[strcspn(line, "\n")] = '\0';
    snprintf(address, WORKER_NAME_SIZE, "%s", line + strlen(READY_PREFIX));
    return true;
}

/* Hands the worker's channel to its link if it is ready, and else closes it. */
static void end_start(struct crew *crew, size_t worker, bool is_ready)
{
    struct local_worker *local = &crew->locals[worker];
    if (!local->is_starting)
        return;
    local->is_starting = false;
    close(local->output);
    if (is_ready)
        links_use_pair(crew->links, worker, local->pair_end);
    else
        close(local->pair_end);
}

bool crew_open(struct crew *crew, const struct roster *roster, const struct crew_settings *settings,
               struct error *err)
{
    if (settings->model && !path_format(&crew->model, err, "%s", settings->model))
        return false;
    crew->settings = *settings;
    crew->settings.model = settings->model ? crew->model.text : NULL;
    crew->n_local = roster_count_local(roster);
    struct roster addresses = *roster;
    for (size_t i = 0; i < addresses.count; i++) {
        struct local_worker *local = &crew->locals[i];
        local->number = local_worker_number(addresses.names[i]);
        addresses.is_own[i] = local->number != 0;
        if (local->number && !start(crew, local, err))
            return false;
    }
    for (size_t i = 0; i < addresses.count; i++) {
        const struct local_worker *local = &crew->locals[i];
        if (local->number &&
            !(has_spoken(local, START_MS) && read_address(local, addresses.names[i])))
            return error_set(err, ERROR_IO, "the worker %s did not start", addresses.names[i]);
    }
    crew->links = links_open(&addresses, settings->n_optional, err);
    for (size_t i = 0; i < addresses.count; i++)
        end_start(crew, i, crew->links != NULL);
    return crew->links != NULL;
}

/* False while the process is still there, and holds its memory and its store. */
static bool reap(struct local_worker *local)
{
    int status = 0;
    if (waitpid(local->pid, &status, WNOHANG) == 0) {
        kill(local->pid, SIGKILL);
        return false;
    }
    bool was_killed = WIFSIGNALED(status);
    log_warning("the worker local/%u %s %d. Starting it again", local->number,
                was_killed ? "was killed by signal" : "exited with code",
                was_killed ? WTERMSIG(status) : WEXITSTATUS(status));
    local->pid = 0;
    if (clock_now_s() - local->started_s > STEADY_S)
        local->pause_s = 0;
    return true;
}

void crew_revive(struct crew *crew, size_t worker)
{
    struct local_worker *local = &crew->locals[worker];
    if (!local->number || !crew->links->items[worker].pair_closed)
        return;
    if (local->is_starting) {
        if (!has_spoken(local, 0))
            return;
        char address[WORKER_NAME_SIZE];
        bool is_ready = read_address(local, address);
        if (is_ready)
            links_readdress(crew->links, worker, address);
        end_start(crew, worker, is_ready);
    } else if ((!local->pid || reap(local)) && clock_now_s() >= local->started_s + local->pause_s) {
        struct error err;
        local->pause_s = fmin(fmax(2 * local->pause_s, LEAST_PAUSE_S), LONGEST_PAUSE_S);
        if (!start(crew, local, &err))
            log_warning("%s", err.message);
    }
}

void crew_close(struct crew *crew)
{
    links_close(crew->links);
    for (size_t i = 0; i < MAX_WORKERS; i++) {
        end_start(crew, i, false);
        if (crew->locals[i].pid)
            kill(crew->locals[i].pid, SIGTERM);
    }
    double deadline = clock_now_s() + STOP_S;
    for (size_t i = 0; i < MAX_WORKERS; i++) {
        pid_t pid = crew->locals[i].pid;
        while (pid && waitpid(pid, NULL, WNOHANG) == 0) {
            if (clock_now_s() > deadline) {
                kill(pid, SIGKILL);
                break;
            }
            poll(NULL, 0, 1);
        }
    }
    *crew = (struct crew){0};
}
