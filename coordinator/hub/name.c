#include "coordinator/hub/name.h"

#include <stdio.h>
#include <string.h>

#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

bool hub_is_name(const char *text)
{
    return strncmp(text, HUB_SCHEME, strlen(HUB_SCHEME)) == 0;
}

/* Moves the run of `allowed` characters at the cursor into `part`. */
static bool take_part(const char **cursor, const char *allowed, char *part)
{
    size_t size = strspn(*cursor, allowed);
    if (size == 0 || size > HUB_MAX_PART_BYTES)
        return false;
    memcpy(part, *cursor, size);
    part[size] = '\0';
    *cursor += size;
    return part[0] != '.' && !strstr(part, "..");
}

static bool take_char(const char **cursor, char wanted)
{
    bool found = **cursor == wanted;
    *cursor += found;
    return found;
}

bool hub_name_parse(const char *text, struct hub_name *name, struct error *err)
{
    *name = (struct hub_name){.revision = "main"};
    const char *cursor = hub_is_name(text) ? text + strlen(HUB_SCHEME) : "";
    bool ok = take_part(&cursor, PLAIN, name->org) && take_char(&cursor, '/') &&
              take_part(&cursor, PLAIN, name->repo);
    if (ok && take_char(&cursor, ':'))
        ok = take_part(&cursor, PLAIN "/+", name->quant);
    if (ok && take_char(&cursor, '@'))
        ok = take_part(&cursor, PLAIN "/+", name->revision);
    else
        take_char(&cursor, '/');
    if (ok && !*name->quant && take_char(&cursor, ':'))
        ok = take_part(&cursor, PLAIN "/+", name->quant);
    if (!ok || *cursor)
        return error_set(err, ERROR_USAGE,
                         "'%.300s' is not of the form hf://org/repo or hf://org/repo@revision, "
                         "with :QUANT after it for a GGUF file",
                         text);
    snprintf(name->text, sizeof name->text, "%s", text);
    return true;
}

void hub_append_segment(struct buffer *out, const char *text)
{
    for (; *text; text++)
        if (strchr(PLAIN, *text))
            buffer_append(out, text, 1);
        else
            buffer_printf(out, "%%%02X", (unsigned char)*text);
}
