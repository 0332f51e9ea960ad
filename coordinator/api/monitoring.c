/* /health, and /metrics in Prometheus's text format. */
#include "coordinator/api/http_server.h"
#include "coordinator/api/status_json.h"
#include "engine/base/utf8.h"

#include <inttypes.h>

static void answer_health(struct http_exchange *exchange, struct service *service)
{
    struct scheduler_status status;
    scheduler_read_status(service_scheduler(service), &status);
    /* The cause may name workers and files, and this route needs no key: it is in the log. */
    bool failing = status.failure.kind != ERROR_NONE;
    struct buffer body = {0};
    buffer_printf(&body, "{\"status\":\"%s\"}", status_health(&status));
    http_reply(exchange, failing ? 503 : 200, "application/json", &body);
    buffer_free(&body);
}

/* Counters are the metrics whose names end in _total. */
static void declare(struct buffer *out, const char *name, const char *help)
{
    buffer_printf(out, "# HELP shimmer_%s %s\n# TYPE shimmer_%s %s\n", name, help, name,
                  strstr(name, "_total") ? "counter" : "gauge");
}

static void write_labelled(struct buffer *out, const char *name, const char *label,
                           const char *text, double value)
{
    buffer_printf(out, "shimmer_%s{%s=\"", name, label);
    for (const char *at = text; *at; at++) {
        if (strchr("\\\"\n", *at))
            buffer_printf(out, "\\%c", *at == '\n' ? 'n' : *at);
        else
            buffer_append(out, at, 1);
    }
    buffer_printf(out, "\"} %.15g\n", value);
}

static void write_requests(struct buffer *out, const struct service_counters *counters)
{
    static const char name[] = "requests_total";
    declare(out, name, "Completions, by how they ended.");
    write_labelled(out, name, "outcome", "finished", (double)counters->n_finished);
    write_labelled(out, name, "outcome", "cancelled", (double)counters->n_cancelled);
    write_labelled(out, name, "outcome", "refused", (double)counters->n_refused);
    write_labelled(out, name, "outcome", "failed", (double)counters->n_failed);
    buffer_printf(out,
                  "# HELP shimmer_first_token_seconds From a request to its first token.\n"
                  "# TYPE shimmer_first_token_seconds summary\n"
                  "shimmer_first_token_seconds_sum %.15g\n"
                  "shimmer_first_token_seconds_count %" PRIu64 "\n",
                  counters->first_token_s, counters->n_first_tokens);
}

static void write_totals(struct buffer *out, const struct service_counters *counters,
                         const struct scheduler_status *status)
{
    const struct {
        const char *name, *help;
        double value;
    } metrics[] = {
        {"healthy", "0 while requests fail.", status->failure.kind == ERROR_NONE},
        {"slots", "Requests that can run at once.", status->n_slots},
        {"context_tokens", "The most tokens in a conversation.", status->context},
        {"requests_running", "Requests that have a slot.", status->n_running},
        {"requests_waiting", "Requests in the queue.", status->n_waiting},
        {"prompt_tokens_total", "Tokens in prompts.", counters->n_prompt_tokens},
        {"cached_tokens_total", "Tokens in prompts that were cached.", counters->n_cached_tokens},
        {"output_tokens_total", "Tokens in answers.", counters->n_output_tokens},
        {"steps_total", "Passes through the model.", status->n_steps},
        {"prefilled_positions_total", "Prompt positions computed.", status->n_prefilled},
        {"reused_positions_total", "Prompt positions taken from the cache.", status->n_reused},
        {"decoded_positions_total", "Answer positions computed.", status->n_decoded},
        {"drafted_tokens_total", "Guessed tokens that were checked.", status->n_drafted},
        {"accepted_tokens_total", "Guessed tokens that were right.", status->n_accepted},
        {"busy_seconds_total", "Time in steps.", status->busy_s},
        {"experts_seconds_total", "Time in steps spent on the workers.", status->experts_s},
        {"prefix_cache_memory_bytes", "The prefix cache's size in memory.", status->memory_bytes},
        {"prefix_cache_disk_bytes", "The prefix cache's size on disk.", status->disk_bytes},
    };
    for (size_t i = 0; i < COUNT_OF(metrics); i++) {
        declare(out, metrics[i].name, metrics[i].help);
        buffer_printf(out, "shimmer_%s %.15g\n", metrics[i].name, metrics[i].value);
    }
}

static void write_workers(struct buffer *out, const struct scheduler_status *status)
{
    static const char *const metrics[][2] = {
        {"worker_up", "0 while it is left out of the cluster."},
        {"worker_failures_total", "Times that it has been left out."},
        {"worker_replies_total", "Requests for experts that it answered."},
        {"worker_latency_seconds_total", "Time from each of those to its reply."},
        {"worker_read_bytes_total", "Bytes read from its drives."},
        {"worker_cache_hits_total", "Experts found in its RAM."},
        {"worker_cache_misses_total", "Experts that it had to read."},
        {"worker_compute_seconds_total", "Time that it computed."},
        {"worker_drive_seconds_total", "Time that its drives were busy."},
        {"worker_critical_seconds_total", "Time that a layer waited for it, the last to finish."},
    };
    for (size_t m = 0; m < COUNT_OF(metrics); m++) {
        declare(out, metrics[m][0], metrics[m][1]);
        for (size_t i = 0; i < status->n_workers; i++) {
            const struct worker_status *worker = &status->workers[i];
            const struct worker_stats *stats = &worker->stats;
            const double values[COUNT_OF(metrics)] = {
                worker->is_up,       worker->n_failures,
                stats->n_replies,    stats->latency_s,
                stats->bytes_read,   stats->cache_hits,
                stats->cache_misses, stats->compute_s,
                stats->drive_busy_s, stats->critical_compute_s + stats->critical_drive_s,
            };
            write_labelled(out, metrics[m][0], "worker", worker->address, values[m]);
        }
    }
}

static void answer_metrics(struct http_exchange *exchange, struct service *service)
{
    struct scheduler_status status;
    scheduler_read_status(service_scheduler(service), &status);
    char model[256];
    snprintf(model, sizeof model, "%s", service_model_name(service));
    utf8_make_printable(model);
    struct buffer body = {0};
    declare(&body, "model_info", "The model in service.");
    write_labelled(&body, "model_info", "model", model, 1);
    write_requests(&body, service_counters(service));
    write_totals(&body, service_counters(service), &status);
    write_workers(&body, &status);
    http_reply(exchange, 200, "text/plain; version=0.0.4; charset=utf-8", &body);
    buffer_free(&body);
}

const struct http_route monitoring_routes[] = {
    {"GET", "/health", answer_health, .is_public = true},
    {"GET", "/metrics", answer_metrics},
    {0},
};
