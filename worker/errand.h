/* A request that is answered later, and once it is done, all that its reply points to. */
#pragma once

#include "engine/base/arena.h"
#include "engine/base/buffer.h"
#include "proto/socket.h"

struct errand {
    struct message *message;
    bool ok;
    struct error err;
    Wire__Reply reply; /* Done, unless the work sets another */
    struct buffer payload;
    uint64_t changed_spread_id; /* if not 0, an open shelf of this model is out of date */

    struct arena arena;
    struct errand *next;
};

/* Oldest first. Start from {0}. */
struct errand_list {
    struct errand *first, *last;
    size_t count, bytes;
};

/* Appends an errand that owns the message. NULL, and the message stays the caller's, if the list is
 * far longer than one coordinator makes it. */
struct errand *errands_add(struct errand_list *list, struct message *message, struct error *err);
/* Removes the first. Free it with errand_free. */
struct errand *errands_take(struct errand_list *list);
bool errands_owe(const struct errand_list *list, const struct peer *peer);
void errands_clear(struct errand_list *list);
void errand_free(struct errand *errand);
