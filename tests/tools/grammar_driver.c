/* grammar_driver FOLDER: runs grammars over the folder's tokenizer. Each line of input is a JSON
 * object with a `schema` or `choices`, and any of
 *   feeds    arrays of ids. `verdicts` says of each: refused, open, complete or over
 *   walks    how many random `texts` to write through the masks, from `seed`
 *   compare  check each mask of the walks against one made a token at a time
 * Each line of output has those results and the masks' times, or an `error`. */
#include "engine/base/common.h"
#include "engine/base/hash.h"
#include "engine/text/grammar/lexicon.h"
#include "engine/text/grammar/matcher.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* Rows that the model has and the tokenizer lacks. The last stands for the stop token. */
#define PADDING 3
#define MAX_STEPS 20000

struct driver {
    struct lexicon *lexicon;
    size_t vocab;
    float *logits;
    const struct json *request;
    uint64_t seed;
    struct buffer times;
    struct error err;
};

/* The same rules with no trie, no fast path and no trimming. */
struct slow {
    struct rules rules;
    struct matcher matcher;
    uint32_t state;
};

static size_t random_below(struct driver *d, size_t limit)
{
    d->seed = hash_bytes(d->seed, "next", 4);
    return d->seed % limit;
}

static struct grammar *open_grammar(struct driver *d)
{
    const struct json *list = json_get(d->request, "choices");
    if (!list)
        return grammar_of_schema(d->lexicon, json_get(d->request, "schema"), &d->err);
    const char *choices[16];
    size_t count = min_size(json_count(list), COUNT_OF(choices));
    for (size_t i = 0; i < count; i++)
        choices[i] = json_string(json_at(list, i), "");
    return grammar_of_choices(d->lexicon, choices, count, &d->err);
}

static size_t mask(struct driver *d, struct grammar *grammar)
{
    int32_t stop = (int32_t)d->vocab - 1;
    memset(d->logits, 0, d->vocab * sizeof *d->logits);
    double start = clock_now_s();
    size_t count = grammar_mask(grammar, &(struct tokens){&stop, 1}, d->logits);
    buffer_printf(&d->times, "%s%.0f", d->times.size ? "," : "", (clock_now_s() - start) * 1e6);
    return count;
}

static bool feed(struct driver *d, struct grammar *grammar, const struct json *ids,
                 struct buffer *out)
{
    for (size_t i = 0; i < json_count(ids); i++) {
        int32_t id = (int32_t)json_int(json_at(ids, i), 0);
        mask(d, grammar);
        bool left = d->logits[id] == 0;
        if (grammar_accept(grammar, id) != left)
            return error_set(&d->err, ERROR_INVALID, "the mask and accept differ on %d", id);
        if (!left) {
            buffer_append_text(out, "\"refused\"");
            return true;
        }
    }
    buffer_printf(out, "\"%s\"",
                  grammar_is_over(grammar)       ? "over"
                  : grammar_is_complete(grammar) ? "complete"
                                                 : "open");
    return true;
}

static uint32_t slow_move(struct driver *d, struct slow *slow, int32_t id)
{
    size_t size;
    const uint8_t *bytes = lexicon_piece(d->lexicon, id, &size);
    uint32_t state = size ? slow->state : MATCHER_DEAD;
    for (size_t i = 0; i < size && state != MATCHER_DEAD; i++)
        state = matcher_move(&slow->matcher, state, bytes[i]);
    return state;
}

static bool compare(struct driver *d, struct slow *slow)
{
    for (int32_t id = 0; (size_t)id + 1 < d->vocab; id++)
        if ((slow_move(d, slow, id) != MATCHER_DEAD) != (d->logits[id] == 0))
            return error_set(&d->err, ERROR_INVALID, "the masks differ on %d", id);
    return true;
}

/* A uniform choice would stay in a string for ever, so punctuation gets a growing share. */
static int32_t choose(struct driver *d, size_t step)
{
    static const char *const FAVOURITES[] = {"\"]}", "\"]},:[{\\ud0-."};
    bool closes = random_below(d, 300) < step;
    const char *favourites = closes || random_below(d, 3) == 0 ? FAVOURITES[!closes] : "";
    int32_t chosen[2] = {-1, -1};
    size_t seen[2] = {0};
    for (int32_t id = 0; (size_t)id < d->vocab; id++) {
        if (d->logits[id] != 0)
            continue;
        size_t size;
        const uint8_t *bytes = lexicon_piece(d->lexicon, id, &size);
        bool favoured = size == 1 && bytes[0] && strchr(favourites, bytes[0]);
        if (random_below(d, ++seen[favoured]) == 0)
            chosen[favoured] = id;
    }
    return chosen[seen[1] > 0];
}

static bool write_text(struct driver *d, struct grammar *grammar, struct slow *slow,
                       struct buffer *text)
{
    for (size_t step = 0; step < MAX_STEPS; step++) {
        if (mask(d, grammar) == 0)
            return error_set(&d->err, ERROR_INVALID, "a dead end");
        if (slow && !compare(d, slow))
            return false;
        int32_t id = choose(d, step);
        if (!grammar_accept(grammar, id))
            return error_set(&d->err, ERROR_INVALID, "%d was left but not accepted", id);
        if ((size_t)id + 1 == d->vocab)
            return true;
        if (slow)
            slow->state = slow_move(d, slow, id);
        size_t size;
        const uint8_t *bytes = lexicon_piece(d->lexicon, id, &size);
        for (size_t i = 0; i < size; i++)
            buffer_printf(text, "%02x", bytes[i]);
    }
    return error_set(&d->err, ERROR_INVALID, "no end");
}

/* Texts are given in hex, so that nothing repairs their bytes. */
static bool walk(struct driver *d, struct grammar *grammar, struct buffer *out)
{
    struct slow slow = {0};
    bool compares = json_flag(json_get(d->request, "compare"), false);
    buffer_append_text(out, "\"");
    bool ok = !compares || (rules_of_schema(&slow.rules, json_get(d->request, "schema"), &d->err) &&
                            matcher_init(&slow.matcher, &slow.rules, PHASE_START, &slow.state));
    ok = ok && write_text(d, grammar, compares ? &slow : NULL, out);
    buffer_append_text(out, "\"");
    matcher_free(&slow.matcher);
    rules_free(&slow.rules);
    return ok;
}

static bool answer(struct driver *d, struct buffer *out)
{
    const struct json *feeds = json_get(d->request, "feeds");
    size_t counts[] = {json_count(feeds), (size_t)json_int(json_get(d->request, "walks"), 0)};
    d->seed = (uint64_t)json_int(json_get(d->request, "seed"), 0);
    buffer_truncate(&d->times, 0);
    for (int walks = 0; walks < 2; walks++) {
        buffer_append_text(out, walks ? "], \"texts\": [" : "{\"verdicts\": [");
        for (size_t i = 0; i < counts[walks]; i++) {
            buffer_append_text(out, i ? "," : "");
            struct grammar *grammar = open_grammar(d);
            bool ok = grammar &&
                      (walks ? walk(d, grammar, out) : feed(d, grammar, json_at(feeds, i), out));
            grammar_free(grammar);
            if (!ok)
                return false;
        }
    }
    buffer_printf(out, "], \"mask_us\": [%s]}", buffer_text(&d->times));
    return true;
}

static void serve(struct driver *d)
{
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t size; (size = getline(&line, &capacity, stdin)) > 0;) {
        struct buffer out = {0};
        struct json *request = json_parse(line, (size_t)size, "the request", &d->err);
        d->request = request;
        if (!request || !answer(d, &out)) {
            buffer_truncate(&out, 0);
            buffer_append_text(&out, "{\"error\": ");
            json_append_string(&out, d->err.message, strlen(d->err.message));
            buffer_append_text(&out, "}");
        }
        puts(buffer_text(&out));
        fflush(stdout);
        json_free(request);
        buffer_free(&out);
    }
    free(line);
}

int main(int argc, char **argv)
{
    struct driver d = {0};
    struct tokenizer *tokenizer = argc == 2 ? tokenizer_open(argv[1], &d.err) : NULL;
    if (tokenizer) {
        d.vocab = tokenizer_size(tokenizer) + PADDING;
        d.lexicon = lexicon_new(tokenizer, d.vocab, &d.err);
        d.logits = calloc(d.vocab, sizeof *d.logits);
    }
    bool ok = d.lexicon && d.logits;
    if (ok)
        serve(&d);
    else
        fprintf(stderr, "usage: grammar_driver FOLDER\n%s\n", d.err.message);
    buffer_free(&d.times);
    free(d.logits);
    lexicon_free(d.lexicon);
    tokenizer_close(tokenizer);
    return !ok;
}
