/* The kernel table: what one instruction set provides. Only engine/kernels and engine/blocks call
 * it. Kernels keep no state, so any thread may call them, and they take any alignment.
 *
 * The scalar kernels define the results, and every other set gives their bits (a NaN's sign and
 * payload aside). "In lane order" means: element k goes to lane k mod 8; each lane is one chain
 * from +0; a last partial group is padded with zeros; and the lanes are added as
 * ((0 + 1) + (2 + 3)) + ((4 + 5) + (6 + 7)). docs/arithmetic.md gives the reasons. */
#pragma once

#include "engine/base/error.h"
#include "engine/kernels/recurrence.h"
#include "engine/kernels/weights.h"

#define CACHE_LINE 64
#define LANES 8
#define STRIP_ROWS 4
#define TILE_VECTORS 3 /* a strip takes its vectors this many at a time */

/* Weights that a later strip will need. While it works on its tile t of the first n_tiles, a
 * kernel prefetches from start + t * hop, and moves on by `step` bytes for each LANES columns. The
 * addresses are only hints, and may lie outside the matrix. */
struct lookahead {
    uintptr_t start;
    size_t hop, step, n_tiles;
};

/* Up to STRIP_ROWS rows of a matrix times any number of vectors, by fused multiply-adds in lane
 * order. Each `segment` columns, and the rest at the end, make a dot product of their own. */
struct strip {
    const struct matrix *weights;
    size_t row, n_rows, n_cols, segment;
    const void *const *inputs; /* [n_vectors] */
    size_t n_vectors;
    size_t input_col; /* the input value that meets the first column of the weights */
    /* A long dot product is done in parts, with its lanes kept between them as
     * [n_vectors][STRIP_ROWS][LANES]. Each is NULL, or the strip has one segment. */
    const float *resume;
    float *suspend; /* written instead of `out` */
    float *out;     /* [segment * segment_stride + vector * vector_stride + row in the strip] */
    size_t segment_stride, vector_stride;
    struct lookahead ahead;
};

#define BAND_HEIGHT 16
#define BAND_PANEL_BYTES (24 * KIB)

/* Up to BAND_HEIGHT rows of an integer type times any number of int8 vectors. Each segment of a row
 * is one chain from +0 over its blocks of 32, in order:
 *
 *     sum = fma(dot * input's scale, weights' scale, sum)
 *     sum = fma(-(total * input's scale), weights' min, sum)    if the type has a min
 *
 * where `dot` is the integer dot product of the codes and `total` the sum of the input's, each
 * with the halves of the block weighted by their factors (unpack.h). */
struct band {
    const struct matrix *weights;
    size_t row, n_rows, segment;
    const void *const *inputs; /* [n_vectors] */
    size_t n_vectors;
    float *out; /* [segment * segment_stride + vector * vector_stride + row in the band] */
    size_t segment_stride, vector_stride;
    void *panel;     /* BAND_PANEL_BYTES of scratch, on a cache line's boundary */
    uintptr_t ahead; /* weights to prefetch in the course of the work; only a hint */
    size_t ahead_bytes;
};

/* c[m][n] = (c[m][n] or +0) + the sum over k of a[m][k] * b[k][n], by fused multiply-adds in the
 * order of k. This is the product for attention, whose b is a page of the cache. */
struct mix {
    const float *a;
    const void *b;
    float *c;
    size_t m, n, k;                      /* n is a multiple of LANES */
    size_t a_stride, b_stride, c_stride; /* in elements */
    bool add;
    size_t ahead_bytes; /* from b to the next b, which is prefetched */
};

struct weight_kernels {
    /* The exact values of n_cols weights of a row, from a column on a block boundary. This is all
     * that a type needs. */
    void (*decode)(const struct matrix *matrix, size_t row, size_t col, size_t n_cols, float *out);
    /* Optional but for f32: the product with f32 inputs, straight from the stored bytes. */
    void (*strip)(const struct strip *strip);
    /* For the types that a cache may have. Encoding saturates. */
    void (*encode)(const float *values, size_t count, void *out);
    void (*mix)(const struct mix *mix);
    /* `strip` serves up to this many vectors, when segments are multiples of `strip_cols`. */
    size_t strip_vectors, strip_cols;
    /* For the types whose input form is int8. */
    void (*band)(const struct band *band);
};

/* Up to 24 vectors it is cheaper to widen a weight for each tile than to store it widened. */
#define PLAIN_STRIP .strip_vectors = 24, .strip_cols = 1

enum unary {
    UNARY_EXP,
    UNARY_SIGMOID,
    UNARY_SILU,
    UNARY_TANH,
    UNARY_SOFTPLUS,
};

struct vector_kernels {
    float (*dot)(const float *a, const float *b, size_t count); /* in lane order */
    /* y = fma(scale, x, y) */
    void (*add_scaled)(float *y, const float *x, float scale, size_t count);
    /* y = x * scale, and then times `weight` unless that is NULL */
    void (*scale)(float *y, const float *x, float scale, const float *weight, size_t count);
    /* The largest of `floor` and x, passing over NaNs. A zero has either sign. */
    float (*max)(const float *x, float floor, size_t count);
    /* y = exp(x - shift). Returns the sum of y in lane order. */
    float (*exp_sum)(float *y, const float *x, float shift, size_t count);
    /* y = gate / (1 + exp(-gate)) * up */
    void (*silu)(float *y, const float *gate, const float *up, size_t count);
    /* The same with gate at most gate_limit, and up at most up_limit in size. */
    void (*silu_clamped)(float *y, const float *gate, const float *up, float gate_limit,
                         float up_limit, size_t count);
    /* y = cap(gate, gate_limit) / (1 + exp(-gate)) * cap(up, up_limit), where cap(x, limit) is
     * limit * tanh(x / limit) */
    void (*situ)(float *y, const float *gate, const float *up, float gate_limit, float up_limit,
                 size_t count);
    void (*map)(enum unary function, float *y, const float *x, size_t count);
    /* To INPUT_INT8, or with `evens_first` to INPUT_INT8_EVENS_FIRST. */
    void (*round_inputs)(const float *values, size_t count, bool evens_first, void *out);
    /* sums[i] += fixed(terms[t * stride + i] * weight) for each t below n_terms. If a term is out
     * of range it returns false, and the sums are of no use. */
    bool (*add_fixed)(int64_t *sums, const float *terms, size_t n_terms, size_t stride,
                      float weight, size_t count);
    void (*from_fixed)(const int64_t *sums, size_t count, float *out);
};

struct isa {
    const char *name;
    bool (*supported)(void);
    const struct weight_kernels *weights; /* [WEIGHT_TYPE_COUNT] */
    const struct vector_kernels *vectors;
    const struct recurrence_kernels *recurrence;
};

/* The sets in this build, from the slowest, which is scalar. NULL after the last. */
const struct isa *isa_at(size_t index);
/* The set of that name if this CPU has it. NULL or "auto" is the fastest that it has. */
const struct isa *isa_find(const char *name, struct error *err);

extern const struct weight_kernels weight_kernels_scalar[WEIGHT_TYPE_COUNT];
extern const struct weight_kernels weight_kernels_avx2[WEIGHT_TYPE_COUNT];
extern const struct weight_kernels weight_kernels_avxvnni[WEIGHT_TYPE_COUNT];
extern const struct weight_kernels weight_kernels_avx512[WEIGHT_TYPE_COUNT];
extern const struct weight_kernels weight_kernels_neon[WEIGHT_TYPE_COUNT];
extern const struct vector_kernels vector_kernels_neon;
extern const struct vector_kernels vector_kernels_scalar;
extern const struct vector_kernels vector_kernels_avx2;
