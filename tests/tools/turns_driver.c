/* turns_driver MODEL WORKERS: answers one prompt after another with the same sequence, greedily.
 * Each line of input is a JSON array of ids. Each line of output is a JSON object with the answer's
 * `tokens`, the count of positions `prefilled` and a hash of the last `logits`; or with an `error`.
 */
#include "coordinator/scheduler/generate.h"
#include "engine/base/hash.h"

#include <stdio.h>
#include <stdlib.h>

#define ANSWER_TOKENS 6

static bool read_prompt(const char *line, struct tokens *prompt, struct error *err)
{
    struct json *ids = json_parse(line, strlen(line), "the prompt", err);
    bool ok = ids != NULL;
    for (size_t i = 0; ok && i < json_count(ids); i++)
        ok = tokens_append(prompt, (int32_t)json_int(json_at(ids, i), -1), err);
    json_free(ids);
    return ok;
}

static void take_turn(struct runner *runner, struct sequence *sequence, const char *line)
{
    const struct generation generation = {.sampling = {.top_p = 1, .repetition_penalty = 1},
                                          .max_tokens = ANSWER_TOKENS};
    struct error err;
    struct tokens prompt = {0};
    struct answer answer = {0};
    struct buffer out = {0};
    if (read_prompt(line, &prompt, &err) &&
        generate(runner, sequence, &prompt, &generation, &answer, &err)) {
        uint64_t hash = hash_bytes(0, runner->logits, runner->model->vocab * sizeof(float));
        buffer_printf(&out,
                      "{\"prefilled\": %zu, \"logits\": %llu, \"tokens\": ", answer.n_prefilled,
                      (unsigned long long)hash);
        tokens_append_json(&answer.tokens, &out);
    } else {
        buffer_printf(&out, "{\"error\": ");
        json_append_string(&out, err.message, strlen(err.message));
    }
    printf("%s}\n", buffer_text(&out));
    fflush(stdout);
    buffer_free(&out);
    answer_free(&answer);
    tokens_free(&prompt);
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    struct error err;
    const struct runner_options options = {
        .workers = argv[2], .draft = "off", .cache_bytes = -1, .context = 128};
    struct runner *runner = runner_open(argv[1], argv[1], &options, &err);
    struct sequence *sequence = runner ? sequence_new(runner->model, runner->context, &err) : NULL;
    int status = sequence ? 0 : 1;
    if (!sequence)
        fprintf(stderr, "%s\n", err.message);
    char *line = NULL;
    for (size_t size = 0; sequence && getline(&line, &size, stdin) > 0;)
        take_turn(runner, sequence, line);
    free(line);
    sequence_free(sequence);
    runner_close(runner);
    return status;
}
