#include "worker/errand.h"

#include "engine/base/common.h"

#include <stdlib.h>

#define MAX_ERRANDS 4096
#define MAX_ERRAND_BYTES (512 * MIB)

struct errand *errands_add(struct errand_list *list, struct message *message, struct error *err)
{
    static Wire__Done done = WIRE__DONE__INIT;
    if (list->count == MAX_ERRANDS || list->bytes + message->payload_size > MAX_ERRAND_BYTES) {
        error_set(err, ERROR_NO_MEMORY,
                  "its drives have too much work waiting; try again when it is done");
        return NULL;
    }
    struct errand *errand = calloc(1, sizeof *errand);
    if (!errand) {
        error_no_memory(err, "a request");
        return NULL;
    }
    errand->message = message;
    errand->reply = (Wire__Reply)REPLY_WITH(DONE, done, &done);
    *(list->first ? &list->last->next : &list->first) = errand;
    list->last = errand;
    list->count++;
    list->bytes += message->payload_size;
    return errand;
}

struct errand *errands_take(struct errand_list *list)
{
    struct errand *errand = list->first;
    list->first = errand->next;
    list->count--;
    list->bytes -= errand->message->payload_size;
    return errand;
}

bool errands_owe(const struct errand_list *list, const struct peer *peer)
{
    for (const struct errand *errand = list->first; errand; errand = errand->next)
        if (peer_equal(&errand->message->peer, peer))
            return true;
    return false;
}

void errands_clear(struct errand_list *list)
{
    while (list->first)
        errand_free(errands_take(list));
}

void errand_free(struct errand *errand)
{
    message_free(errand->message);
    buffer_free(&errand->payload);
    arena_free(&errand->arena);
    free(errand);
}
