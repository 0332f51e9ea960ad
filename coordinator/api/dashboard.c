/* The dashboard's page, which is public since it is the same for everyone, and its data. */
#include "coordinator/api/http_server.h"
#include "coordinator/api/recent.h"
#include "coordinator/api/status_json.h"
#include "coordinator/cluster/time_split.h"
#include "coordinator/web/files.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#define ASSETS "/assets/"

/* With no trusted types, the browser refuses to turn any string into markup or script. */
static const char policy[] =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'";

/* Frees the body. */
static void reply(struct http_exchange *exchange, const char *content_type, struct buffer *body)
{
    http_add_header(exchange, "Content-Security-Policy", policy);
    http_add_header(exchange, "X-Content-Type-Options", "nosniff");
    http_add_header(exchange, "Cache-Control", "no-store");
    http_reply(exchange, 200, content_type, body);
    buffer_free(body);
}

static void answer_file(struct http_exchange *exchange, struct service *service)
{
    (void)service;
    const char *path = http_path(exchange);
    const char *name = strcmp(path, "/") == 0 ? "index.html" : path + strlen(ASSETS);
    for (const struct web_file *file = web_files; file->name; file++) {
        if (strcmp(file->name, name) != 0)
            continue;
        struct buffer body = {0};
        buffer_append(&body, file->bytes, file->size);
        reply(exchange, file->content_type, &body);
        return;
    }
    struct api_error error = {0};
    api_refuse(&error, 404, "unknown_url", NULL, "the dashboard has no file %.200s", path);
    http_fail(exchange, &error);
}

static void append_phase(struct buffer *out, const char *key, const struct work *work,
                         size_t n_workers)
{
    if (work->n_tokens == 0) {
        buffer_printf(out, "\"%s\":null,", key);
        return;
    }
    struct time_split split = split_time(work->busy_s, work->experts_s, work->workers, n_workers);
    buffer_printf(out,
                  "\"%s\":{\"tokens\":%" PRIu64 ",\"seconds\":%.6g,\"bottleneck\":\"%s\","
                  "\"remedy\":\"%s\",\"parts\":[",
                  key, work->n_tokens, work->busy_s, time_parts[split.largest].key,
                  time_parts[split.largest].remedy);
    for (enum time_part part = 0; part < TIME_PART_COUNT; part++)
        buffer_printf(out, "%s{\"key\":\"%s\",\"label\":\"%s\",\"seconds\":%.6g}", part ? "," : "",
                      time_parts[part].key, time_parts[part].label, split.seconds[part]);
    buffer_append_text(out, "]},");
}

static void append_rates(struct buffer *out, const struct worker_stats *stats, double busy_s)
{
    if (stats->n_replies == 0) {
        buffer_append_text(out, "null");
        return;
    }
    buffer_printf(out,
                  "{\"read_bytes_per_s\":%.6g,\"drive_busy_share\":%.6g,\"hit_rate\":%.6g,"
                  "\"latency_s\":%.6g}",
                  ratio((double)stats->bytes_read, busy_s),
                  fmin(ratio(stats->drive_busy_s, busy_s), 1), worker_hit_rate(stats),
                  worker_latency_s(stats));
}

static void answer_status(struct http_exchange *exchange, struct service *service)
{
    struct recent *recent = service_recent(service);
    const struct scheduler_status *status = recent_sample(recent);
    struct buffer body = {0};
    buffer_append_text(&body, "{");
    status_append_members(&body, service, status);
    buffer_append_text(&body, ",\"recent\":{");
    struct work work;
    recent_read(recent, RECENT_PREFILL, &work);
    append_phase(&body, "prefill", &work, status->n_workers);
    recent_read(recent, RECENT_DECODE, &work);
    append_phase(&body, "decode", &work, status->n_workers);
    recent_read(recent, RECENT_ALL, &work);
    buffer_append_text(&body, "\"workers\":[");
    for (size_t i = 0; i < status->n_workers; i++) {
        buffer_append_text(&body, i ? "," : "");
        append_rates(&body, &work.workers[i], work.busy_s);
    }
    buffer_append_text(&body, "]}}");
    reply(exchange, "application/json", &body);
}

static void answer_experts(struct http_exchange *exchange, struct service *service)
{
    const struct model *model = service_model(service);
    size_t n_experts = 0;
    for (size_t bank = 0; bank < model->n_banks; bank++)
        n_experts += model->banks[bank].n_experts;
    uint64_t *uses = calloc(n_experts + 1, sizeof *uses);
    struct buffer body = {.failed = !uses};
    if (uses) {
        scheduler_read_expert_uses(service_scheduler(service), uses);
        const uint64_t *count = uses;
        buffer_append_text(&body, "{\"uses\":[");
        for (size_t bank = 0; bank < model->n_banks; bank++) {
            buffer_append_text(&body, bank ? ",[" : "[");
            for (size_t expert = 0; expert < model->banks[bank].n_experts; expert++)
                buffer_printf(&body, "%s%" PRIu64, expert ? "," : "", *count++);
            buffer_append_text(&body, "]");
        }
        buffer_append_text(&body, "]}");
    }
    free(uses);
    reply(exchange, "application/json", &body);
}

const struct http_route dashboard_routes[] = {
    {"GET", "/dashboard/status", answer_status},
    {"GET", "/dashboard/experts", answer_experts},
    {"GET", ASSETS "*", answer_file, .is_public = true},
    {"GET", "/", answer_file, .is_public = true},
    {0},
};
