/* Reads a bank's experts from a checkpoint once, in the order of its files and in long reads, and
 * cuts them into records. Start from {.model = ...}. */
#pragma once

#include "engine/models/model.h"
#include "proto/records.h"

struct expert_reader {
    const struct model *model;
    struct buffer batch, parts, records;
    size_t zero_size; /* of the last record of zeros, and its hash */
    uint64_t zero_hash;
};

/* The records are valid during the call. */
typedef bool records_handler(void *context, size_t expert, const struct records *records,
                             struct error *err);

/* Calls `handler` for each expert with any of wanted[n_experts]. */
bool expert_reader_run(struct expert_reader *reader, size_t bank_id, const uint64_t *wanted,
                       records_handler *handler, void *context, struct error *err);
void expert_reader_free(struct expert_reader *reader);

/* The share of the experts' and tables' bytes that are not holes in sparse files. */
double experts_density(const struct model *model);
