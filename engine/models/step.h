/* A step: a batch of rows on its way through the layers. Prefill and decode are both steps. All of
 * its memory is allocated once, for `max_rows` rows. */
#pragma once

#include "engine/blocks/router.h"
#include "engine/blocks/row_state.h"
#include "engine/models/sequence.h"

/* The rows of one sequence are adjacent, and at consecutive positions. */
struct step_row {
    struct sequence *sequence;
    size_t position;
    int32_t token;
    size_t first_wanted; /* no logits are wanted for this sequence before this position */
};

/* As a row's first route: the row goes to no expert, and its output is zero. */
#define NO_EXPERT UINT32_MAX

/* A layer's work for the routed experts. */
struct routed {
    int bank; /* or NO_BANK */
    size_t n_rows, top_k;
    struct route *routes; /* [n_rows][top_k], best first */
    const float *inputs;  /* [n_rows][the bank's hidden] */
    float *outputs;       /* the same shape: each row's weighted sum of its experts */
};

/* The rows of a model's tables, which lie on the workers' drives. Each table may have one request
 * under way, so ask early and collect at the layer that needs them. */
struct table_reader {
    bool (*request)(struct table_reader *reader, int table, const uint64_t *rows, size_t count,
                    struct error *err);
    /* out[count][the table's columns] */
    bool (*collect)(struct table_reader *reader, int table, float *out, struct error *err);
};

struct step {
    const struct model *model;
    struct compute *compute;
    bool precise;
    size_t max_rows, n_rows;
    struct step_row *rows;
    size_t pass; /* of a draft head; else 0 */
    struct routed routed;
    struct routed guessed; /* routes only */
    struct table_reader *tables;
    struct row_state *regions; /* for step_regions */
    void *scratch;             /* the family's own */
    struct arena arena;
};

struct step *step_new(const struct model *model, struct compute *compute, size_t max_rows,
                      bool precise, struct error *err);
void step_free(struct step *step);

/* For a family's `prepare`: [max_rows][width]. step_new checks for failure. */
float *step_buffer(struct step *step, size_t width);

/* [n_rows]: a fixed region of each row's sequence. Valid until the next call. */
const struct row_state *step_regions(struct step *step, size_t region);

/* out[n_rows][matrix->rows] = x[n_rows][matrix->cols] times the matrix. */
void step_multiply(const struct step *step, float *out, const struct matrix *matrix, const float *x,
                   size_t n_rows);
/* Normalises `count` vectors of `width` values each. */
void step_rms_norm(const struct step *step, float *out, const float *x, const float *weight,
                   float eps, size_t count, size_t width);
/* The same for the step's rows, on the pool. */
void step_norm_rows(struct step *step, float *out, const float *x, const float *weight, float eps,
                    size_t width);
/* Calls task(step, row, context) for every row, on the pool when there are enough of them. */
void step_each_row(struct step *step, void (*task)(struct step *, size_t, const void *),
                   const void *context);
