#include "coordinator/api/turn.h"

#include "coordinator/api/logprobs.h"

#include <string.h>

static void post(struct turn *turn, enum completion_event_kind kind, const char *text, size_t size)
{
    struct completion_event event = turn->tally;
    event.kind = kind;
    event.size = size;
    buffer_append(&turn->news, &event, sizeof event);
    buffer_append(&turn->news, text, size);
    buffer_append(&turn->news, "", 1);
}

static void post_text(struct turn *turn)
{
    turn->news.failed |= turn->text.failed;
    if (turn->text.size > 0)
        post(turn, turn->text_kind, turn->text.data, turn->text.size);
    buffer_truncate(&turn->text, 0);
}

static struct buffer *text_of_kind(struct turn *turn, enum completion_event_kind kind)
{
    if (kind != turn->text_kind)
        post_text(turn);
    turn->text_kind = kind;
    return &turn->text;
}

static void take_content(struct turn *turn, const char *text, size_t size)
{
    const struct stop_text *stop =
        stop_filter_push(&turn->stops, text, size, text_of_kind(turn, COMPLETION_CONTENT));
    if (!stop)
        return;
    turn->is_cut = true;
    turn->tally.finish = FINISHED_STOP_TEXT;
    turn->tally.text = stop->text;
    turn->tally.size = stop->size;
}

static void take_call(struct turn *turn, const char *name, size_t size)
{
    if (turn->n_calls > 0 && turn->order->one_call) {
        turn->is_cut = true;
        turn->tally.finish = FINISHED_CALLS;
        return;
    }
    turn->n_calls++;
    stop_filter_flush(&turn->stops, text_of_kind(turn, COMPLETION_CONTENT));
    post_text(turn);
    post(turn, COMPLETION_CALL, name, size);
}

static void take_part(void *context, enum reply_part part, const char *text, size_t size)
{
    struct turn *turn = context;
    if (turn->is_cut)
        return;
    if (part == PART_CONTENT)
        take_content(turn, text, size);
    else if (part == PART_CALL)
        take_call(turn, text, size);
    else
        buffer_append(text_of_kind(turn, part == PART_REASONING ? COMPLETION_REASONING
                                                                : COMPLETION_ARGUMENTS),
                      text, size);
}

bool turn_prepare(struct turn *turn, size_t index, struct api_error *error)
{
    const struct order *order = turn->order;
    struct reply_form form = {0};
    if (!prompting_encode(turn->model, order, index, &turn->input, &form, error))
        return false;
    turn->tally = (struct completion_event){.n_prompt = turn->input.n_positions, .text = ""};
    if (order->kind == COMPLETION_COUNT)
        return true;
    turn->tally.finish = FINISHED_LENGTH;
    turn->stops = (struct stop_filter){.stops = order->stops, .count = order->n_stops};
    turn->constraint = constraint_new(turn->model, order, form, error);
    if (turn->constraint)
        turn->reader =
            reply_reader_new(form, order->tool_choice == TOOLS_NONE ? NULL : order->tools,
                             take_part, turn, &error->err);
    return turn->reader != NULL;
}

bool turn_lacks_images(const struct turn *turn)
{
    return turn->input.n_added < turn->input.n_placeholders;
}

bool turn_add_image(struct turn *turn, struct api_error *error)
{
    bool ok = prompting_add_image(turn->model, turn->order, &turn->input, error);
    turn->tally.n_prompt = turn->input.n_positions;
    return ok;
}

void turn_report_progress(struct turn *turn, size_t n_cached, size_t n_known)
{
    turn->tally.n_cached = n_cached;
    turn->tally.n_known = n_known;
    post(turn, COMPLETION_PROGRESS, "", 0);
}

static bool draw(struct turn *turn, const float *logits, const struct tokens *history, int32_t *id)
{
    struct served_model *model = turn->model;
    memcpy(model->scores, logits, model->vocab * sizeof *logits);
    const struct token_bias *biases = (const void *)turn->order->biases.data;
    for (size_t i = 0; i < turn->order->biases.size / sizeof *biases; i++)
        model->scores[biases[i].id] += biases[i].bias;
    if (!constraint_mask(turn->constraint, reply_reader_channel(turn->reader), model->scores))
        return error_set(&turn->failure, ERROR_UNSUPPORTED,
                         "no token of this model can go on with the answer as its schema or tool "
                         "demands; loosen the schema");
    if (constraint_is_in_json(turn->constraint))
        reply_reader_end_markup(turn->reader);
    *id =
        sampler_draw(model->sampler, &turn->sampling, model->scores, history, turn->tally.n_prompt);
    return constraint_accept(turn->constraint, *id) ||
           error_set(&turn->failure, ERROR_UNSUPPORTED,
                     "the answer could not be held to its schema or tool; simplify the schema");
}

static void read_token(struct turn *turn, int32_t id)
{
    const struct tokenizer *tokenizer = turn->model->tokenizer;
    if (!tokenizer) {
        buffer_printf(text_of_kind(turn, COMPLETION_CONTENT), "%s%d",
                      turn->tally.n_output > 1 ? "," : "", id);
        return;
    }
    size_t size;
    const char *piece = tokenizer_piece(tokenizer, id, &size);
    bool was_reasoning = reply_reader_channel(turn->reader) == REPLY_REASONING;
    reply_reader_push(turn->reader, piece, size, tokenizer_is_special(tokenizer, id));
    turn->tally.n_reasoning +=
        was_reasoning || reply_reader_channel(turn->reader) == REPLY_REASONING;
}

bool turn_choose(struct turn *turn, const float *logits, const struct tokens *history,
                 int32_t *token)
{
    const struct order *order = turn->order;
    if (order->max_tokens == 0 || !draw(turn, logits, history, token))
        return false;
    turn->tally.n_output++;
    bool ends = !order->ignore_eos && tokens_contain(&turn->model->defaults.stop_ids, *token);
    if (!ends) {
        if (order->top_logprobs >= 0)
            logprobs_append(text_of_kind(turn, COMPLETION_LOGPROBS), turn->model, logits, *token,
                            (size_t)order->top_logprobs);
        read_token(turn, *token);
        post_text(turn);
    }
    if (turn->is_cut)
        return false;
    if (ends || constraint_is_over(turn->constraint)) {
        turn->tally.finish = FINISHED_END;
        return false;
    }
    return turn->tally.n_output < (uint64_t)order->max_tokens && !turn->news.failed;
}

void turn_finish(struct turn *turn)
{
    struct error err;
    if (turn->reader && turn->tally.finish == FINISHED_LENGTH)
        reply_reader_cut(turn->reader);
    if (turn->reader && !reply_reader_finish(turn->reader, &err))
        turn->failure = err;
    turn->reader = NULL;
    stop_filter_flush(&turn->stops, text_of_kind(turn, COMPLETION_CONTENT));
    post_text(turn);
    if (turn->tally.finish == FINISHED_END && turn->n_calls > 0)
        turn->tally.finish = FINISHED_CALLS;
}

void turn_free(struct turn *turn)
{
    turn_finish(turn);
    constraint_free(turn->constraint);
    tokens_free(&turn->input.tokens);
    images_free(&turn->input.images);
    buffer_free(&turn->news);
    buffer_free(&turn->text);
}
