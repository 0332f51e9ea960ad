/* The speed of the kernels on synthetic weights, beside the memory bandwidth of the same run.
 *
 *     bench_kernels [THREADS [ISA]]
 *
 * Weights come from a region far larger than the caches, and each call takes the next part of it,
 * as a model's layers do. A figure is the best call of many, in rounds over all the trials, so that
 * a busy machine disturbs it little. Experts and attention have the shapes of Granite 3.1 1B-A400M.
 */
#include "engine/base/memory.h"
#include "engine/blocks/attention.h"
#include "engine/blocks/expert.h"
#include "engine/kernels/isa.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REGION_BYTES (384 * MIB)
#define STREAM_BYTES (16 * MIB)
#define STREAM_TASK_BYTES (256 * KIB)
#define FILL_BYTE 0x3a  /* makes small normal numbers of every type */
#define SCALE_BYTE 0x70 /* 2^-15 as E8M0 */
#define SCALES_SHARE 16
#define SCALES_BYTES (REGION_BYTES / SCALES_SHARE)
#define FILL_AS_F16 0x1.8e8p-1F
#define ROUNDS 8
#define ROUND_S 0.01 /* for each trial */
#define MAX_TOKENS 256
#define MAX_WIDTH 4096
#define BATCH_BYTES (sizeof(float) * MAX_TOKENS * MAX_WIDTH)
#define HIDDEN 1024
#define CHANNELS 512
#define SLICE 128
#define N_EXPERTS 8
#define MAX_TRIALS 256
#define CONTEXT 8192

struct bench {
    struct compute *compute;
    uint8_t *region, *scales;
    size_t used_bytes;
    float *x, *out; /* [MAX_TOKENS][MAX_WIDTH] */
    float *kv;      /* the same: values that leave the region's bytes as they are */
    uint8_t *inputs[INPUT_FORM_COUNT]; /* [MAX_TOKENS]: vectors of HIDDEN in each form */
    int64_t *sums;                     /* [MAX_TOKENS][HIDDEN] */
    struct error err;
};

struct trial {
    const char *name;
    bool (*run)(struct bench *bench, struct trial *trial);
    enum weight_type type;
    size_t n_tokens;
    size_t width;        /* a matrix's columns, a run's channels, or the length of the context */
    size_t bytes, flops; /* of one call, set by `run` */
    double best_rate;    /* calls per second */
};

static uint8_t *take(struct bench *bench, size_t size)
{
    if (bench->used_bytes + size > REGION_BYTES)
        bench->used_bytes = 0;
    bench->used_bytes += size;
    return bench->region + bench->used_bytes - size;
}

static struct matrix take_matrix(struct bench *bench, struct trial *trial, size_t rows, size_t cols)
{
    size_t size = matrix_bytes(trial->type, rows, cols);
    trial->bytes += size;
    trial->flops += 2 * rows * cols * trial->n_tokens;
    /* Scales lie apart, and a checkpoint's tensors have no alignment to speak of. */
    const uint8_t *codes = take(bench, size + CACHE_LINE);
    const uint8_t *scales = bench->scales + (size_t)(codes - bench->region) / SCALES_SHARE;
    if (weight_format(trial->type)->scale == SCALE_NONE)
        return matrix_view(trial->type, rows, cols, codes, NULL);
    return matrix_view(trial->type, rows, cols, codes + 8, scales);
}

/* One word of each cache line: all the traffic, and next to no arithmetic. */
static void stream_task(void *context, size_t index, size_t thread)
{
    (void)thread;
    const volatile uint8_t *bytes = (uint8_t *)context + index * STREAM_TASK_BYTES;
    for (size_t i = 0; i < STREAM_TASK_BYTES; i += 64) {
        __builtin_prefetch((const uint8_t *)bytes + i + 4 * KIB, 0, 2);
        (void)bytes[i];
    }
}

static bool run_stream(struct bench *bench, struct trial *trial)
{
    trial->bytes = STREAM_BYTES;
    pool_run(compute_pool(bench->compute), STREAM_BYTES / STREAM_TASK_BYTES, stream_task,
             take(bench, STREAM_BYTES));
    return true;
}

static bool run_product(struct bench *bench, struct trial *trial)
{
    size_t rows = min_size(MAX_WIDTH, 64 * MIB / trial->width / max_size(trial->n_tokens, 16));
    struct matrix weights = take_matrix(bench, trial, rows, trial->width);
    compute_products(bench->compute, &(struct product){&weights, bench->out}, 1, bench->x,
                     trial->n_tokens, false);
    return true;
}

static size_t slice_width(enum weight_type type)
{
    return max_size(SLICE, weight_format(type)->planes[PLANE_CODES].block_cols);
}

static bool run_experts(struct bench *bench, struct trial *trial)
{
    uint32_t tokens[MAX_TOKENS];
    struct expert_run runs[N_EXPERTS * CHANNELS / SLICE];
    size_t n_runs = (trial->n_tokens > 16 ? 1 : N_EXPERTS) * CHANNELS / trial->width;
    for (size_t t = 0; t < trial->n_tokens; t++)
        tokens[t] = (uint32_t)(t * MAX_TOKENS / trial->n_tokens);
    for (size_t i = 0; i < n_runs; i++) {
        runs[i] =
            (struct expert_run){.n_tokens = trial->n_tokens, .tokens = tokens, .weights = bench->x};
        runs[i].matrices[EXPERT_GATE] = take_matrix(bench, trial, trial->width, HIDDEN);
        runs[i].matrices[EXPERT_UP] = take_matrix(bench, trial, trial->width, HIDDEN);
        runs[i].matrices[EXPERT_DOWN] = take_matrix(bench, trial, HIDDEN, trial->width);
    }
    enum input_form form = expert_input_form(trial->type, trial->type, false);
    struct expert_batch batch = {
        .hidden = HIDDEN,
        .slice_width = slice_width(trial->type),
        .n_rows = MAX_TOKENS,
        .form = form,
        .inputs = bench->inputs[form],
        .sums = bench->sums,
    };
    return experts_accumulate(bench->compute, &batch, runs, n_runs, &bench->err);
}

static bool run_attention(struct bench *bench, struct trial *trial)
{
    const struct attention_shape shape = {16, 8, 64, 0.125F, 0, trial->type};
    struct attention_row rows[MAX_TOKENS];
    trial->bytes = trial->width / ATTENTION_PAGE_POSITIONS * attention_page_bytes(&shape);
    void *cache = take(bench, trial->bytes);
    for (size_t t = 0; t < trial->n_tokens; t++) {
        rows[t] = (struct attention_row){cache, trial->width - trial->n_tokens + t};
        trial->flops += 4 * shape.n_heads * shape.head_dim * (rows[t].position + 1);
    }
    return attention_forward(bench->compute, &shape, rows, trial->n_tokens, bench->x, bench->kv,
                             bench->kv, bench->out, &bench->err);
}

static bool measure(struct bench *bench, struct trial *trial)
{
    for (double end_s = clock_now_s() + ROUND_S, start_s; (start_s = clock_now_s()) < end_s;) {
        trial->bytes = trial->flops = 0;
        if (!trial->run(bench, trial))
            return false;
        trial->best_rate = fmax(trial->best_rate, 1 / (clock_now_s() - start_s));
    }
    return true;
}

/* The first trial is the memory's. */
static void report(const struct bench *bench, const struct trial *trials, size_t n_trials)
{
    double memory = (double)trials->bytes * trials->best_rate;
    printf("%s, %zu threads, synthetic weights; memory reads at %.1f GB/s\n",
           compute_isa(bench->compute), pool_size(compute_pool(bench->compute)), memory / 1e9);
    printf("%-18s %-16s %6s %6s %7s %9s %8s\n", "", "type", "width", "tokens", "GB/s", "of memory",
           "GFLOP/s");
    for (const struct trial *t = trials + 1; t < trials + n_trials; t++) {
        double rate = (double)t->bytes * t->best_rate;
        printf("%-18s %-16s %6zu %6zu %7.1f %8.0f%% %8.1f\n", t->name, weight_format(t->type)->name,
               t->width, t->n_tokens, rate / 1e9, 100 * rate / memory,
               (double)t->flops * t->best_rate / 1e9);
    }
}

static bool measure_all(struct bench *bench)
{
    static const size_t batches[] = {1, 2, 4, 8, 16, 64, MAX_TOKENS};
    static const enum weight_type swept[] = {WEIGHT_BF16, WEIGHT_MXFP4, WEIGHT_FP8_TILE32,
                                             WEIGHT_Q8_0, WEIGHT_Q4_K};
    struct trial trials[MAX_TRIALS] = {{.run = run_stream}};
    size_t n_trials = 1;
    for (int type = 0; type < WEIGHT_TYPE_COUNT; type++) {
        trials[n_trials++] =
            (struct trial){"product", run_product, type, 1, .width = MAX_WIDTH / 2};
        trials[n_trials++] =
            (struct trial){"experts in place", run_experts, type, 1, .width = CHANNELS};
        trials[n_trials++] =
            (struct trial){"experts by slice", run_experts, type, 1, .width = slice_width(type)};
    }
    for (size_t i = 0; i < COUNT_OF(swept); i++) {
        size_t slice = slice_width(swept[i]);
        const struct trial kinds[] = {
            {"product", run_product, swept[i], .width = MAX_WIDTH},
            {"experts in place", run_experts, swept[i], .width = CHANNELS},
            {"experts by slice", run_experts, swept[i], .width = slice},
        };
        for (size_t k = 0; k < COUNT_OF(kinds) * COUNT_OF(batches); k++) {
            trials[n_trials] = kinds[k / COUNT_OF(batches)];
            trials[n_trials++].n_tokens = batches[k % COUNT_OF(batches)];
        }
    }
    for (size_t i = 0; i < COUNT_OF(batches); i++)
        trials[n_trials++] =
            (struct trial){"attention", run_attention, WEIGHT_F16, batches[i], .width = CONTEXT};
    for (size_t i = 0; i < ROUNDS * n_trials; i++)
        if (!measure(bench, &trials[i % n_trials]))
            return false;
    report(bench, trials, n_trials);
    return true;
}

static bool prepare(struct bench *bench)
{
    bench->region = pages_new(REGION_BYTES);
    bench->scales = pages_new(SCALES_BYTES);
    bench->x = pages_new(BATCH_BYTES);
    bench->out = pages_new(BATCH_BYTES);
    bench->kv = pages_new(BATCH_BYTES);
    bench->sums = calloc(MAX_TOKENS * HIDDEN, sizeof(int64_t));
    if (!bench->region || !bench->scales || !bench->x || !bench->out || !bench->kv || !bench->sums)
        return error_no_memory(&bench->err, "the benchmark");
    pages_prefer_huge(bench->region, REGION_BYTES);
    memset(bench->region, FILL_BYTE, REGION_BYTES);
    memset(bench->scales, SCALE_BYTE, SCALES_BYTES);
    for (size_t i = 0; i < MAX_TOKENS * MAX_WIDTH; i++) {
        bench->x[i] = (float)(drand48() - 0.5) / 256; /* keeps every expert in range */
        bench->kv[i] = FILL_AS_F16;
    }
    for (int form = 0; form < INPUT_FORM_COUNT; form++) {
        bench->inputs[form] = pages_new(BATCH_BYTES);
        if (!bench->inputs[form])
            return error_no_memory(&bench->err, "the benchmark");
        input_encode(bench->compute, form, bench->x, MAX_TOKENS * HIDDEN, bench->inputs[form]);
    }
    return compute_reserve(bench->compute, MAX_TOKENS, MAX_WIDTH, &bench->err);
}

int main(int argc, char **argv)
{
    struct bench bench = {0};
    size_t n_threads = argc > 1 ? strtoul(argv[1], NULL, 10) : 0;
    bench.compute = compute_new(argc > 2 ? argv[2] : NULL, n_threads, &bench.err);
    bool ok = bench.compute && prepare(&bench) && measure_all(&bench);
    if (!ok)
        fprintf(stderr, "bench_kernels: %s\n", bench.err.message);
    compute_free(bench.compute);
    pages_free(bench.region, REGION_BYTES);
    pages_free(bench.scales, SCALES_BYTES);
    pages_free(bench.x, BATCH_BYTES);
    pages_free(bench.out, BATCH_BYTES);
    pages_free(bench.kv, BATCH_BYTES);
    for (int form = 0; form < INPUT_FORM_COUNT; form++)
        pages_free(bench.inputs[form], BATCH_BYTES);
    free(bench.sums);
    return ok ? 0 : 1;
}
