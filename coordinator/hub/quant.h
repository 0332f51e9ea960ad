/* Which of a repository's GGUF models the QUANT of hf://org/repo:QUANT means. In any case of
 * letters, it is a file's name, the type at the end of that, or the folder that the file is in. */
#pragma once

#include "coordinator/hub/listing.h"

/* Sets is_wanted on the parts of that model alone, and returns one of them. If there is none, or
 * several, the error lists what there is. */
const struct hub_file *hub_select_quant(struct hub_listing *listing, const char *quant,
                                        struct error *err);
/* Fails, listing them, if the repository has GGUF models. */
bool hub_refuse_quants(const struct hub_listing *listing, struct error *err);
