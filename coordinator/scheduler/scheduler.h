/* Continuous batching. One thread, started here, owns the runner and every conversation's state. It
 * puts the next token of each running request, and some of a waiting prompt, into one step, so that
 * they share each expert's read. A request gets the logits that it would get alone.
 *
 * Any thread may call these functions. A request's hooks run on the scheduler's thread. */
#pragma once

#include "coordinator/scheduler/runner.h"

#define SCHEDULER_MAX_SLOTS MAX_ANSWERS

struct scheduler_options {
    int64_t parallel; /* requests that run at once */
    int64_t queue;    /* those that may wait besides */
    /* For the prefix cache. 0 turns one off, and -1 is the default. */
    int64_t memory_bytes, disk_bytes;
};

enum request_end {
    REQUEST_STOPPED,      /* by its `choose` */
    REQUEST_CONTEXT_FULL, /* the prompt and the tokens chosen fill the context */
    REQUEST_CANCELLED,    /* also when the scheduler closes */
    REQUEST_FAILED,
};

/* The caller fills the first part, zeroes the rest, and keeps it all valid until `end` is called.
 */
struct request {
    const struct tokens
        *prompt;       /* within the vocabulary, not empty, and shorter than the context */
    size_t max_tokens; /* after which `choose` stops, so that no more are drafted; 0 if unknown */
    /* When its turn comes, and after each step of its prompt. */
    void (*progress)(struct request *request, size_t n_cached, size_t n_known);
    /* Given the logits [vocab] after `history`, which is the prompt and the tokens chosen so far:
     * sets the next token and returns true, or returns false to stop. */
    bool (*choose)(struct request *request, const float *logits, const struct tokens *history,
                   int32_t *token);
    /* Called exactly once, and last. `err` is NULL unless it failed. */
    void (*end)(struct request *request, enum request_end how, const struct error *err);
    struct images *images; /* that were placed in the prompt, or NULL */

    struct request *next;
    bool cancelled;
};

/* Counters are totals since the start. */
struct scheduler_status {
    size_t n_slots, n_running, n_waiting, context;
    uint64_t n_steps, n_prefilled, n_reused, n_decoded; /* the last three in positions */
    uint64_t n_drafted, n_accepted;
    double busy_s, experts_s; /* in steps; and the part of that spent asking and awaiting workers */
    uint64_t memory_bytes, disk_bytes; /* that the prefix cache holds */
    struct error failure;              /* why requests fail now, or ERROR_NONE */
    size_t n_workers;
    struct worker_status {
        char address[WORKER_NAME_SIZE];
        struct worker_stats stats;
        bool is_up;
        uint64_t n_failures;
        char fault[300]; /* why it is down */
    } workers[MAX_WORKERS];
};

struct scheduler;

/* Sets what a runner needs to know before it is opened for a scheduler. */
void scheduler_plan(const struct scheduler_options *options, struct runner_options *runner_options);
/* Until it is closed, nothing else may use the runner, but for reading its model and context. */
struct scheduler *scheduler_open(struct runner *runner, const struct scheduler_options *options,
                                 struct error *err);
/* Ends every request as cancelled, and saves the prefix cache. */
void scheduler_close(struct scheduler *scheduler);

/* False, and no hook is called, if the queue is full. */
bool scheduler_submit(struct scheduler *scheduler, struct request *request);
/* The request ends after the present step, if it has not ended already. What it computed stays
 * cached. */
void scheduler_cancel(struct scheduler *scheduler, struct request *request);
void scheduler_read_status(struct scheduler *scheduler, struct scheduler_status *status);
/* The rows routed to each expert so far, as of at most a second ago: one count for each expert of
 * each of the model's banks, bank after bank. */
void scheduler_read_expert_uses(struct scheduler *scheduler, uint64_t *uses);
