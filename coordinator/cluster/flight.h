/* One layer's work while it is with the workers: its inputs, its routes by expert, and its sums so
 * far. It keeps all that a request needs, so that any part can be asked again of someone else. */
#pragma once

#include "engine/base/buffer.h"
#include "engine/models/step.h"
#include "wire.pb-c.h"

struct flight {
    const struct step *step; /* for its model, threads and sizes */
    size_t bank, hidden, n_rows;
    enum input_form form;
    uint8_t *inputs;
    int64_t *sums;
    /* The experts that are used, rising. The routes of the i-th run from starts[i] to starts[i +
     * 1]. */
    size_t n_experts;
    uint32_t *experts, *starts, *rows;
    float *weights;
    uint32_t *places; /* scratch: one for each expert of a bank, or for each row */
    /* Filled by flight_request. */
    Wire__Compute request;
    uint8_t *payload;
    size_t payload_size;
};

/* The most experts in any of a model's banks. */
size_t flight_max_experts(const struct model *model);
/* The arena tells whether there was memory. */
void flight_init(struct flight *flight, const struct step *step, struct arena *arena);
void flight_begin(struct flight *flight, const struct routed *routed);
/* Makes the request for slices[n_experts], with only the rows that they need, which it lists in
 * `rows`. The handle is the caller's to set. */
void flight_request(struct flight *flight, const uint64_t *slices, uint32_t *rows);
/* Fills routed->outputs from the sums. */
void flight_end(const struct flight *flight, const struct routed *routed);
