#include "coordinator/api/logprobs.h"

#include "coordinator/api/order.h"
#include "engine/base/utf8.h"
#include "engine/kernels/exact_math.h"

/* A token this far below the top, in nats, adds nothing that a float would show. */
#define NEGLIGIBLE_GAP 32
#define LEAST_LOGPROB (-9999.0) /* OpenAI's, since JSON has no infinity */

static double log_total(const float *logits, size_t vocab, double top)
{
    double total = 0;
    for (size_t id = 0; id < vocab; id++)
        if (logits[id] > top - NEGLIGIBLE_GAP)
            total += exact_exp(logits[id] - top);
    return top + exact_log(total);
}

/* Fills `best` in falling order, the lowest id first among equals, and returns its length. */
static size_t find_best(const float *logits, size_t vocab, int32_t *best, size_t wanted)
{
    size_t count = 1;
    best[0] = 0;
    for (size_t id = 1; id < vocab; id++) {
        if (count == wanted && logits[id] <= logits[best[count - 1]])
            continue;
        size_t at = count < wanted ? count++ : count - 1;
        for (; at > 0 && logits[best[at - 1]] < logits[id]; at--)
            best[at] = best[at - 1];
        best[at] = (int32_t)id;
    }
    return count;
}

/* Leaves the object open. */
static void append_token(struct buffer *out, const struct tokenizer *tokenizer, int32_t id,
                         double logprob)
{
    size_t size = 0;
    const char *piece = tokenizer ? tokenizer_piece(tokenizer, id, &size) : "";
    buffer_printf(out, "{\"id\":%d,\"token\":", id);
    if (size == 0) {
        buffer_printf(out, "\"token_id:%d\"", id);
    } else if (utf8_valid_prefix(piece, size) == size) {
        json_append_string(out, piece, size);
    } else {
        buffer_append_text(out, "\"bytes:");
        for (size_t i = 0; i < size; i++)
            buffer_printf(out, "\\\\x%02x", (unsigned char)piece[i]);
        buffer_append_text(out, "\"");
    }
    buffer_printf(out, ",\"logprob\":%.9g,\"bytes\":[",
                  logprob > LEAST_LOGPROB ? logprob : LEAST_LOGPROB);
    for (size_t i = 0; i < size; i++)
        buffer_printf(out, "%s%d", i ? "," : "", (unsigned char)piece[i]);
    buffer_append_text(out, "]");
}

void logprobs_append(struct buffer *out, const struct served_model *model, const float *logits,
                     int32_t id, size_t n_top)
{
    int32_t best[MAX_TOP_LOGPROBS];
    size_t count = find_best(logits, model->vocab, best, n_top ? n_top : 1);
    double total = log_total(logits, model->vocab, logits[best[0]]);
    append_token(out, model->tokenizer, id, logits[id] - total);
    buffer_append_text(out, ",\"top_logprobs\":[");
    for (size_t i = 0; i < count && i < n_top; i++) {
        buffer_append_text(out, i ? "," : "");
        append_token(out, model->tokenizer, best[i], logits[best[i]] - total);
        buffer_append_text(out, "}");
    }
    buffer_append_text(out, "]}");
}

static void append_name(struct buffer *out, const struct json *element)
{
    const struct json *token = json_get(element, "token");
    json_append_string(out, json_string(token, ""), json_string_size(token));
}

static void append_id(struct buffer *out, const struct json *element)
{
    buffer_printf(out, "%d", (int)json_int(json_get(element, "id"), 0));
}

static void append_logprob(struct buffer *out, const struct json *element)
{
    buffer_printf(out, "%.9g", json_number(json_get(element, "logprob"), 0));
}

static void append_member(struct buffer *out, const char *before, const struct json *element)
{
    buffer_append_text(out, before);
    append_name(out, element);
    buffer_append_text(out, ":");
    append_logprob(out, element);
}

/* The token that was drawn is always there, besides the likeliest. */
static void append_alternatives(struct buffer *out, const struct json *element)
{
    const struct json *top = json_get(element, "top_logprobs");
    append_member(out, "{", element);
    for (size_t i = 0; i < json_count(top); i++)
        if (json_int(json_get(json_at(top, i), "id"), 0) != json_int(json_get(element, "id"), 0))
            append_member(out, ",", json_at(top, i));
    buffer_append_text(out, "}");
}

void logprobs_append_columns(struct buffer *out, const struct json *elements, size_t *offset)
{
    static const struct column {
        const char *name;
        void (*append)(struct buffer *out, const struct json *element);
    } columns[] = {
        {"tokens", append_name},
        {"token_ids", append_id},
        {"token_logprobs", append_logprob},
        {"top_logprobs", append_alternatives},
        {0},
    };
    buffer_append_text(out, "{");
    for (const struct column *column = columns; column->name; column++) {
        buffer_printf(out, "\"%s\":[", column->name);
        for (size_t i = 0; i < json_count(elements); i++) {
            buffer_append_text(out, i ? "," : "");
            column->append(out, json_at(elements, i));
        }
        buffer_append_text(out, "],");
    }
    buffer_append_text(out, "\"text_offset\":[");
    for (size_t i = 0; i < json_count(elements); i++) {
        buffer_printf(out, "%s%zu", i ? "," : "", *offset);
        const struct json *bytes = json_get(json_at(elements, i), "bytes");
        for (size_t k = 0; k < json_count(bytes); k++)
            *offset += (json_int(json_at(bytes, k), 0) & 0xC0) != 0x80;
    }
    buffer_append_text(out, "]}");
}
