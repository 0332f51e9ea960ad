#include "engine/formats/gguf/names.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define SUFFIX ".gguf"
#define NUMBERING "-00001-of-00002"

bool gguf_has_suffix(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot && strcasecmp(dot, SUFFIX) == 0;
}

static const char *base_of(const char *name)
{
    const char *slash = strrchr(name, '/');
    return slash ? slash + 1 : name;
}

/* macOS leaves ._NAME beside each file on a drive of another system. */
static bool is_visible_gguf(const char *name)
{
    return gguf_has_suffix(name) && base_of(name)[0] != '.';
}

bool gguf_is_named_as_tower(const char *name)
{
    return strcasestr(base_of(name), "mmproj") != NULL;
}

bool gguf_is_named_as_drafter(const char *name)
{
    return strcasestr(base_of(name), "dspark") || strcasestr(base_of(name), "dflash");
}

bool gguf_is_model(const char *name)
{
    const char *base = base_of(name);
    return is_visible_gguf(name) && !gguf_is_named_as_tower(name) &&
           strncasecmp(base, "imatrix", strlen("imatrix")) != 0 &&
           !strcasestr(base, "imatrix" SUFFIX);
}

struct gguf_part gguf_part_of(const char *name)
{
    size_t size = strlen(name) - (gguf_has_suffix(name) ? strlen(SUFFIX) : 0);
    char number[6], count[6];
    int end = 0;
    if (size >= strlen(NUMBERING))
        sscanf(name + size - strlen(NUMBERING), "-%5[0-9]-of-%5[0-9]%n", number, count, &end);
    if ((size_t)end != strlen(NUMBERING) || strtoul(count, NULL, 10) == 0)
        return (struct gguf_part){size, 1, 1};
    return (struct gguf_part){size - strlen(NUMBERING), (unsigned)strtoul(number, NULL, 10),
                              (unsigned)strtoul(count, NULL, 10)};
}

bool gguf_part_name(const char *name, unsigned number, struct path *sibling, struct error *err)
{
    struct gguf_part part = gguf_part_of(name);
    if (part.count == 1)
        return path_format(sibling, err, "%s", name);
    return path_format(sibling, err, "%.*s-%05u-of-%05u%s", (int)part.stem_size, name, number,
                       part.count, name + part.stem_size + strlen(NUMBERING));
}

bool gguf_same_model(const char *name, const char *other)
{
    struct gguf_part a = gguf_part_of(name), b = gguf_part_of(other);
    return a.stem_size == b.stem_size && a.count == b.count &&
           memcmp(name, other, a.stem_size) == 0;
}

enum gguf_nearness gguf_nearness(const char *model, const char *name)
{
    if (!is_visible_gguf(name) || gguf_part_of(name).count > 1 || strcmp(model, name) == 0)
        return GGUF_FAR;
    size_t own = (size_t)(base_of(model) - model), folder = (size_t)(base_of(name) - name);
    if (folder == own && strncmp(model, name, folder) == 0)
        return GGUF_BESIDE;
    bool is_above = own == 0 ? strncmp(name, "../", strlen("../")) == 0
                             : folder < own && strncmp(model, name, folder) == 0 &&
                                   strchr(model + folder, '/') == model + own - 1;
    return is_above && gguf_part_of(model).count > 1 ? GGUF_ABOVE : GGUF_FAR;
}
