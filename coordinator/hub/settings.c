#include "coordinator/hub/settings.h"

#include "engine/base/common.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define DEFAULT_ENDPOINT "https://huggingface.co"
#define DEFAULT_STALL_S 30.0

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static bool is_switched_on(const char *name)
{
    static const char *const words[] = {"1", "on", "yes", "true"};
    const char *value = variable(name);
    for (size_t i = 0; value && i < COUNT_OF(words); i++)
        if (strcasecmp(value, words[i]) == 0)
            return true;
    return false;
}

/* The path in the variable `override`, or else `leaf` in the Hugging Face tools' folder. */
static bool find_path(const char *override, const char *leaf, struct path *path)
{
    const struct {
        const char *variable, *middle, *leaf;
    } choices[] = {
        {override, "", ""},
        {"HF_HOME", "/", leaf},
        {"XDG_CACHE_HOME", "/huggingface/", leaf},
        {"HOME", "/.cache/huggingface/", leaf},
    };
    const char *home = variable("HOME");
    for (size_t i = 0; i < COUNT_OF(choices); i++) {
        const char *value = variable(choices[i].variable);
        if (!value)
            continue;
        bool in_home = home && strncmp(value, "~/", 2) == 0;
        struct error too_long;
        return path_format(path, &too_long, "%s%s%s%s", in_home ? home : "", value + in_home,
                           choices[i].middle, choices[i].leaf);
    }
    return false;
}

bool hub_settings_cache(struct path *folder)
{
    return find_path("HF_HUB_CACHE", "hub", folder);
}

/* The token goes into a header, so it must not be able to end that header. */
static bool set_token(struct hub_settings *settings, const char *text, const char *origin,
                      struct error *err)
{
    static const char space[] = " \t\r\n";
    text += strspn(text, space);
    size_t size = 0;
    while (isgraph((unsigned char)text[size]))
        size++;
    if (size >= sizeof settings->token || text[size + strspn(text + size, space)])
        return error_set(err, ERROR_INVALID, "%s must hold one access token and nothing else",
                         origin);
    memcpy(settings->token, text, size);
    settings->token[size] = '\0';
    return true;
}

static bool read_token(struct hub_settings *settings, struct error *err)
{
    const char *token = variable("HF_TOKEN");
    if (token)
        return set_token(settings, token, "HF_TOKEN", err);
    struct path path;
    if (!find_path("HF_TOKEN_PATH", "token", &path) || !path_exists(path.text))
        return true;
    struct buffer content = {0};
    bool ok = file_read(path.text, 64 * KIB, &content, err) &&
              file_decode_text(&content, path.text, err) &&
              set_token(settings, buffer_text(&content), path.text, err);
    buffer_free(&content);
    return ok;
}

static bool read_stall(struct hub_settings *settings, struct error *err)
{
    const char *text = variable("HF_HUB_DOWNLOAD_TIMEOUT");
    if (!text)
        return true;
    char *end;
    settings->stall_s = strtod(text, &end);
    return (!*end && settings->stall_s > 0) ||
           error_set(err, ERROR_INVALID, "HF_HUB_DOWNLOAD_TIMEOUT must be a number of seconds");
}

bool hub_settings_read(struct hub_settings *settings, struct error *err)
{
    *settings = (struct hub_settings){.stall_s = DEFAULT_STALL_S};
    if (is_switched_on("HF_HUB_OFFLINE"))
        return error_set(err, ERROR_NETWORK,
                         "not all its files are on this machine, and HF_HUB_OFFLINE is set; "
                         "unset it to fetch them");
    const char *endpoint = variable("HF_ENDPOINT");
    if (!path_format(&settings->endpoint, err, "%s", endpoint ? endpoint : DEFAULT_ENDPOINT))
        return false;
    char *url = settings->endpoint.text;
    for (size_t size = strlen(url); size > 0 && url[size - 1] == '/'; size--)
        url[size - 1] = '\0';
    return read_token(settings, err) && read_stall(settings, err);
}
