/* A history is [n_taps - 1][n_channels], the oldest first. */
#include "engine/blocks/short_conv.h"

#include "engine/kernels/vector.h"
#include "engine/kernels/workspace.h"

#define TASK_CHANNELS 512

struct convolution {
    const struct compute *compute;
    const struct short_conv *conv;
    const struct row_state *histories;
    size_t n_rows;
    float *x;
};

size_t short_conv_history_bytes(const struct short_conv *conv)
{
    return (conv->n_taps - 1) * conv->n_channels * sizeof(float);
}

static void convolve_task(void *context, size_t index, size_t thread)
{
    (void)thread;
    const struct convolution *job = context;
    const struct recurrence_kernels *kernels = job->compute->isa->recurrence;
    size_t n_taps = job->conv->n_taps, width = job->conv->n_channels;
    size_t first = index * TASK_CHANNELS, count = min_size(TASK_CHANNELS, width - first);
    float taps[SHORT_CONV_MAX_TAPS][TASK_CHANNELS], sums[TASK_CHANNELS];
    for (size_t tap = 0; tap < n_taps; tap++)
        for (size_t i = 0; i < count; i++)
            taps[tap][i] = job->conv->weights[(first + i) * n_taps + tap];

    for (size_t row = 0; row < job->n_rows; row++) {
        float *history = job->histories[row].state, *present = job->x + row * width + first;
        float *backup = job->histories[row].backup;
        for (size_t at = first; backup && at < (n_taps - 1) * width; at += width)
            memcpy(backup + at, history + at, count * sizeof *backup);
        memset(sums, 0, count * sizeof *sums);
        for (size_t tap = 0; tap < n_taps; tap++) {
            const float *input = tap + 1 < n_taps ? history + tap * width + first : present;
            kernels->multiply_add(sums, taps[tap], input, count);
            if (tap > 0)
                memcpy(history + (tap - 1) * width + first, input, count * sizeof *input);
        }
        vector_silu(job->compute, present, sums, count);
    }
}

void short_conv_forward(struct compute *compute, const struct short_conv *conv,
                        const struct row_state *histories, size_t n_rows, float *x)
{
    pool_run(compute->pool, divide_up(conv->n_channels, TASK_CHANNELS), convolve_task,
             &(struct convolution){compute, conv, histories, n_rows, x});
}
