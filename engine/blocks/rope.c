#include "engine/blocks/rope.h"

#include "engine/kernels/exact_math.h"

#include <math.h>

/* The pair that makes `rotations` full turns over the original context. */
static double pair_with_rotations(const struct rope_config *config, double rotations)
{
    return (double)config->n_dims * exact_log(config->original_positions / (rotations * 2 * M_PI)) /
           (2 * exact_log(config->theta));
}

/* From 0, where a pair keeps its frequency, to 1, where it is slowed by the whole factor. */
static float slowed_share(const struct rope_config *config, size_t pair)
{
    if (config->scaling != ROPE_YARN)
        return config->scaling == ROPE_LINEAR;
    double low = pair_with_rotations(config, config->beta_fast);
    double high = pair_with_rotations(config, config->beta_slow);
    low = fmax(config->truncate ? floor(low) : low, 0);
    high = fmin(config->truncate ? ceil(high) : high, (double)config->n_dims - 1);
    double span = high == low ? 0.001 : high - low;
    return (float)fmin(fmax(((double)pair - low) / span, 0), 1);
}

void rope_init(struct rope *rope, const struct rope_config *config)
{
    rope->n_pairs = config->n_dims / 2;
    rope->magnitude = (float)config->magnitude;
    /* Rounded to f32 where the references round: a far position magnifies the last bit. */
    for (size_t pair = 0; pair < rope->n_pairs; pair++) {
        float exponent = (float)(2 * pair) / (float)config->n_dims;
        float period = (float)exact_pow(config->theta, exponent);
        float share = slowed_share(config, pair);
        rope->frequencies[pair] =
            1 / ((float)config->factor * period) * share + 1 / period * (1 - share);
    }
}

void rope_turns(const struct rope *rope, size_t position, float *turns)
{
    for (size_t pair = 0; pair < rope->n_pairs; pair++) {
        float angle = (float)position * rope->frequencies[pair];
        double sine, cosine;
        exact_sincos(angle, &sine, &cosine);
        turns[pair] = (float)cosine * rope->magnitude;
        turns[rope->n_pairs + pair] = (float)sine * rope->magnitude;
    }
}

void rope_rotate_halves(const struct rope *rope, const float *turns, float *head)
{
    size_t n_pairs = rope->n_pairs;
    for (size_t i = 0; i < n_pairs; i++) {
        float first = head[i], second = head[n_pairs + i];
        head[i] = first * turns[i] - second * turns[n_pairs + i];
        head[n_pairs + i] = second * turns[i] + first * turns[n_pairs + i];
    }
}

static void rotate_adjacent(size_t n_pairs, const float *turns, float direction, float *pairs)
{
    for (size_t i = 0; i < n_pairs; i++) {
        float first = pairs[2 * i], second = pairs[2 * i + 1];
        float cosine = turns[i], sine = direction * turns[n_pairs + i];
        pairs[2 * i] = first * cosine - second * sine;
        pairs[2 * i + 1] = second * cosine + first * sine;
    }
}

void rope_rotate_tail(const struct rope *rope, const float *turns, float *head, size_t width)
{
    rotate_adjacent(rope->n_pairs, turns, 1, head + width - 2 * rope->n_pairs);
}

void rope_unrotate_tail(const struct rope *rope, const float *turns, float *head, size_t width)
{
    rotate_adjacent(rope->n_pairs, turns, -1, head + width - 2 * rope->n_pairs);
}
