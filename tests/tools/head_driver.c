/* head_driver MODEL CHUNK IDS LOGITS_OUT POSITION:TOKEN...: computes the comma-separated ids up to
 * each position, and has the model's own head draft what follows the token. For each case it prints
 * a JSON object, and appends the drafts' logits to the file. Between the cases, `saved` takes the
 * sequence through a state file, and `=IDS` gives other ids, which go on from a copy of the start
 * that they share. shimmer-worker must be on the PATH. */
#include "coordinator/scheduler/head_drafter.h"
#include "coordinator/scheduler/prefix_cache.h"
#include "coordinator/scheduler/state_file.h"

#include <stdio.h>
#include <stdlib.h>

static struct error err;
static size_t vocab;

static bool write_logits(void *file, size_t position, const float *logits, struct error *failure)
{
    (void)position;
    return fwrite(logits, sizeof *logits, vocab, file) == vocab ||
           error_set(failure, ERROR_IO, "cannot write the logits");
}

static bool draft_case(struct runner *runner, struct sequence *sequence, const struct tokens *ids,
                       const char *spelling, FILE *file)
{
    char *colon;
    size_t count = strtoul(spelling, &colon, 10) + 1;
    if (*colon != ':' || count > ids->count)
        return error_set(&err, ERROR_USAGE, "%s is no case", spelling);
    sequence_rewind(sequence, count > sequence->tokens.count ? count : 0);
    size_t done = sequence->tokens.count;
    if (!runner_feed(runner, sequence, ids->ids + done, count - done, NULL, &err))
        return false;
    sequence->tokens.ids[count] = (int32_t)strtol(colon + 1, NULL, 10);
    struct draft draft;
    struct head_job job = {sequence, &draft};
    if (!head_drafter_run(runner, &job, 1, runner->head->max_passes,
                          &(struct logits_sink){write_logits, file}, &err))
        return false;
    for (size_t i = 0; i < draft.count; i++)
        printf("%s%d", i ? ", " : "{\"drafts\": [", draft.ids[i]);
    for (size_t i = 0; i < draft.count; i++)
        printf("%s%.9g", i ? ", " : "], \"confidence\": [", (double)job.log_odds[i]);
    puts("]}");
    return true;
}

static bool read_ids(char *text, struct tokens *ids)
{
    bool ok = true;
    for (ids->count = 0; ok && *text; text += *text == ',')
        ok = tokens_append(ids, (int32_t)strtol(text, &text, 10), &err);
    return ok;
}

static bool copy_through_file(struct sequence *to, const struct sequence *from)
{
    FILE *file = tmpfile();
    if (!file)
        return error_set(&err, ERROR_IO, "cannot make a file");
    struct state_header header;
    bool ok = state_file_write(fileno(file), "the state", 0, from, 0, &header, &err) &&
              state_file_read_header(fileno(file), "the state", &header, &err) &&
              state_file_read(fileno(file), "the state", &header, to, &err);
    fclose(file);
    return ok;
}

static bool replace_sequence(struct sequence **sequence, struct tokens *ids, char *how)
{
    struct sequence *old = *sequence;
    *sequence = sequence_new(old->model, old->capacity, &err);
    bool ok =
        *sequence && (*how == '=' ? read_ids(how + 1, ids) : copy_through_file(*sequence, old));
    if (ok && *how == '=')
        sequence_copy(*sequence, old,
                      shared_positions(ids->ids, ids->count, old->tokens.ids, old->tokens.count));
    sequence_free(old);
    return ok;
}

int main(int argc, char **argv)
{
    if (argc < 6)
        return 2;
    struct tokens ids = {0};
    bool ok = read_ids(argv[3], &ids);
    const struct runner_options options = {.draft = "on",
                                           .cache_bytes = -1,
                                           .context = (int64_t)ids.count + 1 + MAX_DRAFTS,
                                           .chunk = strtol(argv[2], NULL, 10),
                                           .precise = true};
    struct runner *runner = ok ? runner_open(argv[1], argv[1], &options, &err) : NULL;
    struct sequence *sequence = runner ? sequence_new(runner->model, runner->context, &err) : NULL;
    FILE *file = fopen(argv[4], "abe");
    ok = sequence && ((file && head_drafter_room(runner) > 0) ||
                      error_set(&err, ERROR_INVALID, "there is no head, or no file to write"));
    vocab = ok ? runner->model->vocab : 0;
    for (int i = 5; ok && i < argc; i++)
        ok = strchr(argv[i], ':') ? draft_case(runner, sequence, &ids, argv[i], file)
                                  : replace_sequence(&sequence, &ids, argv[i]);
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    if (file)
        fclose(file);
    sequence_free(sequence);
    runner_close(runner);
    tokens_free(&ids);
    return !ok;
}
