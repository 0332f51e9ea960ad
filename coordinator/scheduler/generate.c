#include "coordinator/scheduler/generate.h"

#include "coordinator/scheduler/batch.h"

#include <stdlib.h>

/* Computes the rest of the prompt, with a snapshot where the next turn can take it up. */
static const float *feed_prompt(struct runner *runner, struct sequence *sequence,
                                const struct tokens *prompt, const struct generation *generation,
                                struct error *err)
{
    size_t done = sequence->tokens.count, left = prompt->count - done;
    const int32_t *ids = done ? prompt->ids + done : prompt->ids;
    if (!runner_check_tokens(runner, sequence, ids, left, err))
        return NULL;
    size_t settled = 0;
    if (sequence->fixed_bytes > 0 && !generation->last_turn) {
        settled = max_size(settled_positions(prompt), done) - done;
        if (settled > 0 && !runner_feed(runner, sequence, ids, settled, generation->logits, err))
            return NULL;
        sequence_snapshot(sequence);
    }
    return runner_feed(runner, sequence, ids + settled, left - settled, generation->logits, err);
}

static const float *prefill(struct runner *runner, struct sequence *sequence,
                            const struct tokens *prompt, const struct generation *generation,
                            struct answer *answer, struct error *err)
{
    /* The last token is always computed, for its logits. */
    size_t shared = 0;
    while (shared + 1 < prompt->count && shared < sequence->tokens.count &&
           prompt->ids[shared] == sequence->tokens.ids[shared])
        shared++;
    sequence_rewind(sequence, shared);
    size_t kept = sequence->tokens.count;
    double started = clock_now_s();
    const float *logits = feed_prompt(runner, sequence, prompt, generation, err);
    answer->n_prefilled = prompt->count - kept;
    answer->prefill_s = clock_now_s() - started;
    return logits;
}

/* Sorts the pieces of a reply into the answer, and reports each token's worth at once. */
struct transcript {
    const struct generation *generation;
    struct answer *answer;
    struct reply_reader *reader;
    size_t text_reported, reasoning_reported;
};

static void begin_call(struct answer *answer, const char *name, size_t size)
{
    struct answer_call *calls = realloc(answer->calls, (answer->n_calls + 1) * sizeof *calls);
    if (!calls) {
        answer->text.failed = true;
        return;
    }
    answer->calls = calls;
    calls[answer->n_calls] = (struct answer_call){0};
    buffer_append(&calls[answer->n_calls++].name, name, size);
}

static void take_piece(void *context, enum reply_part part, const char *text, size_t size)
{
    struct answer *answer = context;
    if (part == PART_CALL)
        begin_call(answer, text, size);
    else if (part != PART_ARGUMENTS)
        buffer_append(part == PART_REASONING ? &answer->reasoning : &answer->text, text, size);
    else if (answer->n_calls > 0)
        buffer_append(&answer->calls[answer->n_calls - 1].arguments, text, size);
}

static void report(void (*show)(const char *text, size_t size), const struct buffer *text,
                   size_t *reported)
{
    if (show && text->size > *reported)
        show(text->data + *reported, text->size - *reported);
    *reported = text->size;
}

static void report_news(struct transcript *transcript)
{
    const struct generation *generation = transcript->generation;
    report(generation->on_reasoning, &transcript->answer->reasoning,
           &transcript->reasoning_reported);
    report(generation->on_text, &transcript->answer->text, &transcript->text_reported);
}

static void add_text(struct transcript *transcript, int32_t id)
{
    const struct tokenizer *tokenizer = transcript->generation->tokenizer;
    if (!tokenizer)
        return;
    size_t size;
    const char *piece = tokenizer_piece(tokenizer, id, &size);
    reply_reader_push(transcript->reader, piece, size, tokenizer_is_special(tokenizer, id));
    report_news(transcript);
}

struct decoding {
    struct request request; /* first, so that its hook can find the rest */
    struct transcript *transcript;
    struct sampler *sampler;
    struct error *err;
    bool failed;
};

static bool choose(struct request *request, const float *logits, const struct tokens *history,
                   int32_t *id)
{
    struct decoding *decoding = (struct decoding *)request;
    const struct generation *generation = decoding->transcript->generation;
    struct answer *answer = decoding->transcript->answer;
    const struct logits_sink *sink = answer->tokens.count > 0 ? generation->logits : NULL;
    *id = sampler_draw(decoding->sampler, &generation->sampling, logits, history,
                       request->prompt->count);
    decoding->failed =
        (sink && !sink->take(sink->context, history->count - 1, logits, decoding->err)) ||
        !tokens_append(&answer->tokens, *id, decoding->err);
    if (decoding->failed)
        return false;
    if (generation->stop_ids && tokens_contain(generation->stop_ids, *id)) {
        answer->finish = FINISH_STOP;
        return false;
    }
    add_text(decoding->transcript, *id);
    if (generation->interrupted && *generation->interrupted)
        answer->finish = FINISH_INTERRUPTED;
    return answer->finish == FINISH_LENGTH && answer->tokens.count < generation->max_tokens;
}

static bool decode(struct runner *runner, struct sequence *sequence, const float *logits,
                   struct decoding *decoding)
{
    struct answer *answer = decoding->transcript->answer;
    answer->finish = FINISH_LENGTH;
    if (decoding->request.max_tokens == 0)
        return true;
    struct batch batch = {.runner = runner};
    const struct slot *slot = batch_adopt(&batch, &decoding->request, sequence, logits);
    while (!slot->is_over)
        batch_step(&batch);
    answer->n_decoded = batch.n_decoded;
    answer->n_drafted = batch.n_drafted;
    answer->n_accepted = batch.n_accepted;
    if (slot->how == REQUEST_FAILED)
        *decoding->err = batch.failure;
    return slot->how != REQUEST_FAILED && !decoding->failed;
}

bool generate(struct runner *runner, struct sequence *sequence, const struct tokens *prompt,
              const struct generation *generation, struct answer *answer, struct error *err)
{
    struct transcript transcript = {
        generation, answer,
        reply_reader_new(generation->reply, generation->tools, take_piece, answer, err)};
    if (!transcript.reader)
        return false;
    struct sampler *sampler = sampler_new(runner->model->vocab, err);
    const float *logits =
        sampler ? prefill(runner, sequence, prompt, generation, answer, err) : NULL;
    double started = clock_now_s();
    struct decoding decoding = {
        {.prompt = prompt, .max_tokens = generation->max_tokens, .choose = choose},
        &transcript,
        sampler,
        err};
    bool ok = logits && decode(runner, sequence, logits, &decoding);
    answer->decode_s = clock_now_s() - started;
    if (answer->finish != FINISH_STOP)
        reply_reader_cut(transcript.reader);
    ok = reply_reader_finish(transcript.reader, err) && ok;
    report_news(&transcript);
    sampler_free(sampler);
    return ok && buffer_check(&answer->text, "the answer", err) &&
           buffer_check(&answer->reasoning, "the reasoning", err);
}

double answer_prefill_rate(const struct answer *answer)
{
    return answer->prefill_s > 0 ? (double)answer->n_prefilled / answer->prefill_s : 0;
}

double answer_decode_rate(const struct answer *answer)
{
    return answer->decode_s > 0 ? (double)answer->n_decoded / answer->decode_s : 0;
}

void answer_free(struct answer *answer)
{
    tokens_free(&answer->tokens);
    buffer_free(&answer->text);
    buffer_free(&answer->reasoning);
    for (size_t i = 0; i < answer->n_calls; i++) {
        buffer_free(&answer->calls[i].name);
        buffer_free(&answer->calls[i].arguments);
    }
    free(answer->calls);
    *answer = (struct answer){0};
}
