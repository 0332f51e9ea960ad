/* Reads the parts of tokenizer.json that are typed steps: "normalizer", "pre_tokenizer",
 * "post_processor" and "decoder". A type that is not implemented is refused by name. */
#pragma once

#include "engine/base/json.h"
#include "engine/text/tokenizer/parts.h"

bool json_steps_read(struct tokenizer *tokenizer, const struct json *document, struct error *err);
