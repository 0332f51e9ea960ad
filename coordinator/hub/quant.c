#include "coordinator/hub/quant.h"

#include "engine/base/common.h"
#include "engine/formats/gguf/names.h"

#include <strings.h>

#define DYNAMIC "-UD-" /* Unsloth's mixes, which stand beside the plain ones of the same name */

/* The best kind that any file has is the one that counts. */
enum match {
    MATCH_NONE,
    MATCH_WORD,
    MATCH_LABEL,
    MATCH_STEM,
    MATCH_PATH,
};

struct span {
    const char *text;
    size_t size;
};

/* Each model is counted at the first of its parts that the listing has. */
static bool starts_model(const struct hub_listing *listing, size_t index)
{
    const char *name = listing->files[index].name;
    return gguf_is_model(name) && !(index > 0 && gguf_is_model(listing->files[index - 1].name) &&
                                    gguf_same_model(listing->files[index - 1].name, name));
}

static struct span path_of(const char *name)
{
    return (struct span){name, gguf_part_of(name).stem_size};
}

static struct span stem_of(const char *name)
{
    struct span path = path_of(name);
    const char *slash = memrchr(name, '/', path.size);
    return slash ? (struct span){slash + 1, path.size - (size_t)(slash + 1 - name)} : path;
}

/* The Q4_K_M of Model-Q4_K_M.gguf or model.Q4_K_M.gguf. */
static struct span label_of(const char *name)
{
    struct span stem = stem_of(name);
    size_t start = stem.size, mark = strlen(DYNAMIC);
    while (start > 0 && !strchr("-.", stem.text[start - 1]))
        start--;
    if (start >= mark && strncasecmp(stem.text + start - mark, DYNAMIC, mark) == 0)
        start -= mark - 1;
    return (struct span){stem.text + start, stem.size - start};
}

static bool span_is(struct span span, const char *quant)
{
    return span.size == strlen(quant) && strncasecmp(span.text, quant, span.size) == 0;
}

/* An underscore ends no word, since Q2_K is not Q2_K_L. */
static bool has_word(struct span path, const char *quant)
{
    size_t size = strlen(quant);
    for (size_t at = 0; at + size <= path.size; at++)
        if ((at == 0 || strchr("-._/", path.text[at - 1])) &&
            (at + size == path.size || strchr("-./", path.text[at + size])) &&
            strncasecmp(path.text + at, quant, size) == 0)
            return true;
    return false;
}

static enum match match_of(const char *name, const char *quant)
{
    if (span_is(path_of(name), quant) || strcasecmp(name, quant) == 0)
        return MATCH_PATH;
    if (span_is(stem_of(name), quant) || strcasecmp(stem_of(name).text, quant) == 0)
        return MATCH_STEM;
    if (span_is(label_of(name), quant))
        return MATCH_LABEL;
    return has_word(path_of(name), quant) ? MATCH_WORD : MATCH_NONE;
}

/* Appends the models that match in this way, and returns their number. */
static size_t list_models(const struct hub_listing *listing, const char *quant, enum match match,
                          bool with_drafters, struct buffer *out, const struct hub_file **last)
{
    size_t count = 0;
    for (size_t i = 0; i < listing->n_files; i++) {
        const char *name = listing->files[i].name;
        if (!starts_model(listing, i) || (quant && match_of(name, quant) != match) ||
            (!with_drafters && gguf_is_named_as_drafter(name)))
            continue;
        struct span shown = match == MATCH_NONE ? label_of(name) : path_of(name);
        buffer_printf(out, "%s%.*s", count++ ? ", " : "", (int)shown.size, shown.text);
        *last = &listing->files[i];
    }
    return count;
}

static const struct hub_file *find_model(const struct hub_listing *listing, const char *quant,
                                         struct error *err)
{
    struct buffer names = {0};
    const struct hub_file *found = NULL;
    size_t count = 0;
    enum match match = MATCH_PATH;
    while ((count = list_models(listing, quant, match, true, &names, &found)) == 0 &&
           match > MATCH_NONE)
        match--;
    /* A drafter's file often has the label of a model's. */
    struct buffer others = {0};
    if (count > 1 && list_models(listing, quant, match, false, &others, &found) == 1)
        count = 1;
    buffer_free(&others);
    if (count == 0)
        error_format(err, ERROR_NOT_FOUND, "it has no GGUF model; leave out :%s", quant);
    else if (match == MATCH_NONE)
        error_format(err, ERROR_NOT_FOUND, "it has no %s; after the colon, put one of %s", quant,
                     buffer_text(&names));
    else if (count > 1)
        error_format(err, ERROR_INVALID, "%s fits %zu models; after the colon, put one of %s",
                     quant, count, buffer_text(&names));
    buffer_free(&names);
    return count == 1 && match != MATCH_NONE ? found : NULL;
}

const struct hub_file *hub_select_quant(struct hub_listing *listing, const char *quant,
                                        struct error *err)
{
    const struct hub_file *any = find_model(listing, quant, err);
    if (!any)
        return NULL;
    for (size_t i = 0; i < listing->n_files; i++)
        listing->files[i].is_wanted = false;
    for (unsigned number = 1; number <= gguf_part_of(any->name).count; number++) {
        struct path name;
        if (!gguf_part_name(any->name, number, &name, err))
            return NULL;
        struct hub_file *part = hub_listing_find(listing, name.text);
        if (!part) {
            error_format(err, ERROR_INVALID, "the part %s is missing; try another revision",
                         name.text);
            return NULL;
        }
        part->is_wanted = true;
    }
    return any;
}

bool hub_refuse_quants(const struct hub_listing *listing, struct error *err)
{
    struct buffer labels = {0};
    const struct hub_file *last;
    bool has_none = list_models(listing, NULL, MATCH_NONE, true, &labels, &last) == 0;
    if (!has_none)
        error_format(err, ERROR_UNSUPPORTED,
                     "its weights are GGUF files; choose one by adding a colon and one of %s",
                     buffer_text(&labels));
    buffer_free(&labels);
    return has_none;
}
