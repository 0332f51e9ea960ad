/* `shimmer tokenize`: the bytes on stdin, exactly as they are, to a JSON array of ids. */
#include "coordinator/cli/commands.h"
#include "coordinator/cli/locate.h"
#include "engine/text/tokenizer.h"

#include <unistd.h>

static bool print_ids(struct tokenizer *tokenizer, struct error *err)
{
    struct buffer text = {0}, json = {0};
    struct tokens ids = {0};
    bool ok =
        file_read_stream(STDIN_FILENO, "standard input", TOKENIZER_MAX_TEXT_BYTES, &text, err) &&
        tokenizer_encode(tokenizer, buffer_text(&text), text.size, &ids, err);
    if (ok) {
        tokens_append_json(&ids, &json);
        ok = buffer_check(&json, "the token ids", err);
    }
    if (ok)
        puts(json.data);
    buffer_free(&text);
    buffer_free(&json);
    tokens_free(&ids);
    return ok;
}

static bool run_tokenize(int argc, char **argv, struct error *err)
{
    static const struct usage usage = {
        "shimmer tokenize", "MODEL",
        "Reads UTF-8 text from standard input and prints its token ids as a JSON array.\n"
        "Nothing is added or stripped. Only the model's tokenizer is needed."};
    const char *model = NULL;
    enum options_result parsed =
        options_parse(&usage, (struct option_group[]){{0}}, argc, argv, &model, err);
    if (parsed != OPTIONS_RUN)
        return parsed == OPTIONS_DONE;
    struct path folder;
    if (!locate_model(model, FILES_TOKENIZER, &folder, err))
        return false;
    struct tokenizer *tokenizer = tokenizer_open(folder.text, err);
    bool ok = tokenizer && print_ids(tokenizer, err);
    tokenizer_close(tokenizer);
    return ok;
}

const struct command tokenize_command = {"tokenize", "turn text into token ids", run_tokenize};
