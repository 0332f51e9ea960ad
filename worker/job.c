#include "worker/job.h"

#include "proto/sums.h"

#include <string.h>

#define INPUT_ALIGNMENT 64
#define WAVE_S 0.1
#define FIRST_PRODUCTS_PER_S 1e9

struct item {
    struct piece *piece;
    uint64_t slices;
    size_t n_tokens; /* still to compute */
    const uint32_t *tokens;
    const float *weights;
    bool done;
};

static bool rows_are_valid(const uint32_t *rows, size_t count, size_t n_rows)
{
    for (size_t i = 0; i < count; i++)
        if (rows[i] >= n_rows || (i > 0 && rows[i] <= rows[i - 1]))
            return false;
    return count > 0;
}

static bool check_request(const struct shelf *shelf, const Wire__Compute *request,
                          struct error *err)
{
    size_t n_rows = request->row_count, n_routes = 0;
    bool ok = request->bank < shelf->n_banks && !shelf->banks[request->bank].table_rows &&
              n_rows >= 1 && n_rows <= MAX_COMPUTE_ROWS &&
              n_rows * shelf->banks[request->bank].hidden <= MAX_COMPUTE_VALUES &&
              request->n_slices == request->n_experts && request->n_counts == request->n_experts &&
              request->n_weights == request->n_rows;
    for (size_t i = 0; ok && i < request->n_experts; i++) {
        uint32_t expert = request->experts[i];
        ok = expert < shelf->banks[request->bank].n_experts &&
             (i == 0 || expert > request->experts[i - 1]) && request->counts[i] > 0 &&
             request->counts[i] <= request->n_rows - n_routes &&
             rows_are_valid(request->rows + n_routes, request->counts[i], n_rows);
        if (ok && (request->slices[i] & ~shelf_slices(shelf, request->bank, expert)))
            return error_set(err, ERROR_NOT_FOUND,
                             "it no longer has its slices of expert %u in bank %u of %s; was the "
                             "model spread again meanwhile?",
                             expert, request->bank, shelf->name);
        n_routes += request->counts[i];
    }
    return (ok && n_routes == request->n_rows) ||
           error_set(err, ERROR_INVALID, "the request's experts or rows are out of range");
}

/* Appends the request's pieces that are cached, or those that are not. */
static void list_items(struct job *job, struct shelf *shelf, const Wire__Compute *request,
                       bool cached)
{
    for (size_t i = 0, first = 0; i < request->n_experts; first += request->counts[i++]) {
        struct piece *piece = shelf_pieces(shelf, request->bank, request->experts[i]);
        for (uint64_t wanted = request->slices[i]; wanted; wanted &= ~piece++->slices) {
            const struct item item = {piece, wanted & piece->slices, request->counts[i],
                                      request->rows + first, request->weights + first};
            if (item.slices && (piece->data != NULL) == cached)
                buffer_append(&job->items, &item, sizeof item);
        }
    }
    job->n_items = job->items.size / sizeof(struct item);
}

/* On a boundary where the kernels read inputs in place, instead of copying them for each expert. */
static void *copy_aligned(struct buffer *buffer, const uint8_t *data, size_t size)
{
    uint8_t *room = buffer_extend(buffer, size + INPUT_ALIGNMENT);
    return room ? memcpy(room + -(uintptr_t)room % INPUT_ALIGNMENT, data, size) : NULL;
}

bool job_begin(struct job *job, struct shelf *shelf, const Wire__Compute *request,
               const uint8_t *payload, size_t payload_size, struct error *err)
{
    if (!check_request(shelf, request, err))
        return false;
    const struct bank *bank = &shelf->banks[request->bank];
    size_t n_rows = request->row_count, sums_bytes = n_rows * bank->hidden * sizeof(int64_t);
    enum input_form form =
        expert_input_form(bank->types[EXPERT_GATE], bank->types[EXPERT_UP], request->precise);
    if (payload_size != n_rows * input_bytes(form, bank->hidden))
        return error_set(err, ERROR_INVALID, "the request's inputs have the wrong size");

    buffer_truncate(&job->inputs, 0);
    buffer_truncate(&job->sums, 0);
    buffer_truncate(&job->items, 0);
    void *inputs = copy_aligned(&job->inputs, payload, payload_size);
    int64_t *sums = buffer_extend(&job->sums, sums_bytes);
    list_items(job, shelf, request, true);
    job->n_cached = job->n_started = job->n_items;
    list_items(job, shelf, request, false);
    if (!sums || !inputs || job->items.failed) {
        job_free(job);
        return error_no_memory(err, "a request");
    }
    job->batch = (struct expert_batch){
        .activation = bank->activation,
        .hidden = bank->hidden,
        .slice_width = bank_slice_width(bank),
        .precise = request->precise,
        .n_rows = n_rows,
        .form = form,
        .inputs = inputs,
        .sums = memset(sums, 0, sums_bytes),
    };
    job->n_done = job->n_prefetched = 0;
    job->compute_s = 0;
    job->unreadable = NULL;

    struct cache *cache = loader_cache(job->loader);
    cache_advance(cache, (double)n_rows / (double)shelf->n_banks);
    struct item *items = (struct item *)job->items.data;
    for (size_t i = 0; i < job->n_items; i++) {
        cache_touch(cache, &items[i].piece->entry, (double)items[i].n_tokens);
        if (items[i].piece->load)
            job->n_prefetched += loader_start(job->loader, items[i].piece, LOAD_DEMAND);
    }
    return true;
}

bool job_has_started_all(const struct job *job)
{
    return job->n_started == job->n_items;
}

static void start_loads(struct job *job)
{
    struct item *items = (struct item *)job->items.data;
    loader_pump(job->loader);
    for (; job->n_started < job->n_items; job->n_started++) {
        const struct item *item = &items[job->n_started];
        if (!item->done && !loader_start(job->loader, item->piece, LOAD_DEMAND))
            break;
    }
    loader_pump(job->loader);
}

/* Adds as many of the item's tokens to the wave as its budget allows, and returns their cost. */
static double add_to_wave(struct job *job, struct item *item, size_t *n_runs, double budget)
{
    double per_token = (double)(EXPERT_MATRIX_COUNT * job->batch.hidden * job->batch.slice_width *
                                slices_count(item->slices));
    size_t n_tokens = min_size(item->n_tokens, 8 + (size_t)(budget / per_token));
    struct expert_run *runs = job->runs + *n_runs;
    size_t count = item->piece->shelf->kind->view(item->piece, item->slices, runs);
    for (size_t i = 0; i < count; i++) {
        runs[i].n_tokens = n_tokens;
        runs[i].tokens = item->tokens;
        runs[i].weights = item->weights;
    }
    *n_runs += count;
    item->n_tokens -= n_tokens;
    item->tokens += n_tokens;
    item->weights += n_tokens;
    return per_token * (double)n_tokens;
}

/* Items are taken in order, so no piece is released, which could evict a cached one, before every
 * cached one is done. */
static enum job_state run_wave(struct job *job, struct error *err)
{
    struct item *items = (struct item *)job->items.data;
    double start = clock_now_s(), cost = 0;
    double budget = WAVE_S * (job->products_per_s > 0 ? job->products_per_s : FIRST_PRODUCTS_PER_S);
    size_t n_runs = 0;
    for (struct item *item = items; item < items + job->n_items && cost < budget; item++) {
        if (item->done || !(item->piece->data || loader_landed(item->piece)))
            continue;
        if (n_runs + slices_count(item->slices) > JOB_WAVE_RUNS)
            break;
        if (!item->piece->data && !loader_accept(item->piece, compute_pool(job->compute), err)) {
            job->unreadable = item->piece;
            return JOB_FAILED;
        }
        cost += add_to_wave(job, item, &n_runs, budget - cost);
    }
    if (n_runs == 0)
        return JOB_WAITING;
    if (!experts_accumulate(job->compute, &job->batch, job->runs, n_runs, err))
        return JOB_FAILED;
    double elapsed = clock_now_s() - start;
    job->compute_s += elapsed;
    job->products_per_s = elapsed > 0 ? cost / elapsed : 0;
    for (struct item *item = items; item < items + job->n_items; item++) {
        if (item->done || item->n_tokens > 0)
            continue;
        item->done = true;
        job->n_done++;
        if (item->piece->load)
            loader_release(job->loader, item->piece);
    }
    return JOB_WORKING;
}

enum job_state job_advance(struct job *job, struct error *err)
{
    start_loads(job);
    enum job_state state = run_wave(job, err);
    if (state == JOB_FAILED)
        loader_cancel(job->loader, LOAD_DEMAND);
    return state != JOB_FAILED && job->n_done == job->n_items ? JOB_DONE : state;
}

bool job_pack_sums(const struct job *job, struct buffer *out, struct error *err)
{
    const struct expert_batch *batch = &job->batch;
    buffer_truncate(out, 0);
    uint8_t *packed = buffer_extend(out, batch->n_rows * sums_packed_bound(batch->hidden));
    if (!packed) {
        buffer_free(out);
        return error_no_memory(err, "a reply");
    }
    buffer_truncate(out, sums_pack_rows(compute_pool(job->compute), batch->sums, batch->n_rows,
                                        batch->hidden, packed));
    return true;
}

void job_free(struct job *job)
{
    buffer_free(&job->items);
    buffer_free(&job->inputs);
    buffer_free(&job->sums);
}
