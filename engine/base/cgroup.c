#include "engine/base/cgroup.h"

#include "engine/base/file.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool lists_controller(char *list, const char *controller)
{
    for (const char *name; (name = strsep(&list, ","));)
        if (strcmp(name, controller) == 0)
            return true;
    return false;
}

void cgroup_visit(const char *controller, void (*visit)(const char *folder, void *context),
                  void *context)
{
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file)
        return;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, file)) {
        /* "id:controllers:/group", where version 2 lists no controllers. */
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        char *group = strsep(&rest, "\n");
        bool unified = group && !*controllers;
        if (!group || (!unified && !lists_controller(controllers, controller)))
            continue;
        for (char *end = group + (strcmp(group, "/") ? strlen(group) : 0); end;
             end = strrchr(group, '/')) {
            *end = '\0';
            struct path folder;
            struct error ignored;
            if (path_format(&folder, &ignored, "/sys/fs/cgroup/%s%s", unified ? "" : controller,
                            group))
                visit(folder.text, context);
        }
    }
    fclose(file);
}

bool cgroup_read(const char *folder, const char *file, const char *key, uint64_t values[2])
{
    struct path path;
    struct error ignored;
    FILE *stream =
        path_format(&path, &ignored, "%s/%s", folder, file) ? fopen(path.text, "re") : NULL;
    if (!stream)
        return false;
    size_t skip = key ? strlen(key) : 0;
    char line[256];
    bool found = false;
    while (!found && fgets(line, sizeof line, stream))
        found = !key || (strncmp(line, key, skip) == 0 && line[skip] == ' ');
    fclose(stream);
    if (!found)
        return false;
    char *number = line + skip + strspn(line + skip, " ");
    if (!isdigit((unsigned char)*number))
        return false;
    values[0] = strtoull(number, &number, 10);
    values[1] = strtoull(number, NULL, 10);
    return true;
}
