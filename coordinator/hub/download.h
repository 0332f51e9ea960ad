/* Brings files into a commit's folder. A file grows as NAME.part, and gets its name only once its
 * checksum is right and it is on the drive, so a kill at any moment loses and spoils nothing.
 * Several processes may download into one folder at once. */
#pragma once

#include "coordinator/hub/listing.h"

/* Fetches the listing's wanted files that `folder` lacks. Those in the Hugging Face cache are
 * linked instead. `*http` is created when the first request is due, and is the caller's to free. */
bool hub_download(struct http **http, const struct hub_name *name,
                  const struct hub_listing *listing, const char *folder, struct error *err);

/* Links the files that two commits share from the old one's folder into the new one's. Whatever
 * cannot be linked is left to be downloaded. */
void hub_carry_over(const struct hub_listing *old, const char *old_folder,
                    const struct hub_listing *listing, const char *folder);
