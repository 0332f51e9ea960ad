#include "engine/models/trunk_layout.h"

#include "engine/base/drive_file.h"
#include "engine/base/units.h"

/* The window holds what a fast drive reads while the workers compute a layer's experts. A slot is
 * large enough to be one efficient read, and one product for many threads. */
#define MAX_WINDOW_BYTES (512 * MIB)
#define MAX_SLOT_BYTES (16 * MIB)
#define USUAL_SLOTS 16
#define MIN_SLOTS 4
#define MIN_PART_ROWS 16
#define MAX_SLICE_ROWS 256
/* A read of less takes nearly as long as one of this size. */
#define SMALL_BYTES (256 * KIB)

/* A matrix takes the first type whose blocks divide its rows. The head is the one matrix whose
 * errors reach the logits undiluted, and it keeps 8 bits. */
static const struct {
    const char *name;
    size_t n_types;
    enum weight_type types[2];
} precisions[TRUNK_PRECISION_COUNT] = {
    [TRUNK_STORED] = {"stored"},
    [TRUNK_Q8] = {"q8", 1, {WEIGHT_Q8_0}},
    [TRUNK_Q4] = {"q4", 2, {WEIGHT_Q4_K, WEIGHT_Q4_0}},
};

bool trunk_precision_parse(const char *text, enum trunk_precision *precision, struct error *err)
{
    for (*precision = 0; *precision < TRUNK_PRECISION_COUNT; ++*precision)
        if (!text || strcmp(text, precisions[*precision].name) == 0)
            return true;
    return error_set(err, ERROR_USAGE, "--trunk takes q8, q4 or stored, not '%.20s'", text);
}

const char *trunk_precision_name(enum trunk_precision precision)
{
    return precisions[precision].name;
}

static size_t shape_bytes(const struct matrix *shape)
{
    return matrix_bytes(shape->type, shape->rows, shape->cols);
}

struct matrix trunk_entry_shape(const struct model *model, const struct trunk_entry *entry,
                                enum trunk_precision precision)
{
    const struct matrix *stored = &entry->shape;
    if (entry->role != TRUNK_MATRIX || entry->sensitive)
        return *stored;
    /* The head suffers most from rounding, and so does a projection that narrows its input, such as
     * that of the values. Those are a small part of a large model's bytes. */
    if (precision == TRUNK_Q4 && (stored->rows == model->vocab || 2 * stored->rows <= stored->cols))
        precision = TRUNK_Q8;
    for (size_t i = 0; i < precisions[precision].n_types; i++) {
        enum weight_type type = precisions[precision].types[i];
        struct matrix shape = matrix_view(type, stored->rows, stored->cols, NULL, NULL);
        if (weight_can_encode(type, stored->cols))
            return shape_bytes(&shape) < shape_bytes(stored) ? shape : *stored;
    }
    return *stored;
}

size_t trunk_plane_bytes(const struct matrix *shape, int plane)
{
    return plane_rows(shape->type, plane, shape->rows) * shape->strides[plane];
}

size_t trunk_part_rows(const struct matrix *shape, size_t bytes)
{
    size_t unit = round_up(
        MIN_PART_ROWS, max_size(weight_format(shape->type)->planes[PLANE_SCALES].block_rows, 1));
    return max_size(bytes / shape->strides[PLANE_CODES] / unit, 1) * unit;
}

struct totals {
    uint64_t bytes, quantised_bytes;
    uint64_t padded[PLANE_COUNT];
    size_t least_slot_bytes, least_gather_bytes;
};

static size_t padded_bytes(const struct matrix *shape, int plane)
{
    return round_up(trunk_plane_bytes(shape, plane), TRUNK_ALIGNMENT);
}

static struct totals add_up(const struct model *model, enum trunk_precision precision)
{
    struct totals totals = {0};
    for (size_t i = 0; i < model->n_entries; i++) {
        const struct trunk_entry *entry = &model->entries[i];
        if (entry->role != TRUNK_MATRIX)
            continue;
        struct matrix shape = trunk_entry_shape(model, entry, precision);
        totals.bytes += shape_bytes(&shape);
        totals.quantised_bytes += shape.type == entry->shape.type ? 0 : shape_bytes(&shape);
        for (int plane = 0; plane < PLANE_COUNT; plane++)
            totals.padded[plane] += padded_bytes(&shape, plane);
        size_t part = min_size(trunk_part_rows(&shape, 0), shape.rows) * shape.strides[PLANE_CODES];
        totals.least_slot_bytes = max_size(totals.least_slot_bytes, drive_room(part));
        size_t slice = min_size(MAX_SLICE_ROWS, shape.rows) * shape.strides[PLANE_CODES];
        totals.least_gather_bytes =
            max_size(totals.least_gather_bytes, EXPERT_MATRIX_COUNT * slice);
    }
    return totals;
}

uint64_t trunk_matrix_bytes(const struct model *model, enum trunk_precision precision)
{
    return add_up(model, precision).bytes;
}

uint64_t trunk_quantised_bytes(const struct model *model, enum trunk_precision precision)
{
    return add_up(model, precision).quantised_bytes;
}

uint64_t trunk_least_bytes(const struct model *model, enum trunk_precision precision)
{
    struct totals totals = add_up(model, precision);
    return totals.padded[PLANE_SCALES] +
           min_size(totals.padded[PLANE_CODES],
                    MIN_SLOTS * totals.least_slot_bytes + totals.least_gather_bytes);
}

enum round {
    ROUND_AWKWARD, /* routers are used out of turn, and small matrices stream badly */
    ROUND_EVEN,    /* the same part of every stretch, so that the drive is never left idle */
    ROUND_REST,
    ROUND_COUNT,
};

struct trunk_layout trunk_lay_out(const struct model *model, enum trunk_precision precision,
                                  uint64_t budget_bytes, bool *pinned)
{
    struct totals totals = add_up(model, precision);
    struct trunk_layout layout = {.pinned_bytes = totals.padded[PLANE_SCALES],
                                  .streamed_bytes = totals.padded[PLANE_CODES]};
    uint64_t room = budget_bytes - min_size(budget_bytes, layout.pinned_bytes);
    if (layout.streamed_bytes > room) {
        size_t window = min_size(room / 8, MAX_WINDOW_BYTES);
        size_t slot = min_size(window / USUAL_SLOTS, MAX_SLOT_BYTES);
        layout.slot_bytes = max_size(round_up(slot, DRIVE_ALIGNMENT), totals.least_slot_bytes);
        layout.n_slots = max_size(window / layout.slot_bytes, MIN_SLOTS);
        layout.gather_bytes = max_size(window, totals.least_gather_bytes);
        room -= min_size(room, layout.n_slots * layout.slot_bytes + layout.gather_bytes);
    }
    for (enum round round = 0; round < ROUND_COUNT && layout.streamed_bytes > 0; round++) {
        double part = (double)room / (double)layout.streamed_bytes, credit = 0;
        for (size_t i = 0; i < model->n_entries; i++) {
            const struct trunk_entry *entry = &model->entries[i];
            if (entry->role != TRUNK_MATRIX || pinned[i])
                continue;
            struct matrix shape = trunk_entry_shape(model, entry, precision);
            size_t size = padded_bytes(&shape, PLANE_CODES);
            credit += part * (double)size;
            bool wanted = round == ROUND_AWKWARD
                              ? entry->sensitive || size < SMALL_BYTES
                              : round == ROUND_REST || credit >= (double)size / 2;
            if (!wanted || size > room)
                continue;
            pinned[i] = true;
            credit -= (double)size;
            room -= size;
            layout.pinned_bytes += size;
            layout.streamed_bytes -= size;
        }
    }
    return layout;
}

void trunk_write_advice(const struct model *model, enum trunk_precision precision,
                        const struct trunk_layout *layout, struct buffer *out)
{
    uint64_t bytes = trunk_matrix_bytes(model, precision), room = trunk_layout_ram(layout);
    buffer_printf(out, "It needs %s more memory; a lower --ctx or --chunk frees some",
                  size_text(bytes - min_size(bytes, room)).text);
    for (enum trunk_precision other = precision + 1; other < TRUNK_PRECISION_COUNT; other++) {
        uint64_t smaller = trunk_matrix_bytes(model, other);
        if (smaller < bytes - bytes / 16)
            buffer_printf(out, "; --trunk %s makes it %s%s", precisions[other].name,
                          size_text(smaller).text, smaller <= room ? ", which fits" : "");
    }
    buffer_append_text(out, ".");
}
