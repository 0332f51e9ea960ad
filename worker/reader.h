/* Reads that run in the background: through io_uring or, where the kernel refuses that, through
 * threads that call pread. One thread owns a reader. */
#pragma once

#include "engine/base/error.h"

#include <stddef.h>
#include <stdint.h>

#define READER_MAX_IN_FLIGHT 128
#define READ_ENDED_EARLY (-1)

/* The caller owns a read, and leaves it and its memory alone until it is reaped. */
struct read {
    int fd;
    uint64_t offset; /* this, `data` and `size` are multiples of DRIVE_ALIGNMENT */
    uint8_t *data;
    size_t size;
    size_t needed; /* the file may end after this many bytes */
    int error;     /* once reaped: 0, an errno value or READ_ENDED_EARLY */
    size_t done;
    struct read *next;
};

struct reader {
    const char *name;
    int ready_fd; /* readable when there may be something to reap */
    void (*submit)(struct reader *reader, struct read *read);
    /* Returns a finished read or NULL, and never waits. Reads start here at the latest. */
    struct read *(*reap)(struct reader *reader);
    void (*free)(struct reader *reader); /* with no read in flight */
};

/* Turns a read's `error`, if it has one, into a message. */
bool read_check(int error, const char *path, struct error *err);

struct reader *reader_new(struct error *err);
void reader_free(struct reader *reader);

/* ---- For the two implementations. ---- */

struct reader *uring_reader_new(struct error *err);
struct reader *thread_reader_new(struct error *err);
/* Takes what one attempt from `done` on returned: bytes, or -errno. False if it needs another. */
bool read_account(struct read *read, int64_t result);
