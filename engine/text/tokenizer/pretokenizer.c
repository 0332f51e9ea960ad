#include "engine/text/tokenizer/pretokenizer.h"

#include "engine/text/tokenizer/alphabet.h"

/* Each step hands its pieces straight to the next, so no list of words is ever built. */
struct walk {
    const struct pretokenizer_step *end;
    word_visitor *visit;
    void *context;
    struct error *err;
};

/* One split at work. It holds a piece back until it knows that the next span does not join it. */
struct split {
    const struct walk *walk;
    struct pretokenizer_step *step;
    const char *text;
    size_t start, end;
    bool started, ends_in_match;
};

struct pretokenizer_step *pretokenizer_add(struct pretokenizer *pretokenizer,
                                           enum pretokenizer_kind kind, struct error *err)
{
    if (pretokenizer->n_steps == PRETOKENIZER_MAX_STEPS) {
        error_set(err, ERROR_UNSUPPORTED, "there are more pre-tokenizers than the limit of %d",
                  PRETOKENIZER_MAX_STEPS);
        return NULL;
    }
    struct pretokenizer_step *step = &pretokenizer->steps[pretokenizer->n_steps++];
    step->kind = kind;
    return step;
}

void pretokenizer_free(struct pretokenizer *pretokenizer)
{
    for (size_t i = 0; i < pretokenizer->n_steps; i++) {
        pattern_free(pretokenizer->steps[i].pattern);
        buffer_free(&pretokenizer->steps[i].rewritten);
    }
    *pretokenizer = (struct pretokenizer){0};
}

static bool run_steps(const struct walk *walk, struct pretokenizer_step *step, const char *text,
                      size_t size);

static bool pass_on(const struct split *split)
{
    return run_steps(split->walk, split->step + 1, split->text + split->start,
                     split->end - split->start);
}

static bool joins(enum pretokenizer_kind kind, bool after_match, bool is_match)
{
    if (after_match == is_match)
        return kind == SPLIT_CONTIGUOUS;
    return kind == (is_match ? SPLIT_MERGED_WITH_PREVIOUS : SPLIT_MERGED_WITH_NEXT);
}

static bool take_span(void *context, size_t start, size_t end, bool is_match)
{
    struct split *split = context;
    is_match ^= split->step->invert;
    if (is_match && split->step->kind == SPLIT_REMOVED)
        return true;
    if (!split->started || !joins(split->step->kind, split->ends_in_match, is_match)) {
        if (!pass_on(split))
            return false;
        split->start = start;
    }
    split->end = end;
    split->started = true;
    split->ends_in_match = is_match;
    return true;
}

static bool rewrite(struct pretokenizer_step *step, const char *text, size_t size,
                    struct error *err)
{
    struct buffer *out = &step->rewritten;
    if (out->failed)
        buffer_free(out);
    buffer_truncate(out, 0);
    if (step->kind == REWRITE_SPELL_BYTES) {
        alphabet_spell(text, size, out);
    } else if (step->kind == REWRITE_READ_BYTES) {
        alphabet_read(text, size, out);
    } else {
        buffer_append_text(out, text[0] == ' ' ? "" : " ");
        buffer_append(out, text, size);
    }
    return buffer_check(out, "the text to tokenize", err);
}

static bool run_steps(const struct walk *walk, struct pretokenizer_step *step, const char *text,
                      size_t size)
{
    for (; size > 0 && step < walk->end && !step->pattern; step++) {
        if (!rewrite(step, text, size, walk->err))
            return false;
        text = step->rewritten.data;
        size = step->rewritten.size;
    }
    if (size == 0)
        return true;
    if (step == walk->end)
        return walk->visit(walk->context, text, size);
    struct split split = {.walk = walk, .step = step, .text = text};
    return pattern_scan(step->pattern, text, size, take_span, &split, walk->err) && pass_on(&split);
}

bool pretokenizer_split(struct pretokenizer *pretokenizer, const char *text, size_t size,
                        word_visitor *visit, void *context, struct error *err)
{
    struct walk walk = {pretokenizer->steps + pretokenizer->n_steps, visit, context, err};
    return run_steps(&walk, pretokenizer->steps, text, size);
}
