/* A model that is ready to run: its trunk in memory and its workers connected. There is one
 * forward path, for prefill and decode alike. One thread owns a runner. */
#pragma once

#include "coordinator/cluster/dispatch.h"
#include "coordinator/scheduler/draft_gauge.h"
#include "coordinator/scheduler/hints.h"
#include "coordinator/spread/manifest.h"
#include "engine/models/trunk.h"

#define DEFAULT_CHUNK 512
/* Rows of logits made at once: enough for the head to run as a matrix product. */
#define LOGITS_ROWS 32

/* Zero or NULL means the default, except for `cache_bytes` (-1) and `answer_positions`. */
struct runner_options {
    const char *workers, *isa, *trunk, *draft, *key_file;
    int64_t local_workers, threads, cache_bytes, context, chunk;
    bool precise;
    bool only_scores; /* the command draws no token, so it has no use for a drafter */
    /* What the command knows that it needs, which sizes the default context: the prompt, and
     * the most that may follow it (SIZE_MAX if there is no limit). */
    size_t prompt_positions, answer_positions;
    /* For a server: conversations at once, and memory for past ones (-1 for the default). */
    size_t n_sequences;
    int64_t prefix_bytes;
};

struct runner {
    struct manifest *manifest; /* NULL unless the model is spread */
    struct source *source;
    struct model *model;
    struct compute *compute;
    struct trunk *trunk;
    size_t n_lanes; /* chunks that may be on their way at once */
    struct step *steps[DISPATCH_LANES];
    bool drives_idle; /* the latest chunks found nearly all their experts cached */
    struct crew crew;
    struct links *links; /* the crew's */
    struct members *members;
    struct dispatch *dispatch;
    struct hints hints;
    enum draft_mode draft_mode;
    const struct drafter *drafter;
    const struct draft_head *head; /* the model's own drafter, or NULL */
    double head_resumes_s;         /* after a fault */
    size_t max_drafts;             /* of one sequence in a step */
    struct draft_gauge gauge;
    size_t context;
    uint64_t prefix_bytes; /* that were granted */
    uint64_t state_key;    /* equal for runners whose sequences could be exchanged */
    float *logits;
    double experts_s; /* spent asking and awaiting workers; the caller may zero it */
};

/* `name` is the model as the user called it. */
struct runner *runner_open(const char *folder, const char *name,
                           const struct runner_options *options, struct error *err);
void runner_close(struct runner *runner);

/* Takes the rows of the first `n_lanes` steps through the layers. A sequence may go on from one
 * step into the next; its ids must be in place, and the caller moves its count, or recovers it. */
bool runner_run_steps(struct runner *runner, size_t n_lanes, struct error *err);
/* Takes the first step through the layers of the draft head. */
bool runner_run_head(struct runner *runner, struct error *err);
/* [n_rows][vocab] after those rows of a step, at most LOGITS_ROWS. Valid until the next call. */
const float *runner_logits(struct runner *runner, struct step *step, size_t first, size_t n_rows,
                           struct error *err);
/* The rows to give each step, of a prompt that has `n_left` to go. */
size_t runner_chunk_rows(const struct runner *runner, size_t n_left);

/* The next turn's history may spell the opening of this answer differently, as when it drops the
 * reasoning. In the known chat formats that changes at most the prompt's last four tokens, so a
 * snapshot is taken this far before its end. */
#define UNSETTLED_TOKENS 8

/* Receives the logits [vocab] that follow a position, and may stop the run by failing. */
struct logits_sink {
    bool (*take)(void *context, size_t position, const float *logits, struct error *err);
    void *context;
};

/* Whether runner_feed would accept these tokens. */
bool runner_check_tokens(const struct runner *runner, const struct sequence *sequence,
                         const int32_t *ids, size_t count, struct error *err);
/* Computes `count` more tokens of a sequence, a chunk at a time, and returns the logits after the
 * last, which stay valid until the next call. `sink`, if not NULL, gets those of every position.
 * On failure the sequence stays usable: it keeps the chunks that were finished or, if it has fixed
 * regions, goes back to its latest snapshot. */
const float *runner_feed(struct runner *runner, struct sequence *sequence, const int32_t *ids,
                         size_t count, const struct logits_sink *sink, struct error *err);
