/* Reads rows of tables, many at a time, through a reader of their own: a few small reads must not
 * wait behind the experts' large ones. The server's thread owns it. */
#pragma once

#include "worker/catalog.h"
#include "worker/errand.h"

struct lookups;

struct lookups *lookups_new(struct catalog *catalog, struct error *err);
void lookups_free(struct lookups *lookups);

/* Takes the message, unless it fails. */
bool lookups_submit(struct lookups *lookups, struct message *message, struct error *err);
/* Readable when lookups_advance has something to do. */
int lookups_ready_fd(const struct lookups *lookups);
/* Returns the oldest request if it is done now, else NULL. */
struct errand *lookups_advance(struct lookups *lookups);
/* Whether lookups_advance has more to do, whatever the descriptor says. */
bool lookups_are_ready(const struct lookups *lookups);
/* Waits for the reads in flight, so that a shelf can be closed. The request starts again. */
void lookups_pause(struct lookups *lookups);

bool lookups_owe(const struct lookups *lookups, const struct peer *peer);
uint64_t lookups_progress(const struct lookups *lookups);
