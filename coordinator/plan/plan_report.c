/* A plan in words, and as JSON. */
#include "coordinator/plan/plan.h"

#include "engine/models/family.h"

#include <inttypes.h>
#include <string.h>

#define LINE_WIDTH 88
/* A limit is mentioned once lifting it would gain this much. */
#define NOTABLE_GAIN 1.1
#define NOTABLE_TRUNK_PART 0.25
/* Between 1 and 2.5 GbE. */
#define THIN_LINK_BYTES_PER_S 200e6

static const struct {
    const char *key, *doubled, *verdict;
} RESOURCES[RESOURCE_COUNT] = {
    [RESOURCE_DRIVE] = {"drive", "drives twice as fast",
                        "the workers' drives. More workers, a second drive in each, or more RAM "
                        "for their caches would help."},
    [RESOURCE_NETWORK] = {"network", "a network twice as fast",
                          "the network. A faster link at the coordinator would help; the workers' "
                          "own links matter less."},
    [RESOURCE_WORKER_CPU] = {"worker CPU", "worker CPUs twice as fast",
                             "the worker CPUs. More workers, or more cores and faster memory in "
                             "them, would help."},
    [RESOURCE_TRUNK] = {"trunk", "a coordinator twice as fast",
                        "the trunk, which the coordinator computes alone. More cores and faster "
                        "memory there would help; more workers would help less."},
};

static struct short_text speed_text(double tok_s)
{
    struct short_text out;
    snprintf(out.text, sizeof out.text, tok_s < 99.5 ? "%#.2g" : "%.0f", tok_s);
    size_t last = strlen(out.text) - 1;
    if (out.text[last] == '.')
        out.text[last] = 0;
    return out;
}

static struct short_text rate_text(double bytes_per_s)
{
    struct short_text out;
    snprintf(out.text, sizeof out.text, "%.20s/s", size_text((uint64_t)bytes_per_s).text);
    return out;
}

static const char *worker_name(const struct site_worker *worker)
{
    return worker->address ? worker->address : worker->name.text;
}

static double read_bytes_per_s(const struct site *site, size_t worker)
{
    double total = 0;
    for (size_t i = 0; i < site->placement.n_targets; i++)
        total += site->placement.targets[i].worker == worker ? site->read_bytes_per_s[i] : 0;
    return total;
}

static size_t count_used(const struct plan *plan)
{
    size_t count = 0;
    for (size_t i = 0; i < plan->site.n_workers; i++)
        count += plan->forecast.workers[i].disk_bytes > 0;
    return count;
}

/* ---- Limits. Each writes its sentences if it bites. ---- */

static void limit_streamed_trunk(const struct plan *plan, struct buffer *out)
{
    const struct workload *workload = &plan->workload;
    if (workload->streamed_bytes == 0)
        return;
    buffer_printf(out,
                  "The trunk does not fit the coordinator's RAM: %s of its %s is read from disk "
                  "for every token, here at an assumed %s. ",
                  size_text(workload->streamed_bytes).text, size_text(workload->trunk_bytes).text,
                  rate_text(plan->site.read_bytes_per_s[0]).text);
    trunk_write_advice(workload->model, workload->precision, &workload->layout, out);
}

static void limit_trunk(const struct plan *plan, struct buffer *out)
{
    double part = plan->forecast.trunk_s * plan->forecast.decode_tok_s;
    if (part >= NOTABLE_TRUNK_PART)
        buffer_printf(out,
                      "The trunk takes %.0f%% of each token, and workers do not speed it up: no "
                      "number of them decodes faster than %s tok/s.",
                      100 * part, speed_text(1 / plan->forecast.trunk_s).text);
}

static void limit_link(const struct plan *plan, struct buffer *out)
{
    const struct speeds *doubled = &plan->doubled[RESOURCE_NETWORK];
    if (doubled->decode_tok_s < NOTABLE_GAIN * plan->forecast.decode_tok_s &&
        doubled->prefill_tok_s < NOTABLE_GAIN * plan->forecast.prefill_tok_s)
        return;
    buffer_printf(out,
                  "Every worker's reply crosses the coordinator's link. That caps prefill at %s "
                  "tok/s, and each added worker lowers the cap.",
                  speed_text(plan->forecast.link_prefill_tok_s).text);
    if (plan->site.placement.link_bytes_per_s < THIN_LINK_BYTES_PER_S)
        buffer_append_text(out, " Use 2.5 GbE or better.");
}

static void limit_narrow_experts(const struct plan *plan, struct buffer *out)
{
    size_t n_slices = bank_slice_count(&plan->workload.model->banks[0]), n_used = count_used(plan);
    if (n_slices < n_used)
        buffer_printf(out,
                      "The experts are narrow: each has %zu slice%s for %zu workers, so a token's "
                      "work falls unevenly and the gain is less than the number of workers.",
                      n_slices, n_slices == 1 ? "" : "s", n_used);
}

static void limit_idle_workers(const struct plan *plan, struct buffer *out)
{
    size_t n_idle = plan->site.n_workers - count_used(plan);
    if (n_idle > 0)
        buffer_printf(
            out,
            "%zu of the workers would get no experts%s. A worker is left out if it has no "
            "room, or if waiting for its drive or its reply costs more than it saves.",
            n_idle, plan->n_copies > 1 ? " of the first copy" : "");
}

static const struct {
    const char *key;
    void (*write)(const struct plan *plan, struct buffer *out);
} LIMITS[] = {
    {"streamed trunk", limit_streamed_trunk},
    {"trunk", limit_trunk},
    {"link", limit_link},
    {"narrow experts", limit_narrow_experts},
    {"idle workers", limit_idle_workers},
};

/* ---- Text ---- */

/* Writes `words` as a paragraph after a blank line, and empties it. */
static void flush_paragraph(struct buffer *words, struct buffer *out)
{
    out->failed |= words->failed;
    if (words->size == 0)
        return;
    size_t column = 0;
    for (const char *at = words->data; *at; at += strspn(at, " ")) {
        size_t size = strcspn(at, " ");
        bool breaks = column == 0 || column + 1 + size > LINE_WIDTH;
        buffer_printf(out, "%c%.*s", breaks ? '\n' : ' ', (int)size, at);
        column = breaks ? size : column + 1 + size;
        at += size;
    }
    buffer_append_text(out, "\n");
    buffer_truncate(words, 0);
}

static void write_weights(const struct workload *workload, struct buffer *out)
{
    const struct model *model = workload->model;
    uint64_t head = model_extra_bytes(model, EXTRA_DRAFTER);
    uint64_t tower = model_extra_bytes(model, EXTRA_VISION);
    buffer_printf(out, "Weights  %s of %s experts and %s of trunk\n",
                  size_text(model_expert_bytes(model)).text,
                  weight_format(model->banks[0].types[EXPERT_GATE])->name,
                  size_text(workload->disk_bytes - head - tower).text);
    const struct bank *draft_banks = model->banks + model->n_banks + model->n_tables;
    const struct {
        const char *name;
        uint64_t bytes;
    } others[] = {
        {"tables", model_table_bytes(model)},
        {"draft head", head + banks_stored_bytes(draft_banks, model->n_draft_banks)},
        {"vision tower", tower},
    };
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (others[i].bytes > 0)
            buffer_printf(out, "         %s of %s\n", size_text(others[i].bytes).text,
                          others[i].name);
}

static void write_heading(const struct plan *plan, struct buffer *out)
{
    const struct model *model = plan->workload.model;
    const struct site *site = &plan->site;
    buffer_printf(
        out, "Model    %s\n         %s, %zu layers, %zu of %u experts a token; sizes from its %s\n",
        plan->name, model->family->model_type, model->n_layers, model->top_k,
        model->banks[0].n_experts, model->checkpoint ? "headers" : "config");
    write_weights(&plan->workload, out);
    buffer_printf(out, "Cluster  %zu %s worker%s; the coordinator's link carries %s\n",
                  site->n_workers, site->measured ? "measured" : "described",
                  site->n_workers == 1 ? "" : "s",
                  rate_text(site->placement.link_bytes_per_s).text);
    if (plan->n_copies > 1)
        buffer_printf(out, "Copies   %zu of each slice; the speeds are with every worker up\n",
                      plan->n_copies);
}

static void write_machines(const struct plan *plan, struct buffer *out)
{
    const struct site *site = &plan->site;
    int width = (int)strlen("coordinator");
    for (size_t i = 0; i < site->n_workers; i++)
        width = (int)max_size((size_t)width, strlen(worker_name(&site->workers[i])));
    buffer_printf(out, "\n%-*s %10s %10s %11s %11s %6s %11s\n", width, "", "disk", "RAM", "CPU",
                  "drives", "share", "cache hits");
    buffer_printf(out, "%-*s %10s %10s %11s\n", width, "coordinator",
                  size_text(plan->workload.disk_bytes + plan->workload.quantised_bytes).text,
                  size_text(plan->workload.ram_bytes).text, rate_text(site->cpu.bytes_per_s).text);
    for (size_t i = 0; i < site->n_workers; i++) {
        const struct worker_forecast *worker = &plan->forecast.workers[i];
        buffer_printf(out, "%-*s %10s %10s %11s %11s %5.0f%% %10.0f%%\n", width,
                      worker_name(&site->workers[i]), size_text(plan->disk_bytes[i]).text,
                      size_text(worker->cache_bytes + WORKER_BYTES).text,
                      rate_text(site->workers[i].cpu.bytes_per_s).text,
                      rate_text(read_bytes_per_s(site, i)).text, 100 * worker->share,
                      100 * worker->hit_rate);
    }
}

static void write_speeds(const char *label, struct speeds speeds, struct buffer *out)
{
    if (speeds.decode_tok_s > 0)
        buffer_printf(out, "  with %-29s %8s %8s\n", label, speed_text(speeds.decode_tok_s).text,
                      speed_text(speeds.prefill_tok_s).text);
}

void plan_write_text(const struct plan *plan, struct buffer *out)
{
    const struct forecast *forecast = &plan->forecast;
    write_heading(plan, out);
    write_machines(plan, out);
    buffer_printf(out, "\n%-36s %8s %8s\n%-36s %8s %8s\n", "", "decode", "prefill",
                  "Predicted tok/s", speed_text(forecast->decode_tok_s).text,
                  speed_text(forecast->prefill_tok_s).text);
    char full[64];
    snprintf(full, sizeof full, "a full context of %zu", plan->workload.context);
    buffer_printf(out, "  with %-29s %8s\n", full, speed_text(forecast->full_decode_tok_s).text);
    if (plan->site.n_workers > 1)
        write_speeds("one worker", plan->one_worker, out);
    write_speeds("twice the workers", plan->doubled_workers, out);
    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++)
        write_speeds(RESOURCES[resource].doubled, plan->doubled[resource], out);

    struct buffer words = {0};
    bool same = plan->bottleneck == plan->prefill_bottleneck;
    buffer_printf(&words, "The bottleneck%s is %s", same ? "" : " of decode",
                  RESOURCES[plan->bottleneck].verdict);
    if (!same)
        buffer_printf(&words, " That of prefill is %s",
                      RESOURCES[plan->prefill_bottleneck].verdict);
    flush_paragraph(&words, out);
    for (size_t i = 0; i < COUNT_OF(LIMITS); i++) {
        LIMITS[i].write(plan, &words);
        flush_paragraph(&words, out);
    }
    buffer_free(&words);
}

/* ---- JSON ---- */

static void json_speeds(const char *key, struct speeds speeds, struct buffer *out)
{
    if (speeds.decode_tok_s > 0)
        buffer_printf(out, "\"%s\": {\"decode_tok_s\": %.6g, \"prefill_tok_s\": %.6g}", key,
                      speeds.decode_tok_s, speeds.prefill_tok_s);
    else
        buffer_printf(out, "\"%s\": null", key);
}

static void json_machines(const struct plan *plan, struct buffer *out)
{
    const struct workload *workload = &plan->workload;
    const struct site *site = &plan->site;
    buffer_printf(out,
                  "\"coordinator\": {\"disk_bytes\": %" PRIu64 ", \"ram_bytes\": %" PRIu64
                  ", \"context_bytes\": %" PRIu64 ", \"streamed_bytes\": %" PRIu64
                  ", \"compute_bytes_per_s\": %.0f}, \"workers\": [",
                  workload->disk_bytes + workload->quantised_bytes, workload->ram_bytes,
                  workload->context_bytes, workload->streamed_bytes, site->cpu.bytes_per_s);
    for (size_t i = 0; i < site->n_workers; i++) {
        const struct worker_forecast *worker = &plan->forecast.workers[i];
        const char *name = worker_name(&site->workers[i]);
        buffer_printf(out, "%s{\"address\": ", i ? ", " : "");
        json_append_string(out, name, strlen(name));
        buffer_printf(out,
                      ", \"disk_bytes\": %" PRIu64 ", \"ram_bytes\": %" PRIu64
                      ", \"cache_bytes\": %" PRIu64 ", \"share\": %.6g, \"hit_rate\": %.6g"
                      ", \"read_bytes_per_s\": %.0f, \"compute_bytes_per_s\": %.0f}",
                      plan->disk_bytes[i], worker->cache_bytes + WORKER_BYTES, worker->cache_bytes,
                      worker->share, worker->hit_rate, read_bytes_per_s(site, i),
                      site->workers[i].cpu.bytes_per_s);
    }
    buffer_append_text(out, "]");
}

static void json_limits(const struct plan *plan, struct buffer *out)
{
    struct buffer words = {0};
    const char *separator = "";
    buffer_append_text(out, "\"limits\": {");
    for (size_t i = 0; i < COUNT_OF(LIMITS); i++) {
        buffer_truncate(&words, 0);
        LIMITS[i].write(plan, &words);
        if (words.size == 0)
            continue;
        buffer_printf(out, "%s\"%s\": ", separator, LIMITS[i].key);
        json_append_string(out, words.data, words.size);
        separator = ", ";
    }
    buffer_append_text(out, "}");
    out->failed |= words.failed;
    buffer_free(&words);
}

void plan_write_json(const struct plan *plan, struct buffer *out)
{
    const struct model *model = plan->workload.model;
    const struct forecast *forecast = &plan->forecast;
    buffer_append_text(out, "{\"model\": ");
    json_append_string(out, plan->name, strlen(plan->name));
    buffer_printf(out,
                  ", \"sizes_from\": \"%s\", \"expert_bytes\": %" PRIu64 ", \"context\": %zu"
                  ", \"chunk\": %zu, \"measured\": %s, \"link_bytes_per_s\": %.0f"
                  ", \"decode_tok_s\": %.6g, \"prefill_tok_s\": %.6g"
                  ", \"full_context_decode_tok_s\": %.6g, \"bottleneck\": \"%s\""
                  ", \"prefill_bottleneck\": \"%s\", ",
                  model->checkpoint ? "headers" : "config", model_expert_bytes(model),
                  plan->workload.context, plan->workload.chunk,
                  plan->site.measured ? "true" : "false", plan->site.placement.link_bytes_per_s,
                  forecast->decode_tok_s, forecast->prefill_tok_s, forecast->full_decode_tok_s,
                  RESOURCES[plan->bottleneck].key, RESOURCES[plan->prefill_bottleneck].key);
    buffer_printf(out, "\"copies\": %zu, ", plan->n_copies);
    json_machines(plan, out);
    buffer_append_text(out, ", ");
    json_speeds("one_worker", plan->one_worker, out);
    buffer_append_text(out, ", \"doubled\": {");
    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++) {
        json_speeds(RESOURCES[resource].key, plan->doubled[resource], out);
        buffer_append_text(out, ", ");
    }
    json_speeds("workers", plan->doubled_workers, out);
    buffer_append_text(out, "}, ");
    json_limits(plan, out);
    buffer_append_text(out, "}\n");
}
