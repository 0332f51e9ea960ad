#include "engine/kernels/integer.h"
#include "engine/kernels/workspace.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* Enough tasks for each thread that the last to end keeps the others waiting only briefly. */
#define TASKS_PER_THREAD 8
#define MIN_TASK_ROWS 16
#define MAX_TASK_ROWS 512
#define STAGE_VECTORS 16              /* the inputs that one task copies or converts */
#define LEAST_INPUT_BYTES (256 * KIB) /* an int8 vector of 200,000 values */

bool work_area_reserve(struct work_area *area, size_t size, const char *what, struct error *err)
{
    if (size <= area->size)
        return true;
    void *bytes = NULL;
    if (posix_memalign(&bytes, CACHE_LINE, size) != 0)
        return error_no_memory(err, what);
    free(area->bytes);
    *area = (struct work_area){bytes, size};
    return true;
}

static bool start(struct compute *compute, const char *isa, size_t n_threads, struct error *err)
{
    compute->isa = isa_find(isa, err);
    if (!compute->isa)
        return false;
    compute->pool = pool_new(n_threads, err);
    if (!compute->pool)
        return false;
    compute->scratch = aligned_alloc(alignof(struct multiply_scratch),
                                     pool_size(compute->pool) * sizeof *compute->scratch);
    if (!compute->scratch)
        return error_no_memory(err, "the threads' scratch");
    return work_area_reserve(&compute->inputs, LEAST_INPUT_BYTES, "a batch's inputs", err);
}

struct compute *compute_new(const char *isa, size_t n_threads, struct error *err)
{
    struct compute *compute = calloc(1, sizeof *compute);
    if (!compute) {
        error_format(err, ERROR_NO_MEMORY, "out of memory for the kernels");
        return NULL;
    }
    if (!start(compute, isa, n_threads, err)) {
        compute_free(compute);
        return NULL;
    }
    return compute;
}

void compute_free(struct compute *compute)
{
    if (!compute)
        return;
    pool_free(compute->pool);
    free(compute->scratch);
    free(compute->inputs.bytes);
    free(compute->work.bytes);
    free(compute);
}

const char *compute_isa(const struct compute *compute)
{
    return compute->isa->name;
}

struct pool *compute_pool(const struct compute *compute)
{
    return compute->pool;
}

static size_t f32_bytes(size_t cols)
{
    return cols * sizeof(float);
}

static void f32_encode(const struct isa *isa, const float *values, size_t cols, void *out)
{
    isa->weights[WEIGHT_F32].encode(values, cols, out);
}

static size_t int8_bytes(size_t cols)
{
    return divide_up(cols, BLOCK_COLS) * sizeof(struct input_block);
}

static void int8_encode(const struct isa *isa, const float *values, size_t cols, void *out)
{
    isa->vectors->round_inputs(values, cols, false, out);
}

static void evens_first_encode(const struct isa *isa, const float *values, size_t cols, void *out)
{
    isa->vectors->round_inputs(values, cols, true, out);
}

static const struct {
    size_t (*bytes)(size_t cols);
    void (*encode)(const struct isa *isa, const float *values, size_t cols, void *out);
} input_formats[INPUT_FORM_COUNT] = {
    [INPUT_F32] = {f32_bytes, f32_encode},
    [INPUT_INT8] = {int8_bytes, int8_encode},
    [INPUT_INT8_EVENS_FIRST] = {int8_bytes, evens_first_encode},
};

size_t input_bytes(enum input_form form, size_t cols)
{
    return input_formats[form].bytes(cols);
}

void input_encode(const struct compute *compute, enum input_form form, const float *values,
                  size_t cols, void *out)
{
    input_formats[form].encode(compute->isa, values, cols, out);
}

enum input_form input_form_for(enum weight_type type, bool precise)
{
    return precise ? INPUT_F32 : weight_format(type)->input;
}

static size_t staged_stride(enum input_form form, size_t cols)
{
    return round_up(input_bytes(form, cols), CACHE_LINE);
}

bool compute_reserve(struct compute *compute, size_t n_vectors, size_t cols, struct error *err)
{
    /* No form is larger than f32. */
    size_t size;
    if (cols > SIZE_MAX / CACHE_LINE ||
        __builtin_mul_overflow(n_vectors, staged_stride(INPUT_F32, cols), &size))
        return error_no_memory(err, "a batch's inputs");
    return work_area_reserve(&compute->inputs, size, "a batch's inputs", err);
}

/* The products of one call that take their inputs in one form. */
struct pass {
    struct compute *compute;
    const struct product *products;
    const struct matrix *part; /* if not NULL, the rows to compute of the only product */
    size_t n_products;
    const float *x;
    size_t n_vectors, cols;
    size_t n_done; /* the vectors before x */
    bool precise;
    enum input_form form;
    const uint8_t *inputs;
    size_t input_stride, task_rows;
};

static const struct matrix *weights_in_pass(const struct pass *pass, const struct product *product)
{
    return pass->part ? pass->part : product->weights;
}

static size_t rows_in_pass(const struct pass *pass, const struct product *product)
{
    bool belongs = input_form_for(product->weights->type, pass->precise) == pass->form;
    return belongs ? weights_in_pass(pass, product)->rows : 0;
}

static void stage_task(void *context, size_t index, size_t thread)
{
    (void)thread;
    const struct pass *pass = context;
    uint8_t *staged = pass->compute->inputs.bytes;
    size_t end = min_size((index + 1) * STAGE_VECTORS, pass->n_vectors);
    for (size_t v = index * STAGE_VECTORS; v < end; v++)
        input_encode(pass->compute, pass->form, pass->x + v * pass->cols, pass->cols,
                     staged + v * pass->input_stride);
}

/* f32 inputs can serve as they are. Any other form needs the room of compute_reserve. */
static void stage_inputs(struct pass *pass)
{
    struct work_area *area = &pass->compute->inputs;
    size_t stride = staged_stride(pass->form, pass->cols);
    bool fits = pass->n_vectors * stride <= area->size;
    pass->inputs = (const uint8_t *)pass->x;
    pass->input_stride = f32_bytes(pass->cols);
    bool wanted = worth_aligning(pass->x, pass->input_stride, pass->n_vectors);
    if (pass->form == INPUT_F32 && !(wanted && fits))
        return;
    assert(fits);
    pass->inputs = area->bytes;
    pass->input_stride = stride;
    pool_run(pass->compute->pool, divide_up(pass->n_vectors, STAGE_VECTORS), stage_task, pass);
}

static void product_task(void *context, size_t index, size_t thread)
{
    const struct pass *pass = context;
    const struct product *product = pass->products;
    size_t n_tasks;
    while (index >= (n_tasks = divide_up(rows_in_pass(pass, product), pass->task_rows))) {
        index -= n_tasks;
        product++;
    }
    const struct matrix *weights = product->weights;
    const void *inputs[BLOCK_VECTORS];
    struct multiplication job = {
        .weights = weights_in_pass(pass, product),
        .row = index * pass->task_rows,
        .n_rows = min_size(pass->task_rows, rows_in_pass(pass, product) - index * pass->task_rows),
        .segment = weights->cols,
        .form = pass->form,
        .inputs = inputs,
        .vector_stride = weights->rows,
    };
    size_t block = vectors_per_block(pass->n_vectors);
    for (size_t first = 0; first < pass->n_vectors; first += block) {
        job.n_vectors = min_size(block, pass->n_vectors - first);
        job.out = product->out + (pass->n_done + first) * weights->rows + job.row;
        for (size_t v = 0; v < job.n_vectors; v++)
            inputs[v] = pass->inputs + (first + v) * pass->input_stride;
        multiply(pass->compute->isa, &job, &pass->compute->scratch[thread]);
    }
}

static void run_pass(struct pass *pass)
{
    size_t n_rows = 0, n_tasks = 0;
    for (size_t i = 0; i < pass->n_products; i++) {
        assert(pass->products[i].weights->cols == pass->cols);
        n_rows += rows_in_pass(pass, &pass->products[i]);
    }
    if (n_rows == 0)
        return;
    struct pool *pool = pass->compute->pool;
    size_t share = divide_up(n_rows, pool_size(pool) * TASKS_PER_THREAD);
    pass->task_rows = min_size(round_up(share, MIN_TASK_ROWS), MAX_TASK_ROWS);
    for (size_t i = 0; i < pass->n_products; i++)
        n_tasks += divide_up(rows_in_pass(pass, &pass->products[i]), pass->task_rows);
    size_t n_vectors = pass->n_vectors, most = n_vectors;
    if (pass->form != INPUT_F32)
        most = max_size(pass->compute->inputs.size / staged_stride(pass->form, pass->cols), 1);
    for (; pass->n_done < n_vectors; pass->n_done += pass->n_vectors) {
        pass->n_vectors = min_size(most, n_vectors - pass->n_done);
        stage_inputs(pass);
        pool_run(pool, n_tasks, product_task, pass);
        pass->x += pass->n_vectors * pass->cols;
    }
}

void compute_set_feed(struct compute *compute, struct weight_feed *feed)
{
    compute->feed = feed;
}

struct weight_feed *compute_feed_of(const struct compute *compute, const struct matrix *matrix)
{
    return compute->feed && compute->feed->has(compute->feed, matrix) ? compute->feed : NULL;
}

struct gathering {
    struct matrix part;
    uint8_t *out;
    size_t row_bytes;
};

static void gather_task(void *context, size_t index, size_t thread)
{
    (void)thread;
    const struct gathering *job = context;
    size_t end = min_size((index + 1) * MIN_TASK_ROWS, job->part.rows);
    for (size_t row = index * MIN_TASK_ROWS; row < end; row++)
        memcpy(job->out + row * job->row_bytes, matrix_row(&job->part, row), job->row_bytes);
}

struct matrix compute_gather(struct compute *compute, const struct matrix *matrix, uint8_t *room)
{
    struct gathering job = {.row_bytes = plane_row_bytes(matrix->type, PLANE_CODES, matrix->cols)};
    for (size_t row = 0; row < matrix->rows; row += job.part.rows) {
        job.part = compute->feed->fetch(compute->feed, matrix, row);
        job.out = room + row * job.row_bytes;
        pool_run(compute->pool, divide_up(job.part.rows, MIN_TASK_ROWS), gather_task, &job);
    }
    struct matrix gathered = *matrix;
    gathered.planes[PLANE_CODES] = room;
    gathered.strides[PLANE_CODES] = job.row_bytes;
    return gathered;
}

static void run_each_form(const struct pass *all)
{
    for (int form = 0; form < INPUT_FORM_COUNT; form++) {
        struct pass pass = *all;
        pass.form = (enum input_form)form;
        run_pass(&pass);
    }
}

/* A row's result does not depend on the others, so a product can be cut wherever the feed likes. */
static void run_fed(struct pass pass, const struct product *product)
{
    struct weight_feed *feed = pass.compute->feed;
    for (size_t row = 0; row < product->weights->rows;) {
        const struct matrix part = feed->fetch(feed, product->weights, row);
        pass.products = &(struct product){product->weights, product->out + row};
        pass.n_products = 1;
        pass.part = &part;
        run_each_form(&pass);
        row += part.rows;
    }
}

void compute_products(struct compute *compute, const struct product *products, size_t n_products,
                      const float *x, size_t n_vectors, bool precise)
{
    if (n_products == 0 || n_vectors == 0)
        return;
    const struct pass pass = {
        .compute = compute,
        .products = products,
        .n_products = n_products,
        .x = x,
        .n_vectors = n_vectors,
        .cols = products[0].weights->cols,
        .precise = precise,
    };
    bool fed = false;
    for (size_t i = 0; i < n_products; i++)
        fed |= compute_feed_of(compute, products[i].weights) != NULL;
    if (!fed)
        run_each_form(&pass);
    for (size_t i = 0; fed && i < n_products; i++)
        run_fed(pass, &products[i]);
}

void compute_decode_row(const struct compute *compute, const struct matrix *matrix, size_t row,
                        float *out)
{
    assert(row < matrix->rows);
    compute->isa->weights[matrix->type].decode(matrix, row, 0, matrix->cols, out);
}
