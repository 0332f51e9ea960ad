/* A slice as workers store it: its rows of gate, its rows of up and its columns of down, each as
 * codes and then scales. The bytes are the checkpoint's own, only reordered. Each plane starts on
 * a multiple of 64 bytes, and zeros pad the record to whole blocks of a drive.
 *
 * A table's slice is blocks of rows, each row its codes and then its scales. A block ends in a
 * checksum of its own, unless all the slice's rows are zeros: then so is the whole record. */
#pragma once

#include "engine/blocks/bank.h"

#define SLICE_RECORD_ALIGNMENT 4096

size_t slice_record_bytes(const struct bank *bank, size_t slice);
/* Of a set of slices, one after another. */
size_t slice_records_bytes(const struct bank *bank, uint64_t slices);

/* Writes a record from the gate, up and down matrices of the whole expert. */
void slice_cut(const struct bank *bank, const struct matrix whole[EXPERT_MATRIX_COUNT],
               size_t expert, size_t slice, uint8_t *record);
void slice_view(const struct bank *bank, size_t slice, const uint8_t *record,
                struct matrix matrices[EXPERT_MATRIX_COUNT]);

/* A checksum covers the record and whose it is, so a record in the wrong place fails too. It is
 * never 0. `record_hash` is slice_record_hash of the record. */
uint64_t slice_record_hash(const uint8_t *record, size_t size);
uint64_t slice_checksum(uint64_t record_hash, size_t bank_id, size_t expert, size_t slice);

/* `first_row` is the block's first, counted in the whole table. False for a block of a record that
 * is all zeros, which only the record's checksum can tell from damage. */
bool table_block_is_sound(const struct bank *table, uint64_t first_row, const uint8_t *block);
