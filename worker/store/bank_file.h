/* One drive's slices of one bank: an index, then each expert's records one after another, so that
 * an expert is one aligned read. A file is written under another name and renamed when it is whole,
 * so a half-written one is never served. */
#pragma once

#include "worker/store/store.h"

struct bank_file {
    struct path path;
    int fd; /* -1 once closed; the index stays usable */
    const struct bank *bank;
    uint64_t spread_id;
    size_t bank_id;
    uint64_t *slices;      /* [n_experts] */
    uint64_t *offsets;     /* [n_experts + 1], of each expert's first record */
    size_t *first_records; /* [n_experts + 1], into `checksums` */
    uint64_t *checksums;   /* in a partial file, 0 for a record not yet written */
    uint64_t unsynced_bytes;
    uint64_t hole_hashes[2]; /* set by a table's shelf: of a full and of a last record of zeros */
};

/* The index is allocated from the arena, and the model must outlive the file. ERROR_NOT_FOUND if
 * there is none. A partial file is opened for writing. */
bool bank_file_open(struct bank_file *file, const struct stored_model *model, size_t bank_id,
                    bool partial, struct arena *arena, struct error *err);
/* Begins a partial file for slices[n_experts], in place of any other. */
bool bank_file_create(struct bank_file *file, const struct stored_model *model, size_t bank_id,
                      const uint64_t *slices, struct arena *arena, struct error *err);
void bank_file_close(struct bank_file *file);
/* Deletes the bank's partial file, if it has one. */
bool bank_file_discard(const struct stored_model *model, size_t bank_id, struct error *err);

/* The rest take only slices that the file has a place for. */
uint64_t bank_file_checksum(const struct bank_file *file, size_t expert, size_t slice);
/* The error names the file and the slice. */
bool bank_file_check(const struct bank_file *file, size_t expert, size_t slice,
                     const uint8_t *record, struct error *err);
/* Reads and checks a record. */
bool bank_file_read(const struct bank_file *file, size_t expert, size_t slice, uint8_t *record,
                    struct error *err);
/* A NULL record is all zeros, and stays a hole. */
bool bank_file_write(struct bank_file *file, size_t expert, size_t slice, const uint8_t *record,
                     uint64_t checksum, struct error *err);
/* Puts a partial file that has all its records in the place of the bank's file. */
bool bank_file_commit(struct bank_file *file, const struct stored_model *model, struct error *err);
