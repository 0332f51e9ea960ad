/* Decodes each file that is named, and prints a line for it: the time, the peak memory so far, and
 * the picture's size or the error. The pixels go to FILE.rgb unless --discard comes first. A file
 * whose name ends in .url holds a URL. */
#include "coordinator/images/decode.h"
#include "engine/base/file.h"

#include <stdio.h>
#include <stdlib.h>

static bool decode(const char *path, const struct buffer *file, struct picture *picture,
                   struct error *err)
{
    const char *suffix = strrchr(path, '.');
    struct buffer held = {0};
    bool is_url = suffix && strcmp(suffix, ".url") == 0;
    const struct buffer *bytes = is_url ? &held : file;
    bool ok = (!is_url || data_url_decode(file->data, file->size, "picture", &held, err)) &&
              picture_decode((const uint8_t *)bytes->data, bytes->size, "picture", picture, err);
    buffer_free(&held);
    return ok;
}

static bool save(const char *path, const struct picture *picture)
{
    struct path name;
    struct error err;
    FILE *file = path_format(&name, &err, "%s.rgb", path) ? fopen(name.text, "wb") : NULL;
    if (!file)
        return false;
    bool ok = fwrite(picture->rgb, 3 * picture->width, picture->height, file) == picture->height;
    return fclose(file) == 0 && ok;
}

/* getrusage would count the memory of the process that started this one. */
static unsigned long long peak_bytes(void)
{
    char line[256];
    unsigned long long kib = 0;
    FILE *status = fopen("/proc/self/status", "r");
    if (!status)
        return 0;
    while (!kib && fgets(line, sizeof line, status))
        if (strncmp(line, "VmHWM:", 6) == 0)
            kib = strtoull(line + 6, NULL, 10);
    fclose(status);
    return kib * KIB;
}

int main(int argc, char **argv)
{
    bool discard = argc > 1 && strcmp(argv[1], "--discard") == 0, saved = true;
    for (int i = 1 + discard; i < argc && saved; i++) {
        struct buffer file = {0};
        struct picture picture = {0};
        struct error err = {0};
        bool ok = file_read(argv[i], GIB, &file, &err);
        double start = clock_now_s();
        ok = ok && decode(argv[i], &file, &picture, &err);
        double seconds = clock_now_s() - start;
        printf("%.3f\t%llu\t", seconds, peak_bytes());
        if (ok)
            printf("%zu x %zu\n", picture.width, picture.height);
        else
            printf("%s\n", err.message);
        saved = !ok || discard || save(argv[i], &picture);
        free(picture.rgb);
        buffer_free(&file);
    }
    return !saved;
}
