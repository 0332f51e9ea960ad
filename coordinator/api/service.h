/* A model in service: what every API and transport shares. It belongs to the event loop's thread.
 * Prompts are rendered on a second thread and tokens made on a third, so the loop never waits. */
#pragma once

#include "coordinator/scheduler/scheduler.h"

struct event_base;
struct recent;
struct service;

/* Since the start. */
struct service_counters {
    uint64_t n_finished, n_cancelled, n_refused, n_failed;
    uint64_t n_prompt_tokens, n_cached_tokens, n_output_tokens;
    double first_token_s; /* summed over n_first_tokens requests */
    uint64_t n_first_tokens;
};

/* `name` is the model as the user gave it. Open it from the main thread, as a crew must be. */
struct service *service_open(struct event_base *loop, const char *name,
                             const struct runner_options *runner_options,
                             const struct scheduler_options *scheduler_options, struct error *err);
/* Completions that are still under way get COMPLETION_FAILED with status 503. */
void service_close(struct service *service);

/* What clients are told that the model is called. It has no part of a local path but the last. */
const char *service_model_name(const struct service *service);
struct event_base *service_loop(const struct service *service);
struct scheduler *service_scheduler(const struct service *service);
const struct service_counters *service_counters(const struct service *service);
struct recent *service_recent(const struct service *service);
/* For its shapes, which are constant. */
const struct model *service_model(const struct service *service);
/* Whether the model takes images. */
bool service_sees(const struct service *service);
