#include "engine/base/hash.h"
#include "engine/models/model.h"

#include <stdlib.h>

/* Of the trunk, and as many of the experts. From the Hub each sample is a request of its own. */
#define N_SAMPLES 64
#define SAMPLE_BYTES (64 * KIB)

struct sampling {
    struct source *source;
    uint64_t hash;
    uint8_t bytes[SAMPLE_BYTES];
};

static bool sample_middle(struct sampling *sampling, struct extent extent, size_t size,
                          struct error *err)
{
    struct source *source = sampling->source;
    size_t taken = min_size(size, SAMPLE_BYTES);
    if (!source->read(source, &source->files[extent.file], extent.offset + (size - taken) / 2,
                      sampling->bytes, taken, err))
        return false;
    sampling->hash = hash_bytes(sampling->hash, sampling->bytes, taken);
    return true;
}

static bool sample_trunk(struct sampling *sampling, const struct model *model, struct error *err)
{
    size_t n_samples = min_size(model->n_entries, N_SAMPLES);
    for (size_t i = 0; i < n_samples; i++) {
        const struct tensor *tensor =
            model->entries[i * model->n_entries / n_samples].tensors[PLANE_CODES];
        if (!sample_middle(sampling, (struct extent){tensor->offset, tensor->file}, tensor->size,
                           err))
            return false;
    }
    return true;
}

static bool sample_experts(struct sampling *sampling, const struct model *model, struct error *err)
{
    size_t n_matrices = 0;
    for (size_t id = 0; id < model->n_banks; id++)
        n_matrices += (size_t)model->banks[id].n_experts * EXPERT_MATRIX_COUNT;
    /* Not a multiple of three, so that gates, ups and downs are all among the samples. */
    size_t stride = divide_up(n_matrices, N_SAMPLES);
    stride += stride % EXPERT_MATRIX_COUNT == 0;
    for (size_t id = 0, at = 0; id < model->n_banks; id++) {
        const struct bank *bank = &model->banks[id];
        size_t count = (size_t)bank->n_experts * EXPERT_MATRIX_COUNT;
        for (; at < count; at += stride) {
            int which = (int)(at % EXPERT_MATRIX_COUNT);
            const struct expert_place *place = &model->places[id][at / EXPERT_MATRIX_COUNT];
            if (!sample_middle(sampling, place->planes[which][PLANE_CODES],
                               bank_plane_bytes(bank, which, PLANE_CODES, bank->width), err))
                return false;
        }
        at -= count;
    }
    for (size_t id = model->n_banks; id < model->n_banks + model->n_tables; id++) {
        const struct bank *table = &model->banks[id];
        if (!sample_middle(sampling, model->places[id]->planes[EXPERT_GATE][PLANE_CODES],
                           table->table_rows * bank_plane_bytes(table, EXPERT_GATE, PLANE_CODES, 1),
                           err))
            return false;
    }
    return true;
}

bool model_fingerprint(const struct model *model, uint64_t *fingerprint, struct error *err)
{
    struct sampling *sampling = calloc(1, sizeof *sampling);
    if (!sampling)
        return error_no_memory(err, "the model's fingerprint");
    sampling->source = model->source;
    for (size_t id = 0; id < model->n_banks + model->n_tables; id++)
        sampling->hash = bank_hash(sampling->hash, &model->banks[id]);
    for (size_t i = 0; i < model->n_entries; i++) {
        const struct matrix *shape = &model->entries[i].shape;
        const uint64_t numbers[] = {shape->type, shape->rows, shape->cols};
        sampling->hash = hash_bytes(sampling->hash, numbers, sizeof numbers);
    }
    bool ok = sample_trunk(sampling, model, err) && sample_experts(sampling, model, err);
    *fingerprint = sampling->hash;
    free(sampling);
    return ok;
}
