#include "coordinator/cli/locate.h"

bool locate_model(const char *model, unsigned files, struct path *folder, struct error *err)
{
    (void)files;
    if (!path_is_folder(model))
        return error_set(err, ERROR_NOT_FOUND, "%s is not a folder", model);
    return path_format(folder, err, "%s", model);
}
