/* Reads a site from flags such as --drive 5GB,5GB,2GB+2GB --link 2.5GbE. */
#include "coordinator/plan/site.h"

#include "engine/base/memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define DEFAULT_MACHINES 4
#define DEFAULT_RAM "32G"
#define DEFAULT_CORES "8"
#define DEFAULT_BANDWIDTH "20GB"
/* One AVX2 core, on the batches of a prompt. */
#define PRODUCTS_PER_CORE_S 15e9
#define ROUND_TRIP_S 0.3e-3
/* Of each 1,538 bytes on an Ethernet, 1,448 are TCP's payload. */
#define PAYLOAD_SHARE (1448.0 / 1538)
/* Anything slower is a forgotten unit. */
#define LEAST_BYTES_PER_S 1e4

struct quantity {
    bool (*parse)(char *text, double *value);
    const char *example;
};

static bool parse_size(char *text, double *value)
{
    uint64_t bytes = 0;
    bool ok = size_parse(text, &bytes);
    *value = (double)bytes;
    return ok;
}

static bool parse_rate(char *text, double *value)
{
    size_t size = strlen(text);
    if (size > 2 && strcasecmp(text + size - 2, "/s") == 0)
        text[size - 2] = 0;
    return parse_size(text, value) && *value >= LEAST_BYTES_PER_S;
}

static bool parse_cores(char *text, double *value)
{
    char *end;
    *value = (double)strtol(text, &end, 10);
    return !*end && *value >= 1 && *value <= POOL_MAX_THREADS;
}

/* "10G" could be bits or bytes, and so is refused. */
static bool parse_link(char *text, double *value)
{
    static const char *const bit_units[] = {"bE", "bit", "bit/s", "bps"};
    char *unit = text + strspn(text, "0123456789. ");
    double scale = strspn(unit, "Gg") ? 1e9 : strspn(unit, "Mm") ? 1e6 : 0;
    bool is_bits = scale > 0 && (strcmp(unit + 1, "b") == 0 || strcmp(unit + 1, "b/s") == 0);
    for (size_t i = 0; scale > 0 && i < COUNT_OF(bit_units); i++)
        is_bits |= strcasecmp(unit + 1, bit_units[i]) == 0;
    if (!is_bits)
        return strchr(unit, 'B') && parse_rate(text, value);
    *unit = 0;
    char *end;
    *value = strtod(text, &end) * scale / 8 * PAYLOAD_SHARE;
    return !end[strspn(end, " ")] && *value >= LEAST_BYTES_PER_S && *value < 0x1p62;
}

static const struct quantity SIZE = {parse_size, "a size such as 32G"},
                             RATE = {parse_rate, "bytes per second, such as 5GB or 550MB"},
                             CORES = {parse_cores, "a number of cores such as 8"},
                             LINK = {parse_link, "a speed such as 2.5GbE, 100Mbit or 300MB/s"};

static bool read_value(const char *flag, const struct quantity *quantity, const char *text,
                       size_t size, double *value, struct error *err)
{
    char copy[40];
    size_t blanks = min_size(strspn(text, " "), size);
    snprintf(copy, sizeof copy, "%.*s", (int)(size - blanks), text + blanks);
    return (size < sizeof copy && quantity->parse(copy, value)) ||
           error_set(err, ERROR_USAGE, "--%s takes %s, not '%.*s'", flag, quantity->example,
                     (int)min_size(size, 200), text);
}

static size_t count_items(const char *list)
{
    size_t count = list != NULL;
    for (; list && *list; list++)
        count += *list == ',';
    return count;
}

/* A worker's item of a list, which has one item for all or one for each. */
static const char *find_item(const char *flag, const char *list, size_t worker, size_t n_workers,
                             struct error *err)
{
    size_t count = count_items(list);
    if (count != 1 && count != n_workers) {
        error_set(err, ERROR_USAGE, "--%s lists %zu values for %zu workers; give one, or one each",
                  flag, count, n_workers);
        return NULL;
    }
    for (size_t i = 0; count > 1 && i < worker; i++)
        list += strcspn(list, ",") + 1;
    return list;
}

/* Leaves `value` alone if there is no list. */
static bool read_item(const char *flag, const struct quantity *quantity, const char *list,
                      size_t worker, size_t n_workers, double *value, struct error *err)
{
    if (!list)
        return true;
    const char *item = find_item(flag, list, worker, n_workers, err);
    return item && read_value(flag, quantity, item, strcspn(item, ","), value, err);
}

static bool read_single(const char *flag, const struct quantity *quantity, const char *text,
                        double *value, struct error *err)
{
    return !text || read_value(flag, quantity, text, strlen(text), value, err);
}

static const char *given_or(const char *given, const char *otherwise)
{
    return given ? given : otherwise;
}

static bool describe_drives(struct site *site, const struct site_description *description,
                            size_t worker, struct error *err)
{
    struct placement *placement = &site->placement;
    double room = 0x1p62;
    const char *item =
        find_item("drive", given_or(description->drive, "5GB"), worker, site->n_workers, err);
    if (!item || !read_item("room", &SIZE, description->room, worker, site->n_workers, &room, err))
        return false;
    size_t first = placement->n_targets;
    double total = 0;
    for (bool more = true; more; item++) {
        if (placement->n_targets == MAX_TARGETS || placement->n_targets - first == MAX_DRIVES)
            return error_set(err, ERROR_USAGE, "--drive takes up to %d drives a worker, %d in all",
                             MAX_DRIVES, MAX_TARGETS);
        size_t size = strcspn(item, ",+");
        double *rate = &site->read_bytes_per_s[placement->n_targets++];
        if (!read_value("drive", &RATE, item, size, rate, err))
            return false;
        total += *rate;
        item += size;
        more = *item == '+';
    }
    /* Drives that outrun their processor are all held back alike. */
    double kept = fmin(1, site->workers[worker].cpu.bytes_per_s / total);
    for (size_t i = first; i < placement->n_targets; i++)
        placement->targets[i] =
            (struct target){worker, site->read_bytes_per_s[i] * kept, (uint64_t)room};
    return true;
}

static bool describe_worker(struct site *site, const struct site_description *description,
                            size_t index, struct error *err)
{
    struct site_worker *worker = &site->workers[index];
    size_t count = site->n_workers;
    double ram = 0, cores = 0;
    if (!read_item("ram", &SIZE, given_or(description->ram, DEFAULT_RAM), index, count, &ram,
                   err) ||
        !read_item("cores", &CORES, given_or(description->cores, DEFAULT_CORES), index, count,
                   &cores, err) ||
        !read_item("bandwidth", &RATE, given_or(description->bandwidth, DEFAULT_BANDWIDTH), index,
                   count, &worker->cpu.bytes_per_s, err))
        return false;
    snprintf(worker->name.text, sizeof worker->name.text, "worker %zu", index + 1);
    worker->cpu.products_per_s = cores * PRODUCTS_PER_CORE_S;
    uint64_t usable = memory_usable((uint64_t)ram);
    if (usable < WORKER_BYTES)
        return error_set(err, ERROR_USAGE, "%s of RAM is too little for a worker; raise --ram",
                         size_text((uint64_t)ram).text);
    worker->cache_bytes = usable - WORKER_BYTES;

    double cache = 0;
    if (!read_item("cache", &SIZE, description->cache, index, count, &cache, err))
        return false;
    if (description->ram && cache > (double)worker->cache_bytes)
        return error_set(err, ERROR_USAGE,
                         "%s of RAM has room for a cache of %s, not %s; lower --cache",
                         size_text((uint64_t)ram).text, size_text(worker->cache_bytes).text,
                         size_text((uint64_t)cache).text);
    if (index == 0) {
        site->cpu = worker->cpu;
        site->ram_bytes = (uint64_t)ram;
    }
    return describe_drives(site, description, index, err);
}

bool site_describe(struct site *site, const struct site_description *description, struct error *err)
{
    const char *lists[] = {description->drive, description->room,  description->ram,
                           description->cache, description->cores, description->bandwidth};
    size_t longest = 0;
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        longest = max_size(longest, count_items(lists[i]));
    size_t count = longest > 1 ? longest : DEFAULT_MACHINES;
    *site =
        (struct site){.n_workers = description->machines ? (size_t)description->machines : count,
                      .round_trip_s = ROUND_TRIP_S};
    if (site->n_workers > MAX_WORKERS)
        return error_set(err, ERROR_USAGE, "a cluster has at most %d workers", MAX_WORKERS);
    for (size_t i = 0; i < site->n_workers; i++)
        if (!describe_worker(site, description, i, err))
            return false;
    return read_single("link", &LINK, "2.5GbE", &site->placement.link_bytes_per_s, err) &&
           site_amend(site, description, err);
}

bool site_amend(struct site *site, const struct site_description *description, struct error *err)
{
    for (size_t i = 0; i < site->n_workers; i++) {
        double cache = (double)site->workers[i].cache_bytes;
        if (!read_item("cache", &SIZE, description->cache, i, site->n_workers, &cache, err))
            return false;
        site->workers[i].cache_bytes = (uint64_t)cache;
    }
    double ram = (double)site->ram_bytes, cores = site->cpu.products_per_s / PRODUCTS_PER_CORE_S;
    if (!read_single("link", &LINK, description->link, &site->placement.link_bytes_per_s, err) ||
        !read_single("coordinator-ram", &SIZE, description->coordinator_ram, &ram, err) ||
        !read_single("coordinator-cores", &CORES, description->coordinator_cores, &cores, err) ||
        !read_single("coordinator-bandwidth", &RATE, description->coordinator_bandwidth,
                     &site->cpu.bytes_per_s, err))
        return false;
    site->ram_bytes = (uint64_t)ram;
    site->cpu.products_per_s = cores * PRODUCTS_PER_CORE_S;
    return true;
}
