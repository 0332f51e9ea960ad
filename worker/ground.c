#include "worker/ground.h"

#include "engine/base/common.h"
#include "engine/base/memory.h"

#include <string.h>
#include <unistd.h>

#define MAPPING_BYTES (256 * MIB)

struct plot {
    uint8_t *start;
    size_t size;
};

static size_t whole_pages(size_t size)
{
    return round_up(max_size(size, 1), (size_t)sysconf(_SC_PAGESIZE));
}

static size_t count_plots(const struct buffer *plots)
{
    return plots->size / sizeof(struct plot);
}

static void remove_vacant(struct ground *ground, size_t index)
{
    struct plot *plots = (struct plot *)ground->vacant.data;
    size_t count = count_plots(&ground->vacant) - 1;
    memmove(plots + index, plots + index + 1, (count - index) * sizeof *plots);
    buffer_truncate(&ground->vacant, count * sizeof *plots);
}

static void join_with_next(struct ground *ground, size_t index)
{
    struct plot *plots = (struct plot *)ground->vacant.data;
    if (index + 1 < count_plots(&ground->vacant) &&
        plots[index].start + plots[index].size == plots[index + 1].start) {
        plots[index].size += plots[index + 1].size;
        remove_vacant(ground, index + 1);
    }
}

/* If the list cannot grow, only addresses are lost. */
static void add_vacant(struct ground *ground, struct plot plot)
{
    size_t index = count_plots(&ground->vacant);
    if (!buffer_extend(&ground->vacant, sizeof plot))
        return;
    struct plot *plots = (struct plot *)ground->vacant.data;
    for (; index > 0 && (uintptr_t)plots[index - 1].start > (uintptr_t)plot.start; index--)
        plots[index] = plots[index - 1];
    plots[index] = plot;
    join_with_next(ground, index);
    if (index > 0)
        join_with_next(ground, index - 1);
}

static uint8_t *take_vacant(struct ground *ground, size_t size)
{
    struct plot *plots = (struct plot *)ground->vacant.data, *best = NULL;
    for (size_t i = 0; i < count_plots(&ground->vacant); i++)
        if (plots[i].size >= size && (!best || plots[i].size < best->size))
            best = &plots[i];
    if (!best)
        return NULL;
    uint8_t *start = best->start;
    *best = (struct plot){start + size, best->size - size};
    if (best->size == 0)
        remove_vacant(ground, (size_t)(best - plots));
    return start;
}

uint8_t *ground_take(struct ground *ground, size_t size)
{
    size = whole_pages(size);
    uint8_t *start = take_vacant(ground, size);
    if (start)
        return start;
    struct plot mapping = {.size = round_up(MAPPING_BYTES, size)}; /* plots of this size fill it */
    mapping.start = pages_new(mapping.size);
    struct plot *entry = mapping.start ? buffer_extend(&ground->mappings, sizeof mapping) : NULL;
    if (!entry) {
        pages_free(mapping.start, mapping.size);
        return NULL;
    }
    *entry = mapping;
    pages_prefer_huge(mapping.start, mapping.size);
    add_vacant(ground, mapping);
    return take_vacant(ground, size);
}

void ground_give_back(struct ground *ground, uint8_t *start, size_t size)
{
    if (!start)
        return;
    pages_discard(start, whole_pages(size));
    add_vacant(ground, (struct plot){start, whole_pages(size)});
}

void ground_free(struct ground *ground)
{
    const struct plot *mappings = (const struct plot *)ground->mappings.data;
    for (size_t i = 0; i < count_plots(&ground->mappings); i++)
        pages_free(mappings[i].start, mappings[i].size);
    buffer_free(&ground->mappings);
    buffer_free(&ground->vacant);
}
