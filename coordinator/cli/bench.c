#include "coordinator/cli/bench_report.h"
#include "coordinator/cli/commands.h"
#include "coordinator/cli/locate.h"
#include "coordinator/cli/shared_options.h"
#include "engine/base/hash.h"
#include "engine/base/log.h"

#include <string.h>

#define MAX_TOKENS (1 << 20)

/* Text is fed, not generated: a model left to itself may loop, and a loop is served from cache. */
static const char default_text[] =
    "The ferry left the harbour twenty minutes late, because a lorry full of beehives had stalled "
    "on the ramp. Marta found a seat by the window and opened her grandmother's notebook. Most of "
    "it was recipes: soak the beans overnight, fry two onions until golden, add paprika and a "
    "glass of dry wine. Between them stood tide tables, debts, and the names of boats that had "
    "not come back.\n\n"
    "Tides arise because the Moon pulls harder on the near side of the Earth than on its centre. "
    "The force falls with the cube of distance, which is why the Sun, though 27 million times "
    "heavier, has less than half the effect. In a narrow bay the water can resonate, much as air "
    "does in an organ pipe.\n\n"
    "Question: a tank holds 1,200 litres and loses 15% of its contents every hour. When is it "
    "half empty? We need 0.85^t = 0.5, so t = ln 0.5 / ln 0.85, or about 4.3 hours.\n\n"
    "def merge(left, right):\n    result = []\n    while left and right:\n"
    "        source = left if left[0] <= right[0] else right\n"
    "        result.append(source.pop(0))\n    return result + left + right\n\n"
    "The function above is correct but slow, since removing the first item of a list moves all "
    "the others. Two indices would make it linear.\n\n"
    "Dear Mr Okafor, thank you for your letter of 3 March. Under clause 12 of the lease, repairs "
    "to the roof are the landlord's responsibility, and we expect the work to begin within "
    "thirty days. Please let us know when the surveyor may call.\n\n"
    "Am Abend wurde der Wind stärker, und die Fischer zogen ihre Boote an den Strand. Le "
    "lendemain, le village était silencieux et la mer avait la couleur de l'ardoise. Nadie "
    "recordaba un invierno tan largo.\n\n"
    "Printing spread through Europe within fifty years, helped by cheap paper, growing "
    "universities and merchants who needed contracts. Prices fell, spelling settled, and rulers "
    "discovered that a pamphlet could travel faster than an army. \"Did anyone see it coming?\" "
    "the student asked. \"Hardly,\" said the teacher. \"They thought it was a quicker way to copy "
    "the books they already had.\"\n\n";

struct bench_options {
    int64_t prompt_tokens, decode_tokens, seed;
    const char *text_file, *prefetch;
    bool warm_up, json;
};

#define FIELD(name) offsetof(struct bench_options, name)
static const struct option_spec specs[] = {
    {"prompt-tokens", 0, OPTION_INT, FIELD(prompt_tokens), "N",
     "tokens to prefill (default 256; 0 for none)", 0, MAX_TOKENS},
    {"decode-tokens", 'n', OPTION_INT, FIELD(decode_tokens), "N",
     "tokens to decode after them (default 64; 0 for none)", 0, MAX_TOKENS},
    {"text-file", 'f', OPTION_TEXT, FIELD(text_file), "FILE",
     "take the tokens from this text; - is stdin (default: a built-in one)"},
    {"seed", 0, OPTION_INT, FIELD(seed), "N", "for the ids of a model that has no tokenizer", 0,
     0x1p63},
    {"prefetch", 0, OPTION_TEXT, FIELD(prefetch), "auto|on|off",
     "hints for the next layer (default auto: while they pay)"},
    {"warm-up", 0, OPTION_FLAG, FIELD(warm_up),
     .help = "first run the same tokens untimed, which fills the caches"},
    {"json", 0, OPTION_FLAG, FIELD(json), .help = "print one JSON object"},
    {0},
};

struct bench {
    struct bench_options options;
    struct runner_options runner_options;
    struct tokens tokens;
    struct runner *runner;
    struct sequence *sequence;
    struct bench_phase prefill, decode;
};

static bool parse_hint_mode(const char *text, enum hint_mode *mode, struct error *err)
{
    static const char *const names[] = {
        [HINTS_AUTO] = "auto", [HINTS_ON] = "on", [HINTS_OFF] = "off"};
    int choice = option_choice("--prefetch", text, names, COUNT_OF(names), err);
    *mode = (enum hint_mode)choice;
    return choice >= 0;
}

/* Leaves the tokens empty if the model has no tokenizer and the user gave no text. */
static bool read_tokens(struct bench *bench, const char *folder, struct error *err)
{
    const char *path = bench->options.text_file;
    struct tokenizer *tokenizer = tokenizer_open(folder, err);
    if (!tokenizer)
        return !path && err->kind == ERROR_NOT_FOUND;
    struct buffer text = {0};
    if (!path)
        buffer_append_text(&text, default_text);
    bool ok = (path ? read_text_input(path, &text, err) : buffer_check(&text, "the text", err)) &&
              (text.size > 0 || error_set(err, ERROR_INVALID, "%s holds no text", path)) &&
              tokenizer_encode_document(tokenizer, text.data, text.size, &bench->tokens, err);
    buffer_free(&text);
    tokenizer_close(tokenizer);
    return ok;
}

/* Repeats the text as often as it takes; without one, draws ids. */
static bool fill_tokens(struct bench *bench, size_t count, struct error *err)
{
    struct tokens *tokens = &bench->tokens;
    size_t n_text = tokens->count;
    if (bench->options.text_file && n_text < count)
        log_warning("the text has %zu tokens and is repeated, which flatters a cache", n_text);
    for (size_t i = n_text; i < count; i++) {
        uint64_t draw = hash_bytes((uint64_t)bench->options.seed, &i, sizeof i);
        int32_t id =
            n_text ? tokens->ids[i - n_text] : (int32_t)(draw % bench->runner->model->vocab);
        if (!tokens_append(tokens, id, err))
            return false;
    }
    return true;
}

static bool measure(struct bench *bench, struct bench_phase *phase, size_t n_tokens,
                    size_t tokens_per_call, struct error *err)
{
    struct runner *runner = bench->runner;
    struct worker_stats *stats = dispatch_stats(runner->dispatch);
    struct link *links = runner->links->items;
    for (size_t i = 0; i < runner->links->count; i++) {
        stats[i] = (struct worker_stats){0};
        links[i].bytes_sent = links[i].bytes_received = 0;
    }
    runner->experts_s = 0;
    const int32_t *ids = bench->tokens.ids + bench->sequence->tokens.count;
    double started = clock_now_s();
    for (size_t done = 0; done < n_tokens; done += tokens_per_call)
        if (!runner_feed(runner, bench->sequence, ids + done, tokens_per_call, NULL, err))
            return false;
    phase->seconds = clock_now_s() - started;
    phase->experts_s = runner->experts_s;
    phase->n_tokens = n_tokens;
    for (size_t i = 0; i < runner->links->count; i++)
        phase->workers[i] =
            (struct bench_worker){stats[i], links[i].bytes_sent, links[i].bytes_received};
    return true;
}

static bool run_bench(struct bench *bench, const char *model, struct error *err)
{
    size_t n_prompt = (size_t)bench->options.prompt_tokens;
    size_t n_decode = (size_t)bench->options.decode_tokens, count = n_prompt + n_decode;
    enum hint_mode mode;
    struct path folder;
    if (count == 0)
        return error_set(err, ERROR_USAGE, "--prompt-tokens and --decode-tokens are both 0");
    if (!parse_hint_mode(bench->options.prefetch, &mode, err) ||
        !locate_runnable_model(model, &folder, err) || !read_tokens(bench, folder.text, err))
        return false;
    bench->runner_options.prompt_positions = max_size(n_prompt, 1);
    bench->runner_options.answer_positions = n_decode;
    struct runner *runner = runner_open(folder.text, model, &bench->runner_options, err);
    bench->runner = runner;
    if (!runner)
        return false;
    if (count > runner->context)
        return error_set(err, ERROR_USAGE,
                         "%zu tokens do not fit a context of %zu; lower --prompt-tokens or "
                         "--decode-tokens, or raise --ctx",
                         count, runner->context);
    runner->hints.mode = mode;
    bench->sequence = sequence_new(runner->model, runner->context, err);
    if (!bench->sequence || !fill_tokens(bench, count, err))
        return false;
    for (int pass = bench->options.warm_up ? 0 : 1; pass < 2; pass++) {
        sequence_rewind(bench->sequence, 0);
        if (!measure(bench, &bench->prefill, n_prompt, n_prompt, err) ||
            !measure(bench, &bench->decode, n_decode, 1, err))
            return false;
    }
    hints_log(&runner->hints);
    if (bench->options.json)
        return bench_print_json(runner, &bench->prefill, &bench->decode, err);
    bench_print_table(runner, "Prefill", &bench->prefill);
    if (n_prompt > 0 && n_decode > 0)
        putchar('\n');
    bench_print_table(runner, "Decode", &bench->decode);
    return true;
}

static bool bench_main(int argc, char **argv, struct error *err)
{
    static const struct usage usage = {"shimmer bench", "MODEL",
                                       "Measures prefill and decode, and where their time goes."};
    struct bench bench = {
        .options = {.prompt_tokens = 256, .decode_tokens = 64, .prefetch = "auto"},
        .runner_options = runner_defaults,
    };
    const struct option_group groups[] = {
        {specs, &bench.options}, {runner_specs, &bench.runner_options}, {0}};
    const char *model;
    enum options_result parsed = options_parse(&usage, groups, argc, argv, &model, err);
    if (parsed != OPTIONS_RUN)
        return parsed == OPTIONS_DONE;
    bool ok = run_bench(&bench, model, err);
    sequence_free(bench.sequence);
    runner_close(bench.runner);
    tokens_free(&bench.tokens);
    return ok;
}

const struct command bench_command = {"bench", "measure speed, and where the time goes",
                                      bench_main};
