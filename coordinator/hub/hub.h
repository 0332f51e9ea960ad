/* Models named hf://org/repo[:QUANT][@revision]. The first use pins the revision to a commit, and
 * nothing that is already on this machine is asked for again. Call from one thread at a time. */
#pragma once

#include "coordinator/hub/name.h"
#include "coordinator/hub/selection.h"
#include "engine/base/file.h"
#include "engine/formats/source.h"

/* Gives a folder with the files of `groups`, a sum of enum model_files, downloading as needed. With
 * a QUANT it is the GGUF file instead, unless that would have to be downloaded for its metadata
 * alone. */
bool hub_fetch(const char *model, unsigned groups, struct path *folder, struct error *err);
/* Moves the pin to the commit that the revision means now, and fetches a GGUF's side files. */
bool hub_update(const char *model, struct error *err);
/* Reads from the drive if the whole model is there, and from the Hub if not. */
struct source *hub_open_source(const char *model, struct error *err);
