#include "engine/blocks/hyper.h"

#include "engine/kernels/vector.h"

/* The channels that are mixed in place at a time. */
#define RUN 256

static void affine(float *out, const float *logits, float scale, const float *base, size_t count)
{
    for (size_t i = 0; i < count; i++)
        out[i] = logits[i] * scale + base[i];
}

void hyper_shares(const struct compute *compute, const struct hyper_shape *shape,
                  const struct hyper_weights *weights, const float *logits, float *pre)
{
    affine(pre, logits, weights->scale[0], weights->base, shape->n_streams);
    vector_sigmoid(compute, pre, pre, shape->n_streams);
    for (size_t i = 0; i < shape->n_streams; i++)
        pre[i] += shape->eps;
}

/* Divides each row, or each column, by its sum. */
static void balance(const struct hyper_shape *shape, struct hyper_mix *mix, bool rows)
{
    for (size_t i = 0; i < shape->n_streams; i++) {
        float sum = 0;
        for (size_t j = 0; j < shape->n_streams; j++)
            sum += rows ? mix->combine[i][j] : mix->combine[j][i];
        for (size_t j = 0; j < shape->n_streams; j++)
            *(rows ? &mix->combine[i][j] : &mix->combine[j][i]) /= sum + shape->eps;
    }
}

void hyper_mix(const struct compute *compute, const struct hyper_shape *shape,
               const struct hyper_weights *weights, const float *logits, struct hyper_mix *mix)
{
    size_t n = shape->n_streams;
    hyper_shares(compute, shape, weights, logits, mix->pre);
    affine(mix->post, logits + n, weights->scale[1], weights->base + n, n);
    vector_sigmoid(compute, mix->post, mix->post, n);
    vector_scale(compute, mix->post, mix->post, 2, n);

    for (size_t i = 0; i < n; i++) {
        float *row = mix->combine[i];
        affine(row, logits + (2 + i) * n, weights->scale[2], weights->base + (2 + i) * n, n);
        vector_softmax(compute, row, row, n);
        for (size_t j = 0; j < n; j++)
            row[j] += shape->eps;
    }
    balance(shape, mix, false);
    for (size_t round = 1; round < shape->n_iterations; round++) {
        balance(shape, mix, true);
        balance(shape, mix, false);
    }
}

void hyper_collapse(const struct compute *compute, const struct hyper_shape *shape,
                    const float *streams, const float *pre, float *out)
{
    vector_scale(compute, out, streams, pre[0], shape->hidden);
    for (size_t i = 1; i < shape->n_streams; i++)
        vector_add_scaled(compute, out, streams + i * shape->hidden, pre[i], shape->hidden);
}

void hyper_expand(const struct compute *compute, const struct hyper_shape *shape,
                  const struct hyper_mix *mix, const float *update, float *streams)
{
    float old[HYPER_MAX_STREAMS][RUN];
    for (size_t first = 0; first < shape->hidden; first += RUN) {
        size_t count = min_size(RUN, shape->hidden - first);
        for (size_t i = 0; i < shape->n_streams; i++)
            memcpy(old[i], streams + i * shape->hidden + first, count * sizeof(float));
        for (size_t j = 0; j < shape->n_streams; j++) {
            float *stream = streams + j * shape->hidden + first;
            vector_scale(compute, stream, update + first, mix->post[j], count);
            for (size_t i = 0; i < shape->n_streams; i++)
                vector_add_scaled(compute, stream, old[i], mix->combine[i][j], count);
        }
    }
}
