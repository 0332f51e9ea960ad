/* draft_driver MODEL WORKERS STREAMS TEMPERATURE: answers some prompts together, first without
 * drafts, then with drafts that are all right, all wrong and partly right, and last with the real
 * drafters. For each it prints a JSON object: the counts, and for each stream its tokens and a hash
 * of all its logits and of those that the model's head gives afterwards. */
#include "coordinator/scheduler/batch.h"
#include "coordinator/scheduler/head_drafter.h"
#include "engine/base/hash.h"
#include "engine/text/sampler.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_STREAMS 4
/* Past two wraps of the tiny checkpoints' windows, and a page of their caches. */
#define ANSWER_TOKENS 60
#define CONTEXT 128

struct stream {
    struct request request;
    struct tokens prompt, answer, truth;
    struct sampling sampling;
    uint64_t logits_hash;
};

struct oracle {
    struct drafter drafter;
    const char *name;
    unsigned right_percent;
};

static struct stream streams[MAX_STREAMS];
static struct sampler *sampler;
static size_t vocab;
static struct error err;

/* A stream's first token is its number. */
static void propose(const struct drafter *drafter, const struct tokens *known, size_t most,
                    struct draft *draft)
{
    const struct oracle *oracle = (const struct oracle *)drafter;
    const struct stream *stream = &streams[known->ids[0]];
    *draft = (struct draft){1 + (size_t)lrand48() % most};
    for (size_t i = 0; i < draft->count; i++) {
        size_t truth = (size_t)stream->truth.ids[known->count - stream->prompt.count + i];
        draft->ids[i] = (int32_t)((truth + (lrand48() % 100 >= oracle->right_percent)) % vocab);
    }
}

static void ignore_progress(struct request *request, size_t n_cached, size_t n_known)
{
    (void)request, (void)n_cached, (void)n_known;
}

static bool choose(struct request *request, const float *logits, const struct tokens *history,
                   int32_t *token)
{
    struct stream *stream = (struct stream *)request;
    stream->logits_hash = hash_bytes(stream->logits_hash, logits, vocab * sizeof *logits);
    *token = sampler_draw(sampler, &stream->sampling, logits, history, stream->prompt.count);
    return tokens_append(&stream->answer, *token, &err) && stream->answer.count < ANSWER_TOKENS;
}

static bool hash_logits(void *hash, size_t position, const float *logits, struct error *unused)
{
    (void)position, (void)unused;
    *(uint64_t *)hash = hash_bytes(*(uint64_t *)hash, logits, vocab * sizeof *logits);
    return true;
}

/* Drafts that were taken back must leave no trace in the head's own state either. */
static bool hash_head(struct runner *runner, const struct slot *slot)
{
    struct stream *stream = (struct stream *)slot->request;
    const struct draft_head *in_use = runner->head;
    struct draft draft;
    runner->head = draft_head_of(runner->model);
    slot->sequence->tokens.ids[slot->sequence->tokens.count] = 1;
    bool ok = !runner->head ||
              head_drafter_run(runner, &(struct head_job){slot->sequence, &draft}, 1,
                               runner->head->max_passes,
                               &(struct logits_sink){hash_logits, &stream->logits_hash}, &err);
    runner->head = in_use;
    return ok;
}

static bool answer_all(struct runner *runner, size_t n_streams, const char *name)
{
    struct batch batch = {runner, prefix_cache_open(runner, n_streams, 0, 0, &err)};
    bool ok = batch.cache != NULL;
    /* Each joins a step later, so that prompts share steps with drafts. */
    for (size_t n_admitted = 0; ok && (n_admitted < n_streams || batch.n_running > 0);) {
        if (n_admitted < n_streams) {
            struct stream *stream = &streams[n_admitted++];
            stream->answer.count = stream->logits_hash = 0;
            ok = batch_admit(&batch, &stream->request, &err);
        }
        batch_step(&batch);
        for (size_t i = 0; i < n_streams; i++) {
            if (!batch.slots[i].request || !batch.slots[i].is_over)
                continue;
            ok = ok && hash_head(runner, &batch.slots[i]);
            batch_release(&batch, &batch.slots[i]);
        }
        if (batch.failure.kind != ERROR_NONE) {
            err = batch.failure;
            return false;
        }
    }
    prefix_cache_close(batch.cache);
    struct buffer out = {0};
    for (size_t i = 0; i < n_streams; i++) {
        buffer_printf(&out, "%s[%" PRIu64 ", ", i ? ", " : "", streams[i].logits_hash);
        tokens_append_json(&streams[i].answer, &out);
        buffer_append_text(&out, "]");
    }
    printf("{\"drafts\": \"%s\", \"steps\": %" PRIu64 ", \"drafted\": %" PRIu64
           ", \"accepted\": %" PRIu64 ", \"streams\": [%s]}\n",
           name, batch.n_steps, batch.n_drafted, batch.n_accepted, buffer_text(&out));
    buffer_free(&out);
    return ok;
}

static bool compare(struct runner *runner, size_t n_streams, double temperature)
{
    static const struct oracle oracles[] = {
        {{propose}, "right", 100}, {{propose}, "wrong", 0}, {{propose}, "mixed", 75}};
    bool ok = true;
    for (size_t i = 0; i < n_streams; i++) {
        struct stream *stream = &streams[i];
        stream->request = (struct request){&stream->prompt, ANSWER_TOKENS, ignore_progress, choose};
        stream->sampling =
            (struct sampling){temperature, .top_p = 1, .repetition_penalty = 1.1, .seed = i};
        for (size_t at = 0; at < 9 + 6 * i; at++)
            ok = ok && tokens_append(&stream->prompt, at ? 10 + lrand48() % 200 : (long)i, &err);
    }
    size_t max_drafts = runner->max_drafts;
    runner->max_drafts = 0;
    ok = ok && answer_all(runner, n_streams, "none");
    for (size_t i = 0; i < n_streams; i++) {
        streams[i].truth = streams[i].answer;
        streams[i].answer = (struct tokens){0};
    }
    runner->max_drafts = max_drafts;
    runner->head = NULL;
    for (size_t i = 0; ok && i < COUNT_OF(oracles); i++) {
        runner->drafter = &oracles[i].drafter;
        ok = answer_all(runner, n_streams, oracles[i].name);
    }
    runner->drafter = &prompt_lookup;
    runner->head = draft_head_of(runner->model);
    return ok && answer_all(runner, n_streams, "own");
}

int main(int argc, char **argv)
{
    if (argc != 5)
        return 2;
    const struct runner_options options = {
        .workers = argv[2], .draft = "on", .cache_bytes = -1, .context = CONTEXT, .chunk = 64};
    struct runner *runner = runner_open(argv[1], argv[1], &options, &err);
    vocab = runner ? runner->model->vocab : 0;
    sampler = runner ? sampler_new(vocab, &err) : NULL;
    srand48(1);
    bool ok = sampler && compare(runner, min_size(strtoul(argv[3], NULL, 10), MAX_STREAMS),
                                 strtod(argv[4], NULL));
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    sampler_free(sampler);
    runner_close(runner);
    return !ok;
}
