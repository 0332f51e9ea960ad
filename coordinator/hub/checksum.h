/* Checks a file's bytes, as they arrive, against the hash in its listing. */
#pragma once

#include "coordinator/hub/listing.h"

struct hub_checksum;

/* `file` must outlive the checksum. */
struct hub_checksum *hub_checksum_new(const struct hub_file *file, struct error *err);
void hub_checksum_free(struct hub_checksum *checksum);
void hub_checksum_add(struct hub_checksum *checksum, const void *bytes, size_t size);
/* Call once, after the last byte. A mismatch is ERROR_INVALID. */
bool hub_checksum_verify(struct hub_checksum *checksum, struct error *err);
