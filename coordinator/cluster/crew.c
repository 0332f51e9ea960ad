#include "coordinator/cluster/crew.h"

#include "coordinator/cluster/keyring.h"
#include "engine/base/file.h"
#include "engine/base/log.h"
#include "engine/base/pool.h"
#include "proto/pair.h"

#include <fcntl.h>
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
static int spawn(const struct crew_settings *settings, unsigned number, size_t n_threads,
                 int pair_end, int key_fd, pid_t *pid, struct error *err)
{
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

/* Replaces the worker's name by the address that it listens on. */
static bool read_address(int fd, char name[WORKER_NAME_SIZE], struct error *err)
{
    /* The line is written at once and is shorter than a pipe's atomic size. */
    char line[256] = "";
    if (poll(&(struct pollfd){fd, POLLIN}, 1, START_MS) <= 0 ||
        read(fd, line, sizeof line - 1) <= 0 ||
        strncmp(line, READY_PREFIX, strlen(READY_PREFIX)) != 0)
        return error_set(err, ERROR_IO, "the worker %s did not start", name);
    line[strcspn(line, "\n")] = '\0';
    snprintf(name, WORKER_NAME_SIZE, "%s", line + strlen(READY_PREFIX));
    return true;
}

bool crew_open(struct crew *crew, const struct roster *roster, const struct crew_settings *settings,
               struct error *err)
{
    size_t n_threads = divide_up(settings->threads ? settings->threads : pool_default_size(),
                                 max_size(roster_count_local(roster), 1));
    struct roster addresses = *roster;
    int outputs[MAX_WORKERS] = {0}, pairs[MAX_WORKERS][2] = {0};
    int key_fd = roster_count_local(roster) ? open_local_key(err) : -1;
    bool ok = key_fd >= 0 || !roster_count_local(roster);
    for (size_t i = 0; i < addresses.count; i++) {
        unsigned number = ok ? local_worker_number(addresses.names[i]) : 0;
        outputs[i] = pairs[i][0] = -1;
        if (number && pair_open(pairs[i], err)) {
            outputs[i] = spawn(settings, number, n_threads, pairs[i][1], key_fd,
                               &crew->pids[crew->n_local], err);
            close(pairs[i][1]);
        }
        crew->n_local += outputs[i] >= 0;
        ok = ok && (!number || outputs[i] >= 0);
        addresses.is_own[i] = number != 0;
    }
    if (key_fd >= 0)
        close(key_fd);
    for (size_t i = 0; i < addresses.count; i++) {
        if (outputs[i] < 0)
            continue;
        ok = ok && read_address(outputs[i], addresses.names[i], err);
        close(outputs[i]);
    }
    crew->links = ok ? links_open(&addresses, settings->n_optional, err) : NULL;
    for (size_t i = 0; i < addresses.count; i++) {
        if (pairs[i][0] >= 0 && crew->links)
            links_use_pair(crew->links, i, pairs[i][0]);
        else if (pairs[i][0] >= 0)
            close(pairs[i][0]);
    }
    return crew->links != NULL;
}

void crew_close(struct crew *crew)
{
    links_close(crew->links);
    for (size_t i = 0; i < crew->n_local; i++)
        kill(crew->pids[i], SIGTERM);
    double deadline = clock_now_s() + STOP_S;
    for (size_t i = 0; i < crew->n_local; i++) {
        while (waitpid(crew->pids[i], NULL, WNOHANG) == 0) {
            if (clock_now_s() > deadline) {
                kill(crew->pids[i], SIGKILL);
                break;
            }
            poll(NULL, 0, 1);
        }
    }
    *crew = (struct crew){0};
}
