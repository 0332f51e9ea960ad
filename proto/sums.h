/* Integer sums on the wire, without their unused high bits. Values go in groups of 32, the last
 * padded with zeros: a byte that gives the group's width in bits, then each value in that many
 * bits, lowest first, zigzag-coded (0, -1, 1, -2, ...). */
#pragma once

#include "engine/base/pool.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

size_t sums_packed_bound(size_t count);
/* Returns the bytes written. */
size_t sums_pack(const int64_t *sums, size_t count, uint8_t *out);

/* sums[n_rows][width], a row after another, on the pool. `out` has room for every row's bound. */
size_t sums_pack_rows(struct pool *pool, const int64_t *sums, size_t n_rows, size_t width,
                      uint8_t *out);
/* Adds packed row i to row rows[i] of sums[][width], on the pool. The rows must be distinct. False,
 * with nothing added, unless the bytes are exactly n_rows rows. */
bool sums_add_rows(struct pool *pool, const uint8_t *packed, size_t size, const uint32_t *rows,
                   size_t n_rows, size_t width, int64_t *sums);
