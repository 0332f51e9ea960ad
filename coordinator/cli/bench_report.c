#include "coordinator/cli/bench_report.h"

#include "engine/base/units.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum part {
    PART_TRUNK,
    PART_NETWORK,
    PART_DRIVE,
    PART_COMPUTE,
    PART_WAITING,
    PART_COUNT,
};

static const struct {
    const char *key, *label, *remedy;
} parts[PART_COUNT] = {
    [PART_TRUNK] = {"trunk", "trunk",
                    "a faster coordinator would help, and more workers would not"},
    [PART_NETWORK] = {"network", "network", "a faster link at the coordinator would help"},
    [PART_DRIVE] = {"drive", "drive", "more drives or a larger cache would help"},
    [PART_COMPUTE] = {"compute", "expert compute", "more cores for the workers would help"},
    [PART_WAITING] = {"waiting", "waiting",
                      "the workers' loads are uneven, which `shimmer spread` evens out"},
};

struct worker_figures {
    double drive_s, compute_s, waiting_s; /* they add up to the phase */
    double hit_rate, prefetched_share, drive_busy_share, wire_bytes_per_unit;
};

static double ratio(double part, double whole)
{
    return whole > 0 ? part / whole : 0;
}

/* Splits the phase's time, and returns the largest part. A layer lasts as long as its last worker.
 * What the average worker spent of that is drive and compute, and the rest is waiting. */
static enum part split_time(const struct runner *runner, const struct bench_phase *phase,
                            double seconds[PART_COUNT])
{
    double last_s = 0, elapsed_s = 0, compute_s = 0, n_working = 0;
    for (size_t i = 0; i < runner->links->count; i++) {
        const struct worker_stats *stats = &phase->workers[i].stats;
        last_s += stats->critical_compute_s + stats->critical_drive_s;
        elapsed_s += stats->elapsed_s;
        compute_s += stats->compute_s;
        n_working += stats->cache_hits + stats->cache_misses > 0;
    }
    last_s = fmin(last_s, phase->experts_s);
    double average_s = fmin(ratio(elapsed_s, n_working), last_s);
    seconds[PART_TRUNK] = phase->seconds - phase->experts_s;
    seconds[PART_NETWORK] = phase->experts_s - last_s;
    seconds[PART_COMPUTE] = average_s * ratio(compute_s, elapsed_s);
    seconds[PART_DRIVE] = average_s - seconds[PART_COMPUTE];
    seconds[PART_WAITING] = last_s - average_s;
    enum part largest = 0;
    for (enum part part = 0; part < PART_COUNT; part++)
        largest = seconds[part] > seconds[largest] ? part : largest;
    return largest;
}

static struct worker_figures figures_of(const struct model *model, const struct bench_phase *phase,
                                        const struct bench_worker *worker)
{
    const struct worker_stats *stats = &worker->stats;
    double n_units = 0;
    for (size_t bank = 0; bank < model->n_banks; bank++)
        n_units += (double)phase->n_tokens * model->banks[bank].hidden;
    double hits = (double)stats->cache_hits, misses = (double)stats->cache_misses;
    return (struct worker_figures){
        .drive_s = stats->elapsed_s - stats->compute_s,
        .compute_s = stats->compute_s,
        .waiting_s = fmax(phase->seconds - stats->elapsed_s, 0),
        .hit_rate = ratio(hits, hits + misses),
        .prefetched_share = ratio((double)stats->prefetched, misses),
        .drive_busy_share = fmin(ratio(stats->drive_busy_s, phase->seconds), 1),
        .wire_bytes_per_unit =
            ratio((double)(worker->bytes_sent + worker->bytes_received), n_units),
    };
}

static double tokens_per_s(const struct bench_phase *phase)
{
    return ratio((double)phase->n_tokens, phase->seconds);
}

static void print_workers(const struct runner *runner, const struct bench_phase *phase)
{
    int width = (int)strlen("worker");
    for (size_t i = 0; i < runner->links->count; i++)
        width = (int)max_size((size_t)width, strlen(runner->links->items[i].address));
    printf("  %-*s  drive  compute  waiting       read  drive busy  hits  prefetched  wire\n",
           width, "worker");
    double percent = ratio(100, phase->seconds);
    for (size_t i = 0; i < runner->links->count; i++) {
        struct worker_figures figures = figures_of(runner->model, phase, &phase->workers[i]);
        printf("  %-*s  %4.0f%%  %6.0f%%  %6.0f%%  %9s  %9.0f%%  %3.0f%%  %9.0f%%  %4.1f\n", width,
               runner->links->items[i].address, figures.drive_s * percent,
               figures.compute_s * percent, figures.waiting_s * percent,
               size_text(phase->workers[i].stats.bytes_read).text, figures.drive_busy_share * 100,
               figures.hit_rate * 100, figures.prefetched_share * 100, figures.wire_bytes_per_unit);
    }
}

void bench_print_table(const struct runner *runner, const char *title,
                       const struct bench_phase *phase)
{
    if (phase->n_tokens == 0)
        return;
    double seconds[PART_COUNT], rate = tokens_per_s(phase);
    enum part largest = split_time(runner, phase, seconds);
    printf("%s: %.*f tok/s (%zu token%s in %s)\n", title, rate < 1 ? 3 : 1, rate, phase->n_tokens,
           phase->n_tokens == 1 ? "" : "s", duration_text(phase->seconds).text);
    for (enum part part = 0; part < PART_COUNT; part++)
        printf("  %-14s  %9.2f ms a token  %3.0f%%\n", parts[part].label,
               seconds[part] * 1e3 / (double)phase->n_tokens,
               100 * ratio(seconds[part], phase->seconds));
    printf("  Bottleneck: %s; %s.\n\n", parts[largest].label, parts[largest].remedy);
    print_workers(runner, phase);
}

static void append_worker(struct buffer *out, const struct runner *runner,
                          const struct bench_phase *phase, size_t index)
{
    const struct bench_worker *worker = &phase->workers[index];
    const char *address = runner->links->items[index].address;
    struct worker_figures figures = figures_of(runner->model, phase, worker);
    buffer_printf(out, "%s{\"address\": ", index ? ", " : "");
    json_append_string(out, address, strlen(address));
    buffer_printf(out,
                  ", \"drive_s\": %.6g, \"compute_s\": %.6g, \"waiting_s\": %.6g, "
                  "\"drive_busy_share\": %.6g, \"hit_rate\": %.6g, \"prefetched_share\": %.6g, "
                  "\"wire_bytes_per_hidden_unit\": %.6g",
                  figures.drive_s, figures.compute_s, figures.waiting_s, figures.drive_busy_share,
                  figures.hit_rate, figures.prefetched_share, figures.wire_bytes_per_unit);
    buffer_printf(out,
                  ", \"bytes_read\": %" PRIu64 ", \"cache_hits\": %" PRIu64
                  ", \"cache_misses\": %" PRIu64 ", \"prefetched\": %" PRIu64 "}",
                  worker->stats.bytes_read, worker->stats.cache_hits, worker->stats.cache_misses,
                  worker->stats.prefetched);
}

static void append_phase(struct buffer *out, const struct runner *runner, const char *key,
                         const struct bench_phase *phase)
{
    if (phase->n_tokens == 0) {
        buffer_printf(out, ", \"%s_tok_s\": null, \"%s\": null", key, key);
        return;
    }
    double seconds[PART_COUNT];
    enum part largest = split_time(runner, phase, seconds);
    buffer_printf(out,
                  ", \"%s_tok_s\": %.6g, \"%s\": {\"tokens\": %zu, \"seconds\": %.6g, "
                  "\"bottleneck\": \"%s\"",
                  key, tokens_per_s(phase), key, phase->n_tokens, phase->seconds,
                  parts[largest].key);
    for (enum part part = 0; part < PART_COUNT; part++)
        buffer_printf(out, ", \"%s_s\": %.6g", parts[part].key, seconds[part]);
    buffer_append_text(out, ", \"workers\": [");
    for (size_t i = 0; i < runner->links->count; i++)
        append_worker(out, runner, phase, i);
    buffer_append_text(out, "]}");
}

bool bench_print_json(const struct runner *runner, const struct bench_phase *prefill,
                      const struct bench_phase *decode, struct error *err)
{
    struct buffer out = {0};
    buffer_printf(&out, "{\"isa\": \"%s\", \"expert_bytes\": %" PRIu64 ", \"prefill_chunks\": %zu",
                  compute_isa(runner->compute), model_expert_bytes(runner->model),
                  divide_up(prefill->n_tokens, runner->steps[0]->max_rows));
    append_phase(&out, runner, "prefill", prefill);
    append_phase(&out, runner, "decode", decode);
    bool ok = buffer_check(&out, "the output", err);
    if (ok)
        printf("%s}\n", out.data);
    buffer_free(&out);
    return ok;
}
