#include "coordinator/api/status_json.h"

#include "coordinator/cluster/time_split.h"

#include <inttypes.h>

const char *status_health(const struct scheduler_status *status)
{
    if (status->failure.kind != ERROR_NONE)
        return "failing";
    for (size_t i = 0; i < status->n_workers; i++)
        if (!status->workers[i].is_up)
            return "degraded";
    return "ok";
}

static void append_worker(struct buffer *out, const struct worker_status *worker)
{
    const struct worker_stats *stats = &worker->stats;
    buffer_append_text(out, "{\"address\":");
    json_append_string(out, worker->address, strlen(worker->address));
    buffer_printf(out, ",\"up\":%s,\"failures\":%" PRIu64, worker->is_up ? "true" : "false",
                  worker->n_failures);
    if (!worker->is_up) {
        buffer_append_text(out, ",\"fault\":");
        json_append_string(out, worker->fault, strlen(worker->fault));
    }
    buffer_printf(out,
                  ",\"bytes_read\":%" PRIu64 ",\"cache_hits\":%" PRIu64 ",\"cache_misses\":%" PRIu64
                  ",\"compute_s\":%.3f,\"drive_busy_s\":%.3f,\"latency_s\":%.6f}",
                  stats->bytes_read, stats->cache_hits, stats->cache_misses, stats->compute_s,
                  stats->drive_busy_s, worker_latency_s(stats));
}

void status_append_members(struct buffer *out, const struct service *service,
                           const struct scheduler_status *status)
{
    const struct service_counters *counters = service_counters(service);
    const char *model = service_model_name(service);
    buffer_append_text(out, "\"model\":");
    json_append_string(out, model, strlen(model));
    if (status->failure.kind != ERROR_NONE) {
        buffer_append_text(out, ",\"failure\":");
        json_append_string(out, status->failure.message, strlen(status->failure.message));
    }
    buffer_printf(out, ",\"health\":\"%s\"", status_health(status));
    buffer_printf(out, ",\"vision\":%s", service_sees(service) ? "true" : "false");
    buffer_printf(out, ",\"healthy\":%s,\"context\":%zu,\"slots\":%zu",
                  status->failure.kind == ERROR_NONE ? "true" : "false", status->context,
                  status->n_slots);
    buffer_printf(out,
                  ",\"requests\":{\"running\":%zu,\"waiting\":%zu,\"finished\":%" PRIu64
                  ",\"cancelled\":%" PRIu64 ",\"refused\":%" PRIu64 ",\"failed\":%" PRIu64 "}",
                  status->n_running, status->n_waiting, counters->n_finished, counters->n_cancelled,
                  counters->n_refused, counters->n_failed);
    buffer_printf(out,
                  ",\"tokens\":{\"prefilled\":%" PRIu64 ",\"reused\":%" PRIu64
                  ",\"decoded\":%" PRIu64 ",\"drafted\":%" PRIu64 ",\"accepted\":%" PRIu64
                  "},\"prefix_cache\":{\"memory_bytes\":%" PRIu64 ",\"disk_bytes\":%" PRIu64
                  "},\"workers\":[",
                  status->n_prefilled, status->n_reused, status->n_decoded, status->n_drafted,
                  status->n_accepted, status->memory_bytes, status->disk_bytes);
    for (size_t i = 0; i < status->n_workers; i++) {
        buffer_append_text(out, i > 0 ? "," : "");
        append_worker(out, &status->workers[i]);
    }
    buffer_append_text(out, "]");
}
