#include "engine/formats/model_path.h"

#include "engine/formats/gguf/gguf.h"
#include "engine/formats/gguf/names.h"

#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool model_path_is_gguf(const char *path)
{
    if (path_is_folder(path))
        return false;
    struct error ignored;
    uint64_t size;
    char magic[4] = {0};
    int fd = file_open(path, &size, &ignored);
    if (fd >= 0) {
        file_read_at(fd, path, 0, magic, sizeof magic, &ignored);
        close(fd);
    }
    return gguf_has_suffix(path) || memcmp(magic, "GGUF", sizeof magic) == 0;
}

/* Returns how many models there are, having appended their names. */
static size_t list_models(struct source *folder, bool with_side_files, struct buffer *names,
                          const char **last)
{
    size_t count = 0;
    for (size_t i = 0; i < folder->n_files; i++) {
        const char *name = folder->files[i].name;
        if (gguf_is_model(name) && !(count > 0 && gguf_same_model(*last, name)) &&
            (with_side_files || !gguf_is_side_file(folder, &folder->files[i]))) {
            buffer_printf(names, "%s%s", count++ ? ", " : "", name);
            *last = name;
        }
    }
    return count;
}

static bool choose_in_folder(struct source *folder, struct path *model, struct error *err)
{
    for (size_t i = 0; i < folder->n_files; i++)
        if (strstr(folder->files[i].name, ".safetensors"))
            return true;
    const char *chosen = NULL;
    struct buffer names = {0};
    size_t count = list_models(folder, false, &names, &chosen);
    if (count == 0) /* Opening one tells what is wrong with it. */
        count = list_models(folder, true, &names, &chosen);
    bool ok = count == 0 ||
              (count == 1 ? source_path(folder, chosen, model, err)
                          : error_set(err, ERROR_INVALID, "%s holds %zu models; give one of %s",
                                      folder->location, count, buffer_text(&names)));
    buffer_free(&names);
    return ok;
}

bool model_path_resolve(const char *path, struct path *model, struct error *err)
{
    if (!path_format(model, err, "%s", path))
        return false;
    if (!path_is_folder(path))
        return true;
    struct source *folder = source_open_folder(path, err);
    bool ok = folder && choose_in_folder(folder, model, err);
    source_close(folder);
    return ok;
}

bool model_path_absolute(const char *path, struct path *absolute)
{
    if (!path_exists(path) || path_is_folder(path))
        return realpath(path, absolute->text) != NULL;
    struct path copy, folder;
    struct error too_long;
    const char *slash = strrchr(path, '/');
    return path_format(&copy, &too_long, "%s", path) && realpath(dirname(copy.text), folder.text) &&
           path_format(absolute, &too_long, "%s/%s", folder.text, slash ? slash + 1 : path);
}

static struct source *open_gguf(const char *path, struct error *err)
{
    uint64_t size;
    int fd = file_open(path, &size, err);
    if (fd < 0)
        return NULL;
    close(fd);
    struct path copy;
    const char *slash = strrchr(path, '/');
    if (!path_format(&copy, err, "%s", path))
        return NULL;
    struct source *folder = source_open_folder_and_above(
        dirname(copy.text), gguf_part_of(path).count > 1 ? gguf_has_suffix : NULL, err);
    return folder ? gguf_open(folder, slash ? slash + 1 : path, err) : NULL;
}

struct source *model_path_open(const char *model, struct error *err)
{
    struct path path;
    if (!model_path_resolve(model, &path, err))
        return NULL;
    return model_path_is_gguf(path.text) ? open_gguf(path.text, err)
                                         : source_open_folder(path.text, err);
}

bool model_file_exists(const char *model, const char *name)
{
    struct error ignored;
    struct path path;
    if (!model_path_is_gguf(model))
        return !path_format(&path, &ignored, "%s/%s", model, name) || path_exists(path.text);
    struct source *source = open_gguf(model, &ignored);
    bool exists = !source || source_find(source, name);
    source_close(source);
    return exists;
}

bool model_file_read(const char *model, const char *name, size_t limit, struct buffer *out,
                     struct error *err)
{
    struct path path;
    if (!model_path_is_gguf(model))
        return path_format(&path, err, "%s/%s", model, name) &&
               file_read(path.text, limit, out, err);
    struct source *source = open_gguf(model, err);
    bool ok = source && source_load(source, name, limit, out, err);
    source_close(source);
    return ok;
}

struct json *model_file_json(const char *model, const char *name, struct error *err)
{
    struct path path;
    struct buffer text = {0};
    struct json *document = NULL;
    if (path_format(&path, err, "%s/%s", model, name) &&
        model_file_read(model, name, JSON_MAX_FILE_BYTES, &text, err) &&
        file_decode_text(&text, path.text, err))
        document = json_parse(buffer_text(&text), text.size, path.text, err);
    buffer_free(&text);
    return document;
}
