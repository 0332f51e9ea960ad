#include "coordinator/spread/survey.h"

#include "coordinator/spread/manifest.h"
#include "engine/base/hash.h"
#include "engine/base/log.h"
#include "proto/banks.h"
#include "proto/report.h"

#include <math.h>
#include <stdlib.h>

/* Short probes mislead, but a small model is not worth a long one. */
#define PROBE_S_PER_BYTE 0.4e-9
#define SHORTEST_PROBE_S 0.2
#define LONGEST_PROBE_S 4.0
/* Speeds this close are taken as equal. Even shares then cost at most this much, and a second
 * measurement does not move slices for nothing. */
#define ALIKE 1.12
#define MAX_LINK_PROBE_BYTES (16 * MIB)
#define LINK_PROBE_S 0.25

static bool ask_status(struct links *links, size_t worker, const void *payload, size_t size,
                       struct error *err)
{
    Wire__Status status = WIRE__STATUS__INIT;
    Wire__Request request = REQUEST_WITH(STATUS, status, &status);
    return links_ask(links, worker, &request, payload, size, err);
}

bool survey_take(struct survey *survey, struct links *links, size_t n_required, struct error *err)
{
    survey->n_workers = links->count;
    for (size_t i = 0; i < links->count; i++) {
        survey->workers[i].address = links->items[i].address;
        if (!ask_status(links, i, NULL, 0, &survey->workers[i].failure) && i < n_required) {
            *err = survey->workers[i].failure;
            return false;
        }
    }
    while (links_are_awaited(links)) {
        size_t i;
        struct message *message = links_await(links, WIRE__REPLY__BODY_REPORT, &i, err);
        struct surveyed_worker *worker = &survey->workers[i];
        worker->message = message;
        if (message && report_is_sane(reply_of(message)->report)) {
            worker->report = reply_of(message)->report;
            continue;
        }
        if (message)
            links_refuse_reply(links, i, err);
        worker->failure = *err;
        if (i < n_required)
            return false;
    }
    return true;
}

void survey_free(struct survey *survey)
{
    for (size_t i = 0; i < survey->n_workers; i++)
        message_free(survey->workers[i].message);
    survey->n_workers = 0;
}

/* One thing that was measured: a filesystem, or a machine's processors. */
struct measurement {
    uint64_t key;
    double slowest, median, fastest, products_per_s;
    double agreed; /* the median of the measurements that are like it */
};

struct measurements {
    size_t count;
    struct measurement items[MAX_WORKERS * MAX_DRIVES];
};

static struct measurement *find_measurement(struct measurements *all, uint64_t key)
{
    for (size_t i = 0; i < all->count; i++)
        if (all->items[i].key == key)
            return &all->items[i];
    return NULL;
}

/* One at a time, since probes that share a machine would slow each other. */
static bool measure(struct measurements *all, uint64_t key, struct links *links, size_t worker,
                    Wire__Probe *probe, struct error *err)
{
    if (find_measurement(all, key))
        return true;
    Wire__Request request = REQUEST_WITH(PROBE, probe, probe);
    struct message *message = links_ask(links, worker, &request, NULL, 0, err)
                                  ? links_await(links, WIRE__REPLY__BODY_PROBED, &worker, err)
                                  : NULL;
    if (!message)
        return false;
    const Wire__Probed *probed = reply_of(message)->probed;
    bool sane =
        probed->slowest >= 1 && probed->slowest <= probed->median &&
        probed->median <= probed->fastest && probed->fastest < 1e15 &&
        (probe->has_drive || (probed->products_per_s >= 1 && probed->products_per_s < 1e18));
    all->items[all->count++] = (struct measurement){key, probed->slowest, probed->median,
                                                    probed->fastest, probed->products_per_s};
    message_free(message);
    return sane || links_refuse_reply(links, worker, err);
}

static int fastest_first(const void *a, const void *b)
{
    double x = ((const struct measurement *)a)->median, y = ((const struct measurement *)b)->median;
    return (x < y) - (x > y);
}

static void agree(struct measurements *all)
{
    struct measurement *items = all->items;
    qsort(items, all->count, sizeof *items, fastest_first);
    for (size_t first = 0, end; first < all->count; first = end) {
        for (end = first + 1;
             end < all->count && items[end].fastest * ALIKE >= items[first].slowest;)
            end++;
        for (size_t i = first; i < end; i++)
            items[i].agreed = items[(first + end) / 2].median;
    }
}

static uint64_t processors_key(const Wire__Report *report)
{
    return hash_bytes(report->machine + report->threads, report->isa, strlen(report->isa));
}

static bool measure_workers(struct survey *survey, struct links *links, size_t n_workers,
                            const struct model *model, struct measurements *drives,
                            struct measurements *processors, struct error *err)
{
    Wire__Bank bank = bank_to_wire(&model->banks[model->n_banks / 2]);
    double seconds = (double)model_expert_bytes(model) * PROBE_S_PER_BYTE;
    seconds = fmin(fmax(seconds, SHORTEST_PROBE_S), LONGEST_PROBE_S);
    for (size_t i = 0; i < n_workers; i++) {
        const Wire__Report *report = survey->workers[i].report;
        Wire__Probe probe = WIRE__PROBE__INIT;
        probe.bank = &bank;
        probe.seconds = (float)(seconds / 2);
        if (!measure(processors, processors_key(report), links, i, &probe, err))
            return false;
        probe.seconds = (float)seconds;
        for (probe.has_drive = true; probe.drive < report->n_drives; probe.drive++)
            if (!measure(drives, report->drives[probe.drive]->device, links, i, &probe, err))
                return false;
    }
    agree(drives);
    agree(processors);
    for (size_t i = 0; i < n_workers; i++) {
        struct surveyed_worker *worker = &survey->workers[i];
        const struct measurement *own =
            find_measurement(processors, processors_key(worker->report));
        worker->compute_bytes_per_s = own->agreed;
        worker->products_per_s = own->products_per_s;
        for (size_t drive = 0; drive < worker->report->n_drives; drive++)
            worker->read_bytes_per_s[drive] =
                find_measurement(drives, worker->report->drives[drive]->device)->agreed;
    }
    return true;
}

/* Sends each worker `size` bytes, all at once, and times their answers. */
static bool time_exchange(struct links *links, size_t n_workers, const void *payload, size_t size,
                          double *seconds, struct error *err)
{
    double started = clock_now_s();
    for (size_t i = 0; i < n_workers; i++)
        if (!ask_status(links, i, payload, size, err))
            return false;
    bool ok = links_await_all(links, WIRE__REPLY__BODY_REPORT, err);
    *seconds = clock_now_s() - started;
    return ok;
}

static bool measure_link(struct survey *survey, struct links *links, size_t n_workers,
                         struct error *err)
{
    void *payload = calloc(1, MAX_LINK_PROBE_BYTES);
    bool ok = payload || error_no_memory(err, "measuring the network");
    double seconds = 0;
    survey->round_trip_s = INFINITY;
    for (int i = 0; ok && i < 5; i++) {
        ok = time_exchange(links, 1, NULL, 0, &seconds, err);
        survey->round_trip_s = fmin(survey->round_trip_s, seconds);
    }
    for (size_t size = 256 * KIB; ok && size <= MAX_LINK_PROBE_BYTES; size *= 4) {
        ok = time_exchange(links, n_workers, payload, size / n_workers, &seconds, err);
        /* Once more, or one hiccup would leave the model on a single worker for good. */
        if (ok && seconds > LINK_PROBE_S)
            ok = time_exchange(links, n_workers, payload, size / n_workers, &seconds, err);
        survey->link_bytes_per_s = (double)size / seconds;
        if (seconds > LINK_PROBE_S)
            break;
    }
    free(payload);
    return ok;
}

bool survey_measure(struct survey *survey, struct links *links, size_t n_workers,
                    const struct model *model, struct error *err)
{
    if (model->n_banks == 0)
        return error_set(err, ERROR_UNSUPPORTED, "the model has no experts for workers to hold");
    log_info("measuring the workers' drives, processors and network");
    struct measurements *both = calloc(2, sizeof *both);
    bool ok = both ? measure_workers(survey, links, n_workers, model, &both[0], &both[1], err)
                   : error_no_memory(err, "measuring the workers");
    free(both);
    return ok && measure_link(survey, links, n_workers, err);
}

uint64_t survey_held_bytes(const Wire__Drive *drive, uint64_t spread_id)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < drive->n_holdings; i++)
        if (is_copy_of(drive->holdings[i]->spread_id, spread_id))
            bytes += drive->holdings[i]->bytes;
    return bytes;
}

/* Who else draws on a filesystem. */
struct sharing {
    size_t n_stores;
    uint64_t held_bytes;
};

static struct sharing find_sharing(const struct survey *survey, size_t n_workers, uint64_t device,
                                   uint64_t spread_id)
{
    struct sharing sharing = {0};
    for (size_t i = 0; i < n_workers; i++) {
        const Wire__Report *report = survey->workers[i].report;
        for (size_t drive = 0; drive < report->n_drives; drive++) {
            if (report->drives[drive]->device == device) {
                sharing.n_stores++;
                sharing.held_bytes += survey_held_bytes(report->drives[drive], spread_id);
            }
        }
    }
    return sharing;
}

static uint64_t room_of(const Wire__Drive *drive, const struct sharing *sharing, uint64_t spread_id,
                        uint64_t reserved_bytes)
{
    /* Some is left for the filesystem, and some for rewriting one bank beside its old file. */
    uint64_t free_bytes = drive->free_bytes;
    free_bytes -= min_size(free_bytes, reserved_bytes + min_size(free_bytes / 64, GIB) +
                                           sharing->held_bytes / 32);
    uint64_t room = (free_bytes + sharing->held_bytes) / max_size(sharing->n_stores, 1);
    if (drive->has_allowed_bytes)
        room = min_size(room, drive->allowed_bytes + survey_held_bytes(drive, spread_id));
    return room;
}

bool survey_targets(const struct survey *survey, size_t n_workers, uint64_t spread_id,
                    uint64_t reserved_device, uint64_t reserved_bytes, struct placement *placement,
                    struct error *err)
{
    placement->n_targets = 0;
    placement->link_bytes_per_s = survey->link_bytes_per_s;
    for (size_t i = 0; i < n_workers; i++) {
        const struct surveyed_worker *worker = &survey->workers[i];
        const Wire__Report *report = worker->report;
        if (report->n_drives == 0)
            return error_set(err, ERROR_UNSUPPORTED,
                             "worker %s serves a checkpoint in place; start it with --store DIR",
                             worker->address);
        if (placement->n_targets + report->n_drives > MAX_TARGETS)
            return error_set(err, ERROR_UNSUPPORTED, "a cluster has at most %d stores",
                             MAX_TARGETS);
        struct target *targets = placement->targets + placement->n_targets;
        double read_rate = 0;
        for (size_t d = 0; d < report->n_drives; d++) {
            const Wire__Drive *drive = report->drives[d];
            struct sharing sharing = find_sharing(survey, n_workers, drive->device, spread_id);
            targets[d] = (struct target){
                .worker = i,
                .bytes_per_s = worker->read_bytes_per_s[d] / (double)sharing.n_stores,
                .room_bytes = room_of(drive, &sharing, spread_id,
                                      drive->device == reserved_device ? reserved_bytes : 0),
            };
            read_rate += targets[d].bytes_per_s;
        }
        /* Reading and computing overlap, so the slower of the two sets the pace. */
        for (size_t d = 0; read_rate > worker->compute_bytes_per_s && d < report->n_drives; d++)
            targets[d].bytes_per_s =
                worker->compute_bytes_per_s * (targets[d].bytes_per_s / read_rate);
        placement->n_targets += report->n_drives;
    }
    return true;
}
