/* The name of a model on the Hugging Face Hub: hf://org/repo, with an optional :QUANT and
 * @revision. */
#pragma once

#include "engine/base/buffer.h"

#define HUB_SCHEME "hf://"
#define HUB_MAX_PART_BYTES 96 /* of each field; for org and repo it is the Hub's limit */

/* No field can climb out of a folder or a URL that it is put in. */
struct hub_name {
    char org[HUB_MAX_PART_BYTES + 1];
    char repo[HUB_MAX_PART_BYTES + 1];
    char revision[HUB_MAX_PART_BYTES + 1];  /* a branch, tag or commit; may hold slashes */
    char quant[HUB_MAX_PART_BYTES + 1];     /* picks a GGUF model; else empty */
    char text[4 * HUB_MAX_PART_BYTES + 10]; /* as typed, for messages */
};

bool hub_is_name(const char *text);
bool hub_name_parse(const char *text, struct hub_name *name, struct error *err);
/* Appends `text` percent-encoded, so that it is one segment of a URL or a path. */
void hub_append_segment(struct buffer *out, const char *text);
