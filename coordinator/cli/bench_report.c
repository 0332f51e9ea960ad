#include "coordinator/cli/bench_report.h"

#include "coordinator/cluster/time_split.h"
#include "engine/base/units.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

struct worker_figures {
    double drive_s, compute_s, waiting_s; /* they add up to the phase */
    double hit_rate, prefetched_share, drive_busy_share, wire_bytes_per_unit;
};

static struct time_split split_phase(const struct runner *runner, const struct bench_phase *phase)
{
    struct worker_stats stats[MAX_WORKERS] = {0};
    for (size_t i = 0; i < runner->links->count; i++)
        stats[i] = phase->workers[i].stats;
    return split_time(phase->seconds, phase->experts_s, stats, runner->links->count);
}

static struct worker_figures figures_of(const struct model *model, const struct bench_phase *phase,
                                        const struct bench_worker *worker)
{
    const struct worker_stats *stats = &worker->stats;
    double n_units = 0;
    for (size_t bank = 0; bank < model->n_banks; bank++)
        n_units += (double)phase->n_tokens * model->banks[bank].hidden;
    return (struct worker_figures){
        .drive_s = stats->elapsed_s - stats->compute_s,
        .compute_s = stats->compute_s,
        .waiting_s = fmax(phase->seconds - stats->elapsed_s, 0),
        .hit_rate = worker_hit_rate(stats),
        .prefetched_share = ratio((double)stats->prefetched, (double)stats->cache_misses),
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
    double rate = tokens_per_s(phase);
    struct time_split split = split_phase(runner, phase);
    printf("%s: %.*f tok/s (%zu token%s in %s)\n", title, rate < 1 ? 3 : 1, rate, phase->n_tokens,
           phase->n_tokens == 1 ? "" : "s", duration_text(phase->seconds).text);
    for (enum time_part part = 0; part < TIME_PART_COUNT; part++)
        printf("  %-14s  %9.2f ms a token  %3.0f%%\n", time_parts[part].label,
               split.seconds[part] * 1e3 / (double)phase->n_tokens,
               100 * ratio(split.seconds[part], phase->seconds));
    printf("  Bottleneck: %s; %s.\n\n", time_parts[split.largest].label,
           time_parts[split.largest].remedy);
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
    struct time_split split = split_phase(runner, phase);
    buffer_printf(out,
                  ", \"%s_tok_s\": %.6g, \"%s\": {\"tokens\": %zu, \"seconds\": %.6g, "
                  "\"bottleneck\": \"%s\"",
                  key, tokens_per_s(phase), key, phase->n_tokens, phase->seconds,
                  time_parts[split.largest].key);
    for (enum time_part part = 0; part < TIME_PART_COUNT; part++)
        buffer_printf(out, ", \"%s_s\": %.6g", time_parts[part].key, split.seconds[part]);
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
