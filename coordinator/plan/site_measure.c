/* Measures a site: the workers through a survey, and this machine with the trunk's own kernels. */
#include "coordinator/plan/site.h"

#include "engine/base/memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* More than a processor's caches hold. A smaller trunk stays in them in real use too. */
#define STREAM_BYTES (256 * MIB)
#define BATCH_ROWS 2048
#define BATCH_TOKENS 128
#define TRIAL_S 0.25
/* Read as any weight type, this byte makes ordinary numbers: no denormal, infinity or NaN. */
#define FILLER 0x3c

static double time_product(struct compute *compute, const struct product *product, const float *x,
                           size_t n_vectors)
{
    compute_products(compute, product, 1, x, n_vectors, false);
    double started_s = clock_now_s();
    size_t n_runs = 0;
    for (; n_runs < 2 || clock_now_s() - started_s < TRIAL_S; n_runs++)
        compute_products(compute, product, 1, x, n_vectors, false);
    return (clock_now_s() - started_s) / (double)n_runs;
}

static struct matrix largest_matrix(const struct model *model, enum trunk_precision precision)
{
    struct matrix largest = {.rows = 1, .cols = 1};
    for (size_t i = 0; i < model->n_entries; i++) {
        const struct matrix *shape = &model->entries[i].shape;
        if (model->entries[i].role == TRUNK_MATRIX &&
            shape->rows * shape->cols > largest.rows * largest.cols)
            largest = trunk_entry_shape(model, &model->entries[i], precision);
    }
    return largest;
}

static bool measure_processor(struct processor *cpu, struct compute *compute,
                              const struct model *model, enum trunk_precision precision,
                              struct error *err)
{
    struct matrix like = largest_matrix(model, precision);
    size_t wanted = min_size(min_size(STREAM_BYTES, trunk_matrix_bytes(model, precision)),
                             memory_available() / 4);
    size_t rows = BATCH_ROWS * (1 + wanted / matrix_bytes(like.type, BATCH_ROWS, like.cols));
    size_t size = matrix_bytes(like.type, rows, like.cols);
    uint8_t *bytes = pages_new(size);
    float *x = calloc(BATCH_TOKENS * like.cols, sizeof *x);
    float *out = calloc(max_size(rows, BATCH_TOKENS * BATCH_ROWS), sizeof *out);
    bool ok = bytes && x && out ? compute_reserve(compute, BATCH_TOKENS, like.cols, err)
                                : error_no_memory(err, "measuring this machine");
    if (ok) {
        pages_prefer_huge(bytes, size);
        memset(bytes, FILLER, size);
        struct matrix all = matrix_view(like.type, rows, like.cols, bytes, bytes);
        struct matrix part = matrix_window(&all, 0, BATCH_ROWS, 0, like.cols);
        cpu->bytes_per_s = (double)size / time_product(compute, &(struct product){&all, out}, x, 1);
        cpu->products_per_s = (double)(BATCH_TOKENS * BATCH_ROWS * like.cols) /
                              time_product(compute, &(struct product){&part, out}, x, BATCH_TOKENS);
        pool_rest(compute_pool(compute));
    }
    pages_free(bytes, size);
    free(x);
    free(out);
    return ok;
}

/* Workers on one machine slow each other once their threads outnumber its cores. Those are not
 * reported, so it is taken to have this machine's, or one for each of the worker's threads. */
static double crowding(const struct survey *survey, const Wire__Report *report)
{
    size_t n_threads = 0;
    for (size_t i = 0; i < survey->n_workers; i++)
        if (survey->workers[i].report->machine == report->machine)
            n_threads += survey->workers[i].report->threads;
    return fmax(1, (double)n_threads / (double)max_size(report->threads, pool_default_size()));
}

static double count_stores(const struct survey *survey, uint64_t device)
{
    double count = 0;
    for (size_t i = 0; i < survey->n_workers; i++)
        for (size_t drive = 0; drive < survey->workers[i].report->n_drives; drive++)
            count += survey->workers[i].report->drives[drive]->device == device;
    return count;
}

static void adopt_survey(struct site *site, const struct survey *survey)
{
    site->round_trip_s = survey->round_trip_s;
    for (size_t i = 0, target = 0; i < site->n_workers; i++) {
        const struct surveyed_worker *worker = &survey->workers[i];
        const Wire__Report *report = worker->report;
        double slowdown = crowding(survey, report);
        site->workers[i] = (struct site_worker){
            .address = worker->address,
            .cpu = {worker->compute_bytes_per_s / slowdown, worker->products_per_s / slowdown},
            .cache_bytes = report->cache_bytes,
        };
        for (size_t drive = 0; drive < report->n_drives; drive++)
            site->read_bytes_per_s[target++] = worker->read_bytes_per_s[drive] /
                                               count_stores(survey, report->drives[drive]->device);
    }
}

bool site_measure(struct site *site, struct links *links, struct compute *compute,
                  const struct model *model, enum trunk_precision precision, uint64_t spread_id,
                  struct error *err)
{
    *site =
        (struct site){.measured = true, .n_workers = links->count, .ram_bytes = memory_available()};
    struct survey survey = {0};
    bool ok = survey_take(&survey, links, links->count, err) &&
              survey_measure(&survey, links, links->count, model, err) &&
              survey_targets(&survey, links->count, spread_id, 0, 0, &site->placement, err);
    if (ok)
        adopt_survey(site, &survey);
    survey_free(&survey);
    return ok && measure_processor(&site->cpu, compute, model, precision, err);
}
