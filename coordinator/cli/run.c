#include "coordinator/cli/commands.h"
#include "coordinator/cli/dialogue.h"
#include "coordinator/cli/locate.h"
#include "coordinator/cli/shared_options.h"
#include "engine/base/log.h"
#include "engine/formats/model_path.h"

#include <inttypes.h>
#include <string.h>

struct run_options {
    const char *prompt, *prompt_file, *tokens, *logits_path;
    struct text_list images;
    bool raw, json;
};

#define FIELD(name) offsetof(struct run_options, name)
static const struct option_spec specs[] = {
    {"prompt", 'p', OPTION_TEXT, FIELD(prompt), "TEXT", "the user's message"},
    {"prompt-file", 'f', OPTION_TEXT, FIELD(prompt_file), "FILE",
     "the same from a file; - is stdin"},
    {"image", 0, OPTION_LIST, FIELD(images), "FILE",
     "a PNG or JPEG to show the model; may be repeated"},
    {"raw", 0, OPTION_FLAG, FIELD(raw), .help = "continue the text, with no chat template"},
    {"tokens", 0, OPTION_TEXT, FIELD(tokens), "1,2,3", "continue these token ids"},
    {"json", 0, OPTION_FLAG, FIELD(json), .help = "print one JSON object: tokens, text, figures"},
    {"logits-out", 0, OPTION_TEXT, FIELD(logits_path), "FILE",
     "write each position's logits, as little-endian f32"},
    {0},
};

struct run {
    struct run_options options;
    struct answer_options answer_options;
    struct runner_options runner_options;
    struct path folder;
    struct tokenizer *tokenizer;
    struct generation_defaults defaults;
    struct tokens prompt;
    struct images images;
    struct reply_form reply;
    struct runner *runner;
    struct sequence *sequence;
    FILE *logits_file;
    struct answer answer;
};

static bool encode_message(struct run *run, const struct buffer *text, struct error *err)
{
    struct chat_format *format = chat_format_open(run->folder.text, err);
    if (!format && err->kind == ERROR_NOT_FOUND)
        return error_context(err, "give --raw to run without a chat template");
    struct dialogue dialogue = dialogue_start(&run->answer_options);
    dialogue_add_user(&dialogue, run->images.count, buffer_text(text), text->size);
    bool ok = format &&
              dialogue_tokens(&dialogue, format, run->tokenizer, &run->prompt, &run->reply, err);
    buffer_free(&dialogue.messages);
    chat_format_close(format);
    return ok;
}

static bool make_prompt(struct run *run, struct error *err)
{
    const struct run_options *options = &run->options;
    run->tokenizer = tokenizer_open(run->folder.text, err);
    if (options->tokens)
        return run->tokenizer || err->kind == ERROR_NOT_FOUND;
    struct buffer text = {0};
    if (options->prompt)
        buffer_append_text(&text, options->prompt);
    bool ok = run->tokenizer && buffer_check(&text, "the prompt", err) &&
              (options->prompt ? file_decode_text(&text, "the prompt", err)
                               : read_text_input(options->prompt_file, &text, err)) &&
              (options->raw ? tokenizer_encode_document(run->tokenizer, buffer_text(&text),
                                                        text.size, &run->prompt, err)
                            : encode_message(run, &text, err));
    buffer_free(&text);
    return ok;
}

/* The config is enough to fit the images, so a bad one is refused before the trunk is loaded, and
 * the context can be sized for them. */
static bool make_prompt_with_images(struct run *run, struct error *err)
{
    const struct text_list *paths = &run->options.images;
    if (paths->count == 0)
        return make_prompt(run, err);
    struct source *source = model_path_open(run->folder.text, err);
    struct model *model =
        source ? model_open(source, &(struct model_request){.config_only = true}, err) : NULL;
    bool ok = model != NULL;
    for (size_t i = 0; ok && i < paths->count; i++)
        ok = attach_image_file(&run->images, model, paths->items[i], err);
    ok = ok && make_prompt(run, err) && images_place(&run->images, model, &run->prompt, err);
    model_close(model);
    source_close(source);
    return ok;
}

static bool write_logits(void *context, size_t position, const float *logits, struct error *err)
{
    (void)position;
    struct run *run = context;
    size_t vocab = run->runner->model->vocab;
    if (fwrite(logits, sizeof *logits, vocab, run->logits_file) != vocab ||
        fflush(run->logits_file) != 0)
        return error_errno(err, errno, "cannot write %s", run->options.logits_path);
    return true;
}

static bool print_json(const struct run *run, uint64_t seed, struct error *err)
{
    const struct answer *answer = &run->answer;
    struct buffer out = {0};
    buffer_append_text(&out, "{\"prompt_tokens\": ");
    tokens_append_json(&run->prompt, &out);
    buffer_append_text(&out, ", \"tokens\": ");
    tokens_append_json(&answer->tokens, &out);
    buffer_append_text(&out, ", \"text\": ");
    json_append_string(&out, buffer_text(&answer->text), answer->text.size);
    buffer_append_text(&out, ", \"reasoning\": ");
    json_append_string(&out, buffer_text(&answer->reasoning), answer->reasoning.size);
    buffer_printf(&out,
                  ", \"finish_reason\": \"%s\", \"seed\": %" PRIu64 ", \"isa\": \"%s\", "
                  "\"prefill_tok_s\": %.6g, \"decode_tok_s\": %.6g, \"drafted\": %zu, "
                  "\"accepted\": %zu, \"workers\": [",
                  answer->finish == FINISH_STOP ? "stop" : "length", seed,
                  compute_isa(run->runner->compute), answer_prefill_rate(answer),
                  answer_decode_rate(answer), answer->n_drafted, answer->n_accepted);
    for (size_t i = 0; i < run->runner->links->count; i++) {
        const struct link *link = &run->runner->links->items[i];
        const struct worker_stats *stats = &dispatch_stats(run->runner->dispatch)[i];
        buffer_printf(&out, "%s{\"address\": ", i ? ", " : "");
        json_append_string(&out, link->address, strlen(link->address));
        buffer_printf(&out,
                      ", \"bytes_read\": %" PRIu64 ", \"cache_hits\": %" PRIu64
                      ", \"cache_misses\": %" PRIu64 "}",
                      stats->bytes_read, stats->cache_hits, stats->cache_misses);
    }
    bool ok = buffer_check(&out, "the output", err);
    if (ok)
        printf("%s]}\n", out.data);
    buffer_free(&out);
    return ok;
}

static void print_ending(const struct run *run)
{
    const struct answer *answer = &run->answer;
    for (size_t i = 0; !run->tokenizer && i < answer->tokens.count; i++)
        printf("%s%d", i ? "," : "", answer->tokens.ids[i]);
    if (answer->tokens.count > 0)
        print_answer_text("\n", 1);
}

static bool answer_prompt(struct run *run, struct error *err)
{
    const struct run_options *options = &run->options;
    const struct logits_sink sink = {write_logits, run};
    struct generation generation = generation_from_options(&run->answer_options, &run->defaults);
    generation.last_turn = true;
    generation.tokenizer = run->tokenizer;
    generation.on_text = options->json ? NULL : print_answer_text;
    generation.on_reasoning = options->json ? NULL : print_reasoning_text;
    generation.reply = run->reply;
    if (options->logits_path) {
        run->logits_file = fopen(options->logits_path, "we");
        if (!run->logits_file)
            return error_errno(err, errno, "cannot write %s", options->logits_path);
        generation.logits = &sink;
    }
    struct answer *answer = &run->answer;
    bool ok = generate(run->runner, run->sequence, &run->prompt, &generation, answer, err);
    if (!options->json)
        print_ending(run);
    if (!ok)
        return false;
    if (answer->finish == FINISH_LENGTH && answer->tokens.count < generation.max_tokens)
        log_warning("the answer filled the context of %zu tokens; --ctx sets a longer one",
                    run->runner->context);
    log_info("%zu prompt tokens at %.1f tok/s, %zu new ones at %.1f tok/s", run->prompt.count,
             answer_prefill_rate(answer), answer->tokens.count, answer_decode_rate(answer));
    for (size_t i = 0; i < run->prompt.count; i++)
        if (is_image_position(run->prompt.ids[i]))
            run->prompt.ids[i] = images_placeholder(run->runner->model);
    return !options->json || print_json(run, generation.sampling.seed, err);
}

static bool start(struct run *run, const char *model, struct error *err)
{
    const struct run_options *options = &run->options;
    if (!!options->prompt + !!options->prompt_file + !!options->tokens != 1)
        return error_set(err, ERROR_USAGE,
                         "give one of -p TEXT, --prompt-file FILE and --tokens 1,2,3");
    const struct answer_options *answer = &run->answer_options;
    if ((answer->system || answer->reasoning_effort) && (options->raw || options->tokens))
        return error_set(err, ERROR_USAGE, "%s needs the chat template; use it with -p alone",
                         answer->system ? "--system" : "--reasoning-effort");
    if ((options->tokens && !parse_token_ids(options->tokens, &run->prompt, err)) ||
        !locate_runnable_model(model, &run->folder, err) || !make_prompt_with_images(run, err))
        return false;
    run->runner_options.prompt_positions = run->prompt.count;
    run->runner_options.answer_positions =
        run->answer_options.max_tokens < 0 ? SIZE_MAX : (size_t)run->answer_options.max_tokens;
    run->runner = runner_open(run->folder.text, model, &run->runner_options, err);
    if (!run->runner || (run->images.count > 0 && !images_check_model(run->runner->model, err)))
        return false;
    run->sequence = sequence_new(run->runner->model, run->runner->context, err);
    if (!run->sequence)
        return false;
    run->sequence->images = &run->images;
    return generation_defaults_load(&run->defaults, run->folder.text, run->tokenizer, err);
}

static bool run_main(int argc, char **argv, struct error *err)
{
    static const struct usage usage = {"shimmer run", "MODEL", "Answers one prompt."};
    struct run run = {.answer_options = answer_defaults, .runner_options = runner_defaults};
    const struct option_group groups[] = {{specs, &run.options},
                                          {answer_specs, &run.answer_options},
                                          {runner_specs, &run.runner_options},
                                          {0}};
    const char *model;
    enum options_result parsed = options_parse(&usage, groups, argc, argv, &model, err);
    if (parsed != OPTIONS_RUN)
        return parsed == OPTIONS_DONE;
    bool ok = start(&run, model, err) && answer_prompt(&run, err);
    if (run.logits_file)
        fclose(run.logits_file);
    answer_free(&run.answer);
    sequence_free(run.sequence);
    runner_close(run.runner);
    images_free(&run.images);
    tokens_free(&run.prompt);
    generation_defaults_free(&run.defaults);
    tokenizer_close(run.tokenizer);
    return ok;
}

const struct command run_command = {"run", "answer one prompt", run_main};
