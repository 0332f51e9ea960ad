#include "engine/models/step.h"

#include "engine/kernels/vector.h"
#include "engine/models/family.h"

#include <stdlib.h>

/* Fewer rows than this are not worth waking a thread for. */
#define ROWS_PER_TASK 8

struct step *step_new(const struct model *model, struct compute *compute, size_t max_rows,
                      bool precise, struct error *err)
{
    struct step *step = calloc(1, sizeof *step);
    if (!step) {
        error_no_memory(err, "a step");
        return NULL;
    }
    *step =
        (struct step){.model = model, .compute = compute, .precise = precise, .max_rows = max_rows};
    size_t max_routes = max_rows * model->top_k;
    step->rows = arena_alloc(&step->arena, max_rows, sizeof *step->rows);
    step->regions = arena_alloc(&step->arena, max_rows, sizeof *step->regions);
    step->routed.routes = arena_alloc(&step->arena, max_routes, sizeof(struct route));
    step->guessed.routes = arena_alloc(&step->arena, max_routes, sizeof(struct route));
    step->scratch = model->family->prepare(step);
    if (step->arena.failed)
        error_set(err, ERROR_NO_MEMORY, "out of memory for a step of %zu tokens; lower --chunk",
                  max_rows);
    if (step->arena.failed || !compute_reserve(compute, max_rows, model->max_cols, err)) {
        step_free(step);
        return NULL;
    }
    return step;
}

void step_free(struct step *step)
{
    if (!step)
        return;
    arena_free(&step->arena);
    free(step);
}

float *step_buffer(struct step *step, size_t width)
{
    return arena_alloc(&step->arena, step->max_rows, width * sizeof(float));
}

const struct row_state *step_regions(struct step *step, size_t region)
{
    for (size_t i = 0; i < step->n_rows; i++) {
        const struct step_row *row = &step->rows[i];
        step->regions[i] =
            (struct row_state){sequence_region(row->sequence, region),
                               sequence_backup(row->sequence, region, row->position)};
    }
    return step->regions;
}

void step_multiply(const struct step *step, float *out, const struct matrix *matrix, const float *x,
                   size_t n_rows)
{
    compute_products(step->compute, &(struct product){matrix, out}, 1, x, n_rows, step->precise);
}

void step_rms_norm(const struct step *step, float *out, const float *x, const float *weight,
                   float eps, size_t count, size_t width)
{
    for (size_t i = 0; i < count; i++)
        vector_rms_norm(step->compute, out + i * width, x + i * width, weight, eps, width);
}

struct row_job {
    struct step *step;
    void (*task)(struct step *, size_t, const void *);
    const void *context;
};

static void run_rows(void *context, size_t index, size_t thread)
{
    (void)thread;
    const struct row_job *job = context;
    size_t end = min_size((index + 1) * ROWS_PER_TASK, job->step->n_rows);
    for (size_t row = index * ROWS_PER_TASK; row < end; row++)
        job->task(job->step, row, job->context);
}

void step_each_row(struct step *step, void (*task)(struct step *, size_t, const void *),
                   const void *context)
{
    struct row_job job = {step, task, context};
    pool_run(compute_pool(step->compute), divide_up(step->n_rows, ROWS_PER_TASK), run_rows, &job);
}

struct norm_job {
    float *out;
    const float *x, *weight;
    float eps;
    size_t width;
};

static void norm_row(struct step *step, size_t row, const void *context)
{
    const struct norm_job *job = context;
    size_t at = row * job->width;
    vector_rms_norm(step->compute, job->out + at, job->x + at, job->weight, job->eps, job->width);
}

void step_norm_rows(struct step *step, float *out, const float *x, const float *weight, float eps,
                    size_t width)
{
    step_each_row(step, norm_row, &(struct norm_job){out, x, weight, eps, width});
}
