#include "engine/base/log.h"
#include "engine/base/memory.h"
#include "engine/base/options.h"
#include "engine/base/units.h"
#include "worker/announcer.h"
#include "worker/gate.h"
#include "worker/server.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

/* Besides the cache and the staging area: requests, sums, scratch and the program itself. */
#define WORKING_BYTES (64 * MIB)
/* A drive that hangs must not keep a worker from stopping. */
#define STOP_GRACE_S 5

struct worker_options {
    const char *listen, *model, *isa, *key_file;
    struct text_list stores;
    int64_t room_bytes, cache_bytes, threads, parent;
    bool stdin_channel, insecure, announce;
};

#define FIELD(name) offsetof(struct worker_options, name)
static const struct option_spec specs[] = {
    {"listen", 0, OPTION_TEXT, FIELD(listen), "HOST:PORT",
     "where to listen (default 127.0.0.1:" DEFAULT_PORT "; port 0 picks one)"},
    KEY_FILE_OPTION(FIELD(key_file)),
    {"insecure", 0, OPTION_FLAG, FIELD(insecure),
     .help = "listen beyond loopback even without a key"},
    {"announce", 0, OPTION_FLAG, FIELD(announce),
     .help = "let `--workers auto` find this worker, and listen on 0.0.0.0 by default"},
    {"store", 0, OPTION_LIST, FIELD(stores), "DIR",
     "keep slices here; repeat for more drives (default $SHIMMER_HOME/store)"},
    {"room", 0, OPTION_SIZE, FIELD(room_bytes), "SIZE",
     "the most that `spread` may fill in each store (default: what is free)"},
    {"model", 0, OPTION_TEXT, FIELD(model), "PATH",
     "serve a checkpoint folder or a GGUF file in place instead"},
    {"cache", 0, OPTION_SIZE, FIELD(cache_bytes), "SIZE",
     "RAM for hot experts (default: most of what is free)"},
    {"threads", 't', OPTION_INT, FIELD(threads), "N", "threads (default: one for each core)", 1,
     POOL_MAX_THREADS},
    {"isa", 0, OPTION_TEXT, FIELD(isa), "NAME",
     "scalar, avx2, avxvnni, avx512 or neon (default: the best here)"},
    {"parent", 0, OPTION_INT, FIELD(parent), "PID", "end when this parent process does", 1,
     INT32_MAX},
    {"stdin-channel", 0, OPTION_FLAG, FIELD(stdin_channel),
     .help = "also serve the socket on stdin, as a coordinator's local workers do"},
    {0},
};

struct worker {
    int stop_fd;
    struct compute *compute;
    struct prefetch prefetch;
    struct path default_store;
    struct store store;
    struct catalog catalog;
    struct clerk *clerk;
    struct cluster_key key;
    bool has_key;
    struct gate *gate;
    struct announcer *announcer;
};

static size_t choose_cache_bytes(const struct worker_options *options)
{
    int64_t wanted = options->cache_bytes;
    uint64_t available = memory_available(), room = memory_usable(available);
    room -= min_size(room, LOADER_STAGING_BYTES + WORKING_BYTES);
    /* A parent has shared out the memory and told the user already. */
    if (wanted >= 0 && (uint64_t)wanted > room && !options->parent)
        log_warning("--cache %s does not fit in the %s of memory available; using %s",
                    size_text((uint64_t)wanted).text, size_text(available).text,
                    size_text(room).text);
    return wanted < 0 ? room : min_size((size_t)wanted, room);
}

/* Before any thread starts, so that all of them inherit the mask. */
static bool catch_stop_signals(struct worker *worker, int64_t parent, struct error *err)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    worker->stop_fd = signalfd(-1, &signals, SFD_CLOEXEC);
    if (worker->stop_fd < 0)
        return error_errno(err, errno, "cannot watch for signals");
    /* The parent may have died before the kernel was asked to tell of it. */
    if (parent && (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent))
        return error_set(err, ERROR_USAGE, "process %d is not this worker's parent", (int)parent);
    return true;
}

static bool open_stores(struct worker *worker, const struct worker_options *options,
                        struct error *err)
{
    struct text_list paths = options->stores;
    struct path home;
    if (paths.count == 0) {
        if (!path_home(&home, err) ||
            !path_format(&worker->default_store, err, "%s/store", home.text))
            return false;
        paths.items[paths.count++] = worker->default_store.text;
    }
    if (!store_open(&worker->store, &paths, options->room_bytes, err))
        return false;
    for (size_t i = 0; i < paths.count; i++)
        log_info("keeping slices in %s", paths.items[i]);
    return true;
}

/* Every bank on every drive is a file that stays open. */
static void allow_many_files(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = max_size(limit.rlim_cur, min_size(limit.rlim_max, 65536));
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

static bool open_models(struct worker *worker, const struct worker_options *options,
                        struct error *err)
{
    allow_many_files();
    worker->catalog.store = &worker->store;
    if (!options->model)
        return open_stores(worker, options, err);
    worker->catalog.shelves = shelf_open_in_place(options->model, err);
    if (!worker->catalog.shelves)
        return false;
    log_info("serving %s in place, with %s reads through %s", options->model,
             shelf_is_direct(worker->catalog.shelves) ? "direct" : "buffered",
             loader_method(worker->prefetch.loader));
    return true;
}

static bool find_key(struct worker *worker, const struct worker_options *options,
                     const struct endpoint *endpoint, struct error *err)
{
    struct path room;
    const char *path = key_locate(options->key_file, &room);
    if (path) {
        worker->has_key = key_load(path, &worker->key, err);
        if (worker->has_key)
            log_info("admitting only coordinators with the key %s, from %s",
                     worker->key.fingerprint, path);
        return worker->has_key;
    }
    return endpoint->is_loopback || options->announce || options->insecure ||
           error_set(err, ERROR_USAGE,
                     "without a key, anyone who can reach %s could read and delete this worker's "
                     "models. On the coordinator, run `shimmer key new` and `scp -p "
                     "~/.local/share/shimmer/cluster.key THIS-MACHINE:`, then add `--key-file "
                     "~/cluster.key` here. On a network that you trust, --insecure does without",
                     options->listen);
}

static bool start(struct worker *worker, const struct worker_options *options, struct error *err)
{
    struct endpoint endpoint;
    if (options->model && (options->stores.count > 0 || options->room_bytes >= 0))
        return error_set(err, ERROR_USAGE, "--model serves in place, with no --store or --room");
    if (!address_resolve(options->listen, true, &endpoint, err) ||
        !find_key(worker, options, &endpoint, err) ||
        (options->announce &&
         !announcer_check(&endpoint, worker->has_key ? &worker->key : NULL, err)) ||
        !catch_stop_signals(worker, options->parent, err))
        return false;
    worker->compute = compute_new(options->isa, (size_t)options->threads, err);
    if (!worker->compute)
        return false;
    size_t cache_bytes = choose_cache_bytes(options);
    worker->prefetch.pool = compute_pool(worker->compute);
    worker->prefetch.loader = loader_new(cache_bytes, err);
    if (!worker->prefetch.loader)
        return false;
    worker->catalog.prefetch = &worker->prefetch;
    if (!open_models(worker, options, err))
        return false;
    size_t n_threads = pool_size(worker->prefetch.pool);
    log_info("%s kernels on %zu thread%s, and a cache of %s", compute_isa(worker->compute),
             n_threads, n_threads == 1 ? "" : "s", size_text(cache_bytes).text);

    const struct worker_facts facts = {&worker->store, options->model, compute_isa(worker->compute),
                                       n_threads, cache_bytes};
    worker->clerk = clerk_new(&facts, err);

    char bound[128];
    if (worker->clerk)
        worker->gate =
            gate_open(&endpoint, worker->has_key ? &worker->key : NULL, bound, sizeof bound, err);
    if (!worker->gate)
        return false;
    if (options->announce) {
        worker->announcer = announcer_new(&endpoint, bound, &facts, &worker->key, err);
        if (!worker->announcer)
            return false;
    }
    if (!endpoint.is_loopback && !worker->has_key)
        log_warning("anyone who can reach %s can use this worker; keep it on a network you trust",
                    bound);
    printf("listening on %s\n", bound);
    fflush(stdout);
    return true;
}

static void stop(struct worker *worker)
{
    alarm(STOP_GRACE_S);
    announcer_free(worker->announcer);
    clerk_free(worker->clerk);
    gate_close(worker->gate);
    if (worker->catalog.prefetch)
        catalog_clear(&worker->catalog);
    loader_free(worker->prefetch.loader);
    compute_free(worker->compute);
}

int main(int argc, char **argv)
{
    static const struct usage usage = {"shimmer-worker", NULL,
                                       "Computes a model's experts from this machine's drives."};
    log_set_program(usage.program);
    struct worker_options options = {.room_bytes = -1, .cache_bytes = -1};
    struct error err = {0};
    const struct option_group groups[] = {{specs, &options}, {0}};
    enum options_result parsed = options_parse(&usage, groups, argc, argv, NULL, &err);
    if (parsed != OPTIONS_RUN)
        return parsed == OPTIONS_DONE ? 0 : exit_code_of(&err);
    if (!options.listen)
        options.listen = options.announce ? "0.0.0.0" : "127.0.0.1";
    struct worker worker = {0};
    bool ok = start(&worker, &options, &err) &&
              server_run(gate_socket(worker.gate), options.stdin_channel ? STDIN_FILENO : -1,
                         worker.stop_fd, &worker.catalog, worker.clerk, worker.compute, &err);
    stop(&worker);
    return ok ? 0 : exit_code_of(&err);
}
