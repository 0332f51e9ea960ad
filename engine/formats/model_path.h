/* A model on this machine, by its path: a checkpoint's folder, or a GGUF file. Either has small
 * files such as config.json; a GGUF's are made from its metadata. */
#pragma once

#include "engine/base/json.h"
#include "engine/formats/source.h"

/* Gives the GGUF file in a folder that holds one such model and no checkpoint, and any other path
 * as it is. Side files are not models. A folder with several is refused, with a list of them. */
bool model_path_resolve(const char *path, struct path *model, struct error *err);
/* Whether it is a file that is named like a GGUF, or starts like one. */
bool model_path_is_gguf(const char *path);
/* False if there is no such path. A link to a file stays one, since a GGUF's other parts are found
 * by its name. */
bool model_path_absolute(const char *path, struct path *absolute);
struct source *model_path_open(const char *model, struct error *err);

/* These are like path_exists, file_read and json_load. A GGUF that cannot be opened has every file,
 * so that the error comes from reading it. */
bool model_file_exists(const char *model, const char *name);
bool model_file_read(const char *model, const char *name, size_t limit, struct buffer *out,
                     struct error *err);
struct json *model_file_json(const char *model, const char *name, struct error *err);
