#include "coordinator/scheduler/generate.h"

#include "engine/text/text_stream.h"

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
    const float *logits = runner_feed(runner, sequence, kept ? prompt->ids + kept : prompt->ids,
                                      prompt->count - kept, generation->logits, err);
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
