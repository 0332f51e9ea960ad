#include "coordinator/cli/commands.h"
#include "coordinator/cli/locate.h"
#include "coordinator/cli/shared_options.h"
#include "engine/base/log.h"

#include <math.h>

#define DEFAULT_WINDOW 512

struct perplexity_options {
    const char *file, *tokens;
    bool json;
};

#define FIELD(name) offsetof(struct perplexity_options, name)
static const struct option_spec specs[] = {
    {"file", 'f', OPTION_TEXT, FIELD(file), "FILE", "the text to score (default: stdin)"},
    {"tokens", 0, OPTION_TEXT, FIELD(tokens), "1,2,3", "score these token ids instead"},
    {"json", 0, OPTION_FLAG, FIELD(json), .help = "print one JSON object"},
    {0},
};

struct score {
    const int32_t *window;
    size_t window_size, vocab;
    double total_loss;
    size_t n_scored;
};

static bool add_loss(void *context, size_t position, const float *logits, struct error *err)
{
    (void)err;
    struct score *score = context;
    if (position + 1 == score->window_size)
        return true;
    float highest = logits[0];
    for (size_t id = 1; id < score->vocab; id++)
        highest = logits[id] > highest ? logits[id] : highest;
    double total = 0;
    for (size_t id = 0; id < score->vocab; id++)
        total += expf(logits[id] - highest);
    score->total_loss += log(total) + highest - logits[score->window[position + 1]];
    score->n_scored++;
    return true;
}

static bool read_tokens(const struct perplexity_options *options, const char *folder,
                        struct tokens *tokens, struct error *err)
{
    if (options->tokens)
        return parse_token_ids(options->tokens, tokens, err);
    struct buffer text = {0};
    struct tokenizer *tokenizer = tokenizer_open(folder, err);
    bool ok = tokenizer && read_text_input(options->file ? options->file : "-", &text, err) &&
              tokenizer_encode_document(tokenizer, buffer_text(&text), text.size, tokens, err);
    tokenizer_close(tokenizer);
    buffer_free(&text);
    return ok;
}

static bool score_windows(struct runner *runner, const struct tokens *tokens, struct score *score,
                          struct error *err)
{
    struct sequence *sequence = sequence_new(runner->model, runner->context, err);
    const struct logits_sink sink = {add_loss, score};
    bool ok = sequence != NULL;
    score->vocab = runner->model->vocab;
    for (size_t first = 0; ok && first + 1 < tokens->count; first += runner->context) {
        score->window = tokens->ids + first;
        score->window_size = min_size(runner->context, tokens->count - first);
        sequence_rewind(sequence, 0);
        ok = runner_feed(runner, sequence, score->window, score->window_size, &sink, err) != NULL;
        if (ok)
            log_info("%zu of %zu tokens: %.4f", first + score->window_size, tokens->count,
                     exp(score->total_loss / (double)score->n_scored));
    }
    sequence_free(sequence);
    return ok;
}

static bool perplexity_main(int argc, char **argv, struct error *err)
{
    static const struct usage usage = {
        "shimmer perplexity", "MODEL",
        "Measures how well the model predicts a text. It is cut into windows of --ctx tokens\n"
        "(default 512), and every token but a window's first is scored."};
    struct perplexity_options options = {0};
    struct runner_options runner_options = runner_defaults;
    const struct option_group groups[] = {{specs, &options}, {runner_specs, &runner_options}, {0}};
    const char *model;
    enum options_result parsed = options_parse(&usage, groups, argc, argv, &model, err);
    if (parsed != OPTIONS_RUN)
        return parsed == OPTIONS_DONE;
    if (options.file && options.tokens)
        return error_set(err, ERROR_USAGE, "give --file or --tokens, not both");
    if (runner_options.context == 1)
        return error_set(err, ERROR_USAGE, "--ctx must be at least 2, to score anything");
    runner_options.answer_positions = DEFAULT_WINDOW;
    runner_options.only_scores = true;

    struct path folder;
    struct tokens tokens = {0};
    bool ok = locate_runnable_model(model, &folder, err) &&
              read_tokens(&options, folder.text, &tokens, err) &&
              (tokens.count >= 2 ||
               error_set(err, ERROR_INVALID, "the text needs at least two tokens to be scored"));
    struct runner *runner = ok ? runner_open(folder.text, model, &runner_options, err) : NULL;
    struct score score = {0};
    ok = runner && score_windows(runner, &tokens, &score, err);
    if (ok)
        printf(options.json ? "{\"perplexity\": %.8g, \"tokens\": %zu}\n"
                            : "perplexity %.4f over %zu tokens\n",
               exp(fmin(score.total_loss / (double)score.n_scored, 700)), score.n_scored);
    runner_close(runner);
    tokens_free(&tokens);
    return ok;
}

const struct command perplexity_command = {"perplexity", "measure how well a model predicts a text",
                                           perplexity_main};
