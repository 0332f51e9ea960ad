/* The arithmetic engine of one process: an instruction set, a thread pool and their scratch.
 * One thread owns it. No result depends on the instruction set, the number of threads, or the
 * other vectors of a batch. */
#pragma once

#include "engine/base/pool.h"
#include "engine/kernels/weights.h"

struct compute;

/* `isa` is a name such as "scalar" or "avx2"; NULL or "auto" picks the best that this CPU has.
 * With `n_threads` 0 the pool has its default size. */
struct compute *compute_new(const char *isa, size_t n_threads, struct error *err);
void compute_free(struct compute *compute);
const char *compute_isa(const struct compute *compute);
struct pool *compute_pool(const struct compute *compute);

/* Sizes the scratch for batches of up to `n_vectors` inputs of up to `cols` values. A larger
 * batch works, more slowly. */
bool compute_reserve(struct compute *compute, size_t n_vectors, size_t cols, struct error *err);

/* The bytes of one vector of `cols` values in a form, and the conversion to it. Any bytes of that
 * length are safe to compute with. */
size_t input_bytes(enum input_form form, size_t cols);
void input_encode(const struct compute *compute, enum input_form form, const float *values,
                  size_t cols, void *out);

/* Supplies the matrices that are not in memory, some rows at a time. */
struct weight_feed {
    bool (*has)(const struct weight_feed *feed, const struct matrix *matrix);
    /* One or more of the rows from `row` on, valid until the next call. */
    struct matrix (*fetch)(struct weight_feed *feed, const struct matrix *matrix, size_t row);
    /* For work that needs parts of several matrices at once, until it returns. */
    uint8_t *room;
    size_t room_bytes;
};

/* For compute_products. NULL for none. */
void compute_set_feed(struct compute *compute, struct weight_feed *feed);

/* The feed, if it supplies this matrix; else NULL. */
struct weight_feed *compute_feed_of(const struct compute *compute, const struct matrix *matrix);
/* Copies the codes of a matrix that the feed supplies to `room`, and returns a view of them. */
struct matrix compute_gather(struct compute *compute, const struct matrix *matrix, uint8_t *room);

struct product {
    const struct matrix *weights;
    float *out; /* [n_vectors][weights->rows] */
};

/* Multiplies each of `n_products` matrices by the same x[n_vectors][cols], in one parallel pass. */
void compute_products(struct compute *compute, const struct product *products, size_t n_products,
                      const float *x, size_t n_vectors, bool precise);
/* The exact values of one row: out[matrix->cols]. */
void compute_decode_row(const struct compute *compute, const struct matrix *matrix, size_t row,
                        float *out);
