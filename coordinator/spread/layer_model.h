/* One token's pass through a layer's experts, simulated: who reads how much, and when the last
 * reply is in. Routing is uniform and seeded, so the same question gets the same answer, and two
 * placements are compared on the same tokens. Plain data, for any thread. */
#pragma once

#include "coordinator/spread/wheel.h"

/* A request carries the input as f32. A reply's integers are about 33 bits wide. */
#define REQUEST_BYTES_PER_UNIT 4.0
#define REPLY_BYTES_PER_UNIT 4.2

struct layer_draws {
    struct wheel wheel;
    const struct bank *banks; /* borrowed */
    size_t n_banks, top_k;
    unsigned short seed[3];

    /* The token at hand. */
    size_t bank_id, first_serial, n_slices, full_bytes, last_bytes;
    size_t experts_left, next_expert;
};

/* Some target must have a share. */
void layer_draws_init(struct layer_draws *draws, const struct placement *placement,
                      const struct bank *banks, size_t n_banks, size_t top_k);
/* Starts a token on the next bank in turn. Returns how many experts it uses. */
size_t layer_draw_token(struct layer_draws *draws);
/* Picks one of them, and adds the bytes of its records to bytes[n_targets]. */
void layer_draw_expert(struct layer_draws *draws, double *bytes);

/* When the last reply is in. Requests cross the link one after another, in order; each worker then
 * takes its work_s[n_workers]; and replies queue for the other direction. Overwrites `work_s`. */
double layer_exchange_s(double *work_s, size_t n_workers, double request_s, double reply_s);

/* The mean time of a layer with nothing cached, from the targets' and the link's speeds. */
double layer_mean_s(const struct placement *placement, const struct bank *banks, size_t n_banks,
                    size_t top_k);
