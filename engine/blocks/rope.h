/* Rotary position embedding. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define ROPE_MAX_DIMS 1024

enum rope_scaling {
    ROPE_PLAIN,
    ROPE_LINEAR,
    ROPE_YARN,
};

struct rope_config {
    size_t n_dims; /* rotated components: even, and at most ROPE_MAX_DIMS */
    double theta;
    enum rope_scaling scaling;
    double factor;
    /* For YaRN. */
    double original_positions, beta_fast, beta_slow;
    bool truncate;
    double magnitude; /* multiplies sines and cosines */
};

struct rope {
    size_t n_pairs;
    float magnitude;
    float frequencies[ROPE_MAX_DIMS / 2];
};

void rope_init(struct rope *rope, const struct rope_config *config);
/* turns[2 * n_pairs]: the cosine of each pair's angle at this position, then each sine. */
void rope_turns(const struct rope *rope, size_t position, float *turns);
/* Rotates component i with component i + n_pairs. */
void rope_rotate_halves(const struct rope *rope, const float *turns, float *head);
/* Rotates components 2i and 2i + 1 among the last 2 * n_pairs of head[width], and undoes that. */
void rope_rotate_tail(const struct rope *rope, const float *turns, float *head, size_t width);
void rope_unrotate_tail(const struct rope *rope, const float *turns, float *head, size_t width);
