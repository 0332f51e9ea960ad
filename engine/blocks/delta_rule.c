/* A state is [n_heads][strips][key_dim][DELTA_STRIP_VALUES]. A task takes one head through all the
 * rows, so that its matrix comes from memory once for a whole chunk. */
#include "engine/blocks/delta_rule.h"

#include "engine/kernels/vector.h"
#include "engine/kernels/workspace.h"

#include <math.h>

struct recurrence {
    const struct compute *compute;
    const struct delta_shape *shape;
    const struct delta_batch *batch;
};

static size_t head_floats(const struct delta_shape *shape)
{
    return shape->key_dim * round_up(shape->value_dim, DELTA_STRIP_VALUES);
}

size_t delta_state_bytes(const struct delta_shape *shape)
{
    return shape->n_heads * head_floats(shape) * sizeof(float);
}

static void set_length(const struct recurrence *job, float *out, const float *x, float length)
{
    size_t dim = job->shape->key_dim;
    float norm = sqrtf(vector_dot(job->compute, x, x, dim) + job->shape->norm_eps);
    vector_scale(job->compute, out, x, length / norm, dim);
}

/* `head` counts through the heads of all rows. */
static void find_decay(const struct recurrence *job, float *decay, size_t head)
{
    size_t dim = job->shape->key_dim, count = job->shape->decay_per_key ? dim : 1;
    vector_exp(job->compute, decay, job->batch->log_decay + head * count, count);
    for (size_t i = count; i < dim; i++)
        decay[i] = decay[0];
}

static void head_task(void *context, size_t head, size_t thread)
{
    (void)thread;
    const struct recurrence *job = context;
    const struct delta_shape *shape = job->shape;
    const struct delta_batch *batch = job->batch;
    size_t key_head = shape->interleaved ? head % shape->n_key_heads
                                         : head / (shape->n_heads / shape->n_key_heads);
    float q[DELTA_MAX_KEY_DIM], k[DELTA_MAX_KEY_DIM], decay[DELTA_MAX_KEY_DIM];
    for (size_t row = 0; row < batch->n_rows; row++) {
        size_t key_at = row * batch->key_stride + key_head * shape->key_dim;
        size_t row_head = row * shape->n_heads + head;
        set_length(job, q, batch->q + key_at, 1 / sqrtf((float)shape->key_dim));
        set_length(job, k, batch->k + key_at, 1);
        find_decay(job, decay, row_head);
        float *state = (float *)batch->states[row].state + head * head_floats(shape);
        if (batch->states[row].backup)
            memcpy((float *)batch->states[row].backup + head * head_floats(shape), state,
                   head_floats(shape) * sizeof *state);
        for (size_t first = 0; first < shape->value_dim; first += DELTA_STRIP_VALUES)
            job->compute->isa->recurrence->delta(&(struct delta_strip){
                .state = state + first * shape->key_dim,
                .q = q,
                .k = k,
                .decay = decay,
                .v = batch->v + row * batch->value_stride + head * shape->value_dim + first,
                .out = batch->out + row_head * shape->value_dim + first,
                .beta = batch->beta[row_head],
                .n_keys = shape->key_dim,
                .n_values = min_size(DELTA_STRIP_VALUES, shape->value_dim - first),
            });
    }
}

void delta_rule_forward(struct compute *compute, const struct delta_shape *shape,
                        const struct delta_batch *batch)
{
    pool_run(compute->pool, shape->n_heads, head_task, &(struct recurrence){compute, shape, batch});
}
