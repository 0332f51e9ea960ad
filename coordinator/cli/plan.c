/* `shimmer plan`: what a model needs of each machine, and how fast it will run. */
#include "coordinator/plan/plan.h"
#include "coordinator/cli/commands.h"
#include "coordinator/cluster/discovery.h"
#include "coordinator/cluster/keyring.h"
#include "coordinator/plan/subject.h"
#include "coordinator/scheduler/runner.h"
#include "engine/base/memory.h"

#include <string.h>

struct plan_options {
    const char *workers, *prefetch, *trunk, *key_file;
    struct site_description site;
    int64_t local_workers, context, chunk, threads, copies;
    bool json;
};

#define FIELD(name) offsetof(struct plan_options, name)
static const struct option_spec specs[] = {
    {"workers", 0, OPTION_TEXT, FIELD(workers), "HOST:PORT,...|auto",
     "measure these running workers, and this machine"},
    KEY_FILE_OPTION(FIELD(key_file)),
    {"local-workers", 0, OPTION_INT, FIELD(local_workers), "N",
     "or start and measure N workers here", 1, MAX_WORKERS},
    {"machines", 0, OPTION_INT, FIELD(site.machines), "N", "or describe N workers (default 4)", 1,
     MAX_WORKERS},
    {"copies", 0, OPTION_INT, FIELD(copies), "N", "copies of each slice (default: as spread, or 1)",
     1, MAX_COPIES},
    {"drive", 0, OPTION_TEXT, FIELD(site.drive), "RATE,...",
     "read per second; 5GB+5GB is two drives (default 5GB)"},
    {"room", 0, OPTION_TEXT, FIELD(site.room), "SIZE,...", "free on each drive (default: enough)"},
    {"ram", 0, OPTION_TEXT, FIELD(site.ram), "SIZE,...", "RAM (default 32G)"},
    {"cores", 0, OPTION_TEXT, FIELD(site.cores), "N,...", "cores (default 8)"},
    {"bandwidth", 0, OPTION_TEXT, FIELD(site.bandwidth), "RATE,...",
     "memory read per second (default 20GB)"},
    {"cache", 0, OPTION_TEXT, FIELD(site.cache), "SIZE,...",
     "RAM for each worker's hot experts (default: what it has)"},
    {"link", 0, OPTION_TEXT, FIELD(site.link), "SPEED", "the coordinator's link (default 2.5GbE)"},
    {"coordinator-ram", 0, OPTION_TEXT, FIELD(site.coordinator_ram), "SIZE",
     "its RAM (default: as the first worker)"},
    {"coordinator-cores", 0, OPTION_TEXT, FIELD(site.coordinator_cores), "N", "its cores"},
    {"coordinator-bandwidth", 0, OPTION_TEXT, FIELD(site.coordinator_bandwidth), "RATE",
     "its memory's speed"},
    {"threads", 't', OPTION_INT, FIELD(threads), "N", "threads to measure this machine with", 1,
     POOL_MAX_THREADS},
    {"ctx", 0, OPTION_INT, FIELD(context), "N", "the most tokens in a conversation", 1, 1 << 24},
    {"chunk", 0, OPTION_INT, FIELD(chunk), "N", "prompt tokens computed together (default 512)", 1,
     MAX_COMPUTE_ROWS},
    {"trunk", 0, OPTION_TEXT, FIELD(trunk), "q8|q4", "quantise the trunk (default: as stored)"},
    {"prefetch", 0, OPTION_TEXT, FIELD(prefetch), "auto|off",
     "hints for the next layer (default auto)"},
    {"json", 0, OPTION_FLAG, FIELD(json), .help = "print one JSON object"},
    {0},
};

static const struct usage usage = {
    "shimmer plan",
    "[MODEL]",
    "Predicts each machine's disk and RAM, the speed and the bottleneck, without reading weights.\n"
    "A list gives one value for each worker. Without MODEL, it plans a sample.",
};

struct planning {
    struct plan_options options;
    enum trunk_precision precision;
    struct subject subject;
    struct roster roster; /* empty if the workers are described */
    struct crew crew;
    struct compute *compute;
    struct plan plan;
};

static bool describes_workers(const struct site_description *given)
{
    return given->machines || given->drive || given->room || given->ram || given->cores ||
           given->bandwidth;
}

static bool check_options(struct planning *planning, struct error *err)
{
    const struct plan_options *options = &planning->options;
    if (strcmp(options->prefetch, "auto") != 0 && strcmp(options->prefetch, "off") != 0)
        return error_set(err, ERROR_USAGE, "--prefetch takes auto or off, not '%.20s'",
                         options->prefetch);
    if (!trunk_precision_parse(options->trunk, &planning->precision, err) ||
        !keyring_choose(options->key_file, err) ||
        !roster_from_options(&planning->roster, options->workers, options->local_workers, err))
        return false;
    return planning->roster.count == 0 || !describes_workers(&options->site) ||
           error_set(err, ERROR_USAGE,
                     "real workers are measured; leave out --machines, --drive, --room, --ram, "
                     "--cores and --bandwidth, which describe workers");
}

/* Local workers are measured without a cache. In a run they share what the coordinator leaves. */
static void size_local_caches(struct planning *planning)
{
    struct site *site = &planning->plan.site;
    uint64_t left = memory_usable(site->ram_bytes);
    left -= min_size(left, planning->plan.workload.ram_bytes);
    for (size_t i = 0; i < planning->roster.count; i++) {
        if (!local_worker_number(planning->roster.names[i]))
            continue;
        uint64_t each = left / planning->crew.n_local;
        site->workers[i].cache_bytes = each - min_size(each, WORKER_BYTES);
    }
}

static bool measure_site(struct planning *planning, struct error *err)
{
    const struct plan_options *options = &planning->options;
    const struct manifest *manifest = planning->subject.manifest;
    const struct crew_settings settings = {.threads = (size_t)options->threads};
    struct site *site = &planning->plan.site;
    /* Amending before as well refuses a bad flag without the wait. */
    site->n_workers = planning->roster.count;
    if (!site_amend(site, &options->site, err) ||
        !crew_open(&planning->crew, &planning->roster, &settings, err) ||
        !site_measure(site, planning->crew.links, planning->compute, planning->subject.model,
                      planning->precision, manifest ? manifest->spread_id : 0, err))
        return false;
    for (size_t i = 0; i < site->n_workers; i++)
        site->workers[i].address = planning->roster.names[i];
    return site_amend(site, &options->site, err);
}

static bool make_plan(struct planning *planning, struct error *err)
{
    const struct plan_options *options = &planning->options;
    const struct manifest *manifest = planning->subject.manifest;
    struct plan *plan = &planning->plan;
    if (manifest && planning->roster.count == 0 && !describes_workers(&options->site)) {
        planning->roster = manifest->workers;
        planning->roster.count = manifest->n_staying;
        if (!discovery_refresh(&planning->roster, err))
            return false;
    }
    bool measured = planning->roster.count > 0;
    planning->compute = compute_new(NULL, measured ? (size_t)options->threads : 1, err);
    if (!planning->compute ||
        !(measured ? measure_site(planning, err)
                   : site_describe(&plan->site, &options->site, err)) ||
        !workload_settle(&plan->workload, planning->subject.model, planning->precision,
                         planning->compute, plan->site.ram_bytes, (size_t)options->chunk,
                         (size_t)options->context, err))
        return false;
    if (!options->site.cache)
        size_local_caches(planning);
    plan->n_copies = manifest ? min_size(manifest->n_copies, plan->site.n_workers) : 1;
    if (options->copies)
        plan->n_copies = (size_t)options->copies;
    plan->name = planning->subject.name;
    plan->site.without_hints = strcmp(options->prefetch, "off") == 0;
    return plan_make(plan, err);
}

static bool print_plan(const struct planning *planning, struct error *err)
{
    struct buffer out = {0};
    (planning->options.json ? plan_write_json : plan_write_text)(&planning->plan, &out);
    bool ok = buffer_check(&out, "the plan", err);
    if (ok)
        fputs(buffer_text(&out), stdout);
    buffer_free(&out);
    return ok;
}

static bool run_plan(int argc, char **argv, struct error *err)
{
    struct planning planning = {.options = {.prefetch = "auto", .chunk = DEFAULT_CHUNK}};
    const struct option_group groups[] = {{specs, &planning.options}, {0}};
    const char *model = NULL;
    enum options_result parsed = options_parse(&usage, groups, argc, argv, &model, err);
    if (parsed != OPTIONS_RUN)
        return parsed == OPTIONS_DONE;

    bool ok = check_options(&planning, err) && subject_open(&planning.subject, model, err) &&
              make_plan(&planning, err) && print_plan(&planning, err);
    compute_free(planning.compute);
    crew_close(&planning.crew);
    subject_close(&planning.subject);
    return ok;
}

const struct command plan_command = {"plan", "predict a model's needs and speed on a cluster",
                                     run_plan};
