/* From the MODEL on a command line to its files. MODEL is a checkpoint folder, a config.json or
 * .safetensors file in one, a GGUF file or a folder with one, hf://org/repo[:QUANT][@revision], or
 * the name of a spread model. */
#pragma once

#include "coordinator/hub/selection.h"
#include "engine/base/file.h"
#include "engine/formats/source.h"

/* Gives a folder or a GGUF file on this machine (see model_path.h), downloading as needed. `files`
 * is a sum of enum model_files. */
bool locate_model(const char *model, unsigned files, struct path *folder, struct error *err);

/* The same with all files, but a model that Shimmer cannot run is refused before its weights are
 * downloaded, and one that is only partly spread before any of it is read. */
bool locate_runnable_model(const char *model, struct path *folder, struct error *err);

/* Opens the files where they are, and downloads none: a model on the Hub that is not complete on
 * this machine is read by byte ranges. Close the result with source_close. */
struct source *locate_source(const char *model, struct error *err);
