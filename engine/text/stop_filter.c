#include "engine/text/stop_filter.h"

#include <string.h>

static const struct stop_text *complete_stop(const struct stop_filter *filter)
{
    const struct stop_text *found = NULL;
    for (const struct stop_text *stop = filter->stops; stop < filter->stops + filter->count; stop++)
        if (stop->size <= filter->n_held && (!found || stop->size > found->size) &&
            memcmp(filter->held + filter->n_held - stop->size, stop->text, stop->size) == 0)
            found = stop;
    return found;
}

static bool may_start_at(const struct stop_filter *filter, size_t at)
{
    size_t size = filter->n_held - at;
    for (size_t i = 0; i < filter->count; i++)
        if (size < filter->stops[i].size &&
            memcmp(filter->held + at, filter->stops[i].text, size) == 0)
            return true;
    return false;
}

const struct stop_text *stop_filter_push(struct stop_filter *filter, const char *text, size_t size,
                                         struct buffer *out)
{
    for (size_t i = 0; i < size; i++) {
        filter->held[filter->n_held++] = text[i];
        const struct stop_text *stop = complete_stop(filter);
        if (stop) {
            filter->n_held -= stop->size;
            stop_filter_flush(filter, out);
            return stop;
        }
        size_t n_free = 0;
        while (n_free < filter->n_held && !may_start_at(filter, n_free))
            n_free++;
        buffer_append(out, filter->held, n_free);
        filter->n_held -= n_free;
        memmove(filter->held, filter->held + n_free, filter->n_held);
    }
    return NULL;
}

void stop_filter_flush(struct stop_filter *filter, struct buffer *out)
{
    buffer_append(out, filter->held, filter->n_held);
    filter->n_held = 0;
}
