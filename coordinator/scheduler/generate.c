#include "coordinator/scheduler/generate.h"

#include "engine/text/text_stream.h"

/* The next turn's history may spell the opening of this answer differently, as when it drops the
 * reasoning. In the known chat formats that changes at most the prompt's last four tokens. */
#define UNSETTLED_TOKENS 8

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
        settled = left - min_size(left, UNSETTLED_TOKENS);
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

static void report_text(const struct generation *generation, const struct answer *answer,
                        size_t from)
{
    if (generation->on_text && answer->text.size > from)
        generation->on_text(answer->text.data + from, answer->text.size - from);
}

static void add_text(const struct generation *generation, struct text_stream *stream, int32_t id,
                     struct answer *answer)
{
    if (!generation->tokenizer || tokenizer_is_special(generation->tokenizer, id))
        return;
    size_t size, before = answer->text.size;
    const char *piece = tokenizer_piece(generation->tokenizer, id, &size);
    text_stream_push(stream, piece, size, &answer->text);
    report_text(generation, answer, before);
}

static bool decode(struct runner *runner, struct sequence *sequence, const float *logits,
                   const struct generation *generation, struct sampler *sampler,
                   struct text_stream *stream, struct answer *answer, struct error *err)
{
    size_t n_prompt = sequence->tokens.count;
    answer->finish = FINISH_LENGTH;
    while (answer->tokens.count < generation->max_tokens) {
        int32_t id =
            sampler_draw(sampler, &generation->sampling, logits, &sequence->tokens, n_prompt);
        if (!tokens_append(&answer->tokens, id, err))
            return false;
        if (generation->stop_ids && tokens_contain(generation->stop_ids, id)) {
            answer->finish = FINISH_STOP;
            break;
        }
        add_text(generation, stream, id, answer);
        if (generation->interrupted && *generation->interrupted)
            answer->finish = FINISH_INTERRUPTED;
        if (answer->finish == FINISH_INTERRUPTED ||
            answer->tokens.count == generation->max_tokens ||
            sequence->tokens.count + 1 >= sequence->capacity)
            break;
        logits = runner_feed(runner, sequence, &id, 1, generation->logits, err);
        if (!logits)
            return false;
        answer->n_decoded++;
    }
    return true;
}

bool generate(struct runner *runner, struct sequence *sequence, const struct tokens *prompt,
              const struct generation *generation, struct answer *answer, struct error *err)
{
    struct sampler *sampler = sampler_new(runner->model->vocab, err);
    const float *logits =
        sampler ? prefill(runner, sequence, prompt, generation, answer, err) : NULL;
    struct text_stream stream = {0};
    double started = clock_now_s();
    bool ok = logits && decode(runner, sequence, logits, generation, sampler, &stream, answer, err);
    answer->decode_s = clock_now_s() - started;
    size_t before = answer->text.size;
    text_stream_finish(&stream, &answer->text);
    report_text(generation, answer, before);
    sampler_free(sampler);
    return ok && buffer_check(&answer->text, "the answer", err);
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
    *answer = (struct answer){0};
}
