#include "coordinator/spread/expert_reader.h"

#include <stdlib.h>

/* From the Hub each read is a request, so experts that lie together are read together. */
#define BATCH_BYTES (64 * MIB)

struct batched_expert {
    uint32_t expert;
    struct extent first;
    bool is_hole;
    struct matrix matrices[EXPERT_MATRIX_COUNT];
};

struct part {
    struct extent extent;
    size_t size;
    const uint8_t **plane;
};

static int compare_parts(const void *a, const void *b)
{
    return extent_compare(&((const struct part *)a)->extent, &((const struct part *)b)->extent);
}

static int compare_experts(const void *a, const void *b)
{
    return extent_compare(&((const struct batched_expert *)a)->first,
                          &((const struct batched_expert *)b)->first);
}

static bool expert_is_hole(const struct model *model, size_t bank_id, size_t expert)
{
    const struct bank *bank = &model->banks[bank_id];
    for (int which = 0; which < EXPERT_MATRIX_COUNT; which++) {
        for (int plane = 0; plane < PLANE_COUNT; plane++) {
            struct extent extent = model->places[bank_id][expert].planes[which][plane];
            size_t size = bank_plane_bytes(bank, which, plane, bank_stored_channels(bank, expert));
            if (size > 0 && !source_is_hole(model->source, extent.file, extent.offset, size))
                return false;
        }
    }
    return true;
}

double experts_density(const struct model *model)
{
    double total = 1, written = 1;
    for (size_t id = 0; id < model_bank_count(model); id++) {
        double bytes = (double)bank_expert_bytes(&model->banks[id]);
        for (size_t expert = 0; expert < model->banks[id].n_experts; expert++) {
            total += bytes;
            written += expert_is_hole(model, id, expert) ? 0 : bytes;
        }
    }
    return written / total;
}

static void list_parts(struct expert_reader *reader, size_t bank_id, struct batched_expert *expert)
{
    const struct bank *bank = &reader->model->banks[bank_id];
    const struct expert_place *place = &reader->model->places[bank_id][expert->expert];
    for (int which = 0; which < EXPERT_MATRIX_COUNT; which++) {
        expert->matrices[which] = bank_matrix(bank, which, bank->width);
        for (int plane = 0; plane < PLANE_COUNT; plane++) {
            const struct part part = {
                place->planes[which][plane],
                bank_plane_bytes(bank, which, plane, bank_stored_channels(bank, expert->expert)),
                &expert->matrices[which].planes[plane]};
            if (part.size > 0)
                buffer_append(&reader->parts, &part, sizeof part);
        }
    }
}

static bool read_batch(struct expert_reader *reader, size_t bank_id, struct batched_expert *experts,
                       size_t count, struct error *err)
{
    buffer_truncate(&reader->parts, 0);
    buffer_truncate(&reader->batch, 0);
    for (size_t i = 0; i < count; i++) {
        experts[i].is_hole = expert_is_hole(reader->model, bank_id, experts[i].expert);
        if (!experts[i].is_hole)
            list_parts(reader, bank_id, &experts[i]);
    }
    uint8_t *out =
        buffer_extend(&reader->batch, count * bank_expert_bytes(&reader->model->banks[bank_id]));
    if (!out || reader->parts.failed)
        return error_no_memory(err, "reading experts");
    struct part *parts = (struct part *)reader->parts.data;
    size_t n_parts = reader->parts.size / sizeof *parts;
    if (n_parts > 0)
        qsort(parts, n_parts, sizeof *parts, compare_parts);
    struct source *source = reader->model->source;
    for (size_t i = 0; i < n_parts;) {
        struct extent start = parts[i].extent;
        size_t size = 0;
        for (; i < n_parts && parts[i].extent.file == start.file &&
               parts[i].extent.offset == start.offset + size;
             size += parts[i++].size)
            *parts[i].plane = out + size;
        if (!source->read(source, &source->files[start.file], start.offset, out, size, err))
            return false;
        out += size;
    }
    return true;
}

static bool cut_expert(struct expert_reader *reader, size_t bank_id,
                       const struct batched_expert *expert, uint64_t slices,
                       struct records *records, struct error *err)
{
    const struct bank *bank = &reader->model->banks[bank_id];
    buffer_truncate(&reader->records, 0);
    uint8_t *record = buffer_extend(&reader->records, slice_records_bytes(bank, slices));
    if (!record)
        return error_no_memory(err, "slices");
    for (records->slices = slices; slices;) {
        size_t slice = slices_pop(&slices), size = slice_record_bytes(bank, slice);
        if (!expert->is_hole)
            slice_cut(bank, expert->matrices, expert->expert, slice, record);
        bool is_zero = expert->is_hole || bytes_are_zero(record, size);
        if (is_zero && reader->zero_size != size) {
            reader->zero_size = size;
            reader->zero_hash = slice_record_hash(memset(record, 0, size), size);
        }
        uint64_t hash = is_zero ? reader->zero_hash : slice_record_hash(record, size);
        records->data[slice] = is_zero ? NULL : record;
        records->checksums[slice] = slice_checksum(hash, bank_id, expert->expert, slice);
        record += size;
    }
    return true;
}

bool expert_reader_run(struct expert_reader *reader, size_t bank_id, const uint64_t *wanted,
                       records_handler *handler, void *context, struct error *err)
{
    const struct bank *bank = &reader->model->banks[bank_id];
    struct batched_expert *experts = calloc(bank->n_experts, sizeof *experts);
    if (!experts)
        return error_no_memory(err, "reading experts");
    size_t count = 0;
    for (uint32_t expert = 0; expert < bank->n_experts; expert++)
        if (wanted[expert])
            experts[count++] = (struct batched_expert){
                expert, reader->model->places[bank_id][expert].planes[EXPERT_GATE][PLANE_CODES]};
    qsort(experts, count, sizeof *experts, compare_experts);
    size_t per_batch = max_size(BATCH_BYTES / bank_expert_bytes(bank), 1);
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        struct records records;
        ok = (i % per_batch != 0 ||
              read_batch(reader, bank_id, experts + i, min_size(per_batch, count - i), err)) &&
             cut_expert(reader, bank_id, &experts[i], wanted[experts[i].expert], &records, err) &&
             handler(context, experts[i].expert, &records, err);
    }
    free(experts);
    return ok;
}

void expert_reader_free(struct expert_reader *reader)
{
    buffer_free(&reader->batch);
    buffer_free(&reader->parts);
    buffer_free(&reader->records);
}
