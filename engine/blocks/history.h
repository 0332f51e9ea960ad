/* The last few items of a sequence, one for each position. Those of a step's own rows lie side by
 * side in its scratch; older ones are in a ring, which is updated only once every row has looked
 * back. So a step may have more rows than the ring has slots. Nothing here owns memory. */
#pragma once

#include "engine/base/common.h"

struct history {
    uint8_t *ring; /* [n_slots][item_bytes], in the sequence's state */
    size_t n_slots, item_bytes;
    const uint8_t *newest; /* the item of `position` */
    size_t position;
    size_t n_before; /* the items of earlier positions that lie just before `newest` */
};

/* The item `back` positions ago: at most `position`, and fewer than n_slots. */
static inline const void *history_item(const struct history *history, size_t back)
{
    if (back <= history->n_before)
        return history->newest - back * history->item_bytes;
    return history->ring + (history->position - back) % history->n_slots * history->item_bytes;
}

/* Call it for a sequence's rows in the order of their positions. */
static inline void history_keep(const struct history *history)
{
    memcpy(history->ring + history->position % history->n_slots * history->item_bytes,
           history->newest, history->item_bytes);
}
