#include "engine/text/prompt.h"

#include <string.h>

void prompt_append(struct prompt *prompt, const char *text, size_t size, bool literal)
{
    buffer_append(&prompt->text, text, size);
    char *marks = buffer_extend(&prompt->literal, size);
    if (marks)
        memset(marks, literal, size);
}

void prompt_cut(struct prompt *prompt)
{
    buffer_append(&prompt->cuts, &prompt->text.size, sizeof prompt->text.size);
}

bool prompt_check(const struct prompt *prompt, struct error *err)
{
    return buffer_check(&prompt->text, "the prompt", err) &&
           buffer_check(&prompt->literal, "the prompt", err) &&
           buffer_check(&prompt->cuts, "the prompt", err);
}

void prompt_free(struct prompt *prompt)
{
    buffer_free(&prompt->text);
    buffer_free(&prompt->literal);
    buffer_free(&prompt->cuts);
}
