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

bool gguf_is_model(const char *name)
{
    const char *slash = strrchr(name, '/'), *base = slash ? slash + 1 : name;
    /* macOS leaves ._NAME beside each file on a drive of another system. */
    return gguf_has_suffix(base) && base[0] != '.' && !strcasestr(base, "mmproj") &&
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
