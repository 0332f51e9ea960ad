/* The name of a model on the Hugging Face Hub: hf://org/repo, with an optional @revision. */
#pragma once

#include "engine/base/buffer.h"

#define HUB_SCHEME "hf://"
#define HUB_MAX_PART_BYTES 96 /* of org, of repo and of a revision; the first two are the Hub's */

/* No field can climb out of a folder or a URL that it is put in. */
struct hub_name {
    char org[HUB_MAX_PART_BYTES + 1];
    char repo[HUB_MAX_PART_BYTES + 1];
    char revision[HUB_MAX_PART_BYTES + 1]; /* a branch, tag or commit; may hold slashes */
    char text[3 * HUB_MAX_PART_BYTES + 8]; /* as typed, for messages */
};

bool hub_is_name(const char *text);
bool hub_name_parse(const char *text, struct hub_name *name, struct error *err);
/* Appends `text` percent-encoded, so that it is one segment of a URL or a path. */
void hub_append_segment(struct buffer *out, const char *text);
