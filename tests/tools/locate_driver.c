/* Calls locate.h for the tests.
 *
 *   locate_driver folder MODEL GROUPS           prints the folder
 *   locate_driver list MODEL                    prints the kind of source, then its files
 *   locate_driver read MODEL (NAME OFFSET SIZE)...   writes those bytes
 */
#include "coordinator/cli/locate.h"
#include "engine/base/options.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static void list_files(const struct source *source)
{
    puts(source->is_folder ? "folder" : "ranges");
    for (size_t i = 0; i < source->n_files; i++) {
        const struct source_file *file = &source->files[i];
        printf("%s %" PRIu64 "\n", file->name, file->size);
    }
}

static bool copy_range(struct source *source, char **words, struct error *err)
{
    const struct source_file *file = source_find(source, words[0]);
    if (!file)
        return error_set(err, ERROR_NOT_FOUND, "there is no file %s", words[0]);
    size_t size = strtoull(words[2], NULL, 10);
    char *bytes = malloc(max_size(size, 1));
    if (!bytes)
        return error_no_memory(err, "the range");
    bool ok = source->read(source, file, strtoull(words[1], NULL, 10), bytes, size, err);
    if (ok)
        fwrite(bytes, 1, size, stdout);
    free(bytes);
    return ok;
}

static bool run(int argc, char **argv, struct error *err)
{
    if (argc < 3)
        return error_set(err, ERROR_USAGE, "give an action and a model");
    if (strcmp(argv[1], "folder") == 0 && argc == 4) {
        struct path folder;
        return locate_model(argv[2], (unsigned)strtoul(argv[3], NULL, 10), &folder, err) &&
               puts(folder.text) >= 0;
    }
    struct source *source = locate_source(argv[2], err);
    bool ok = source != NULL;
    if (ok && strcmp(argv[1], "list") == 0)
        list_files(source);
    for (int i = 3; ok && i + 2 < argc; i += 3)
        ok = copy_range(source, argv + i, err);
    source_close(source);
    return ok;
}

int main(int argc, char **argv)
{
    struct error err = {0};
    return run(argc, argv, &err) ? 0 : exit_code_of(&err);
}
