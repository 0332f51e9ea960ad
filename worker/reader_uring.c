#include "worker/reader.h"

#include <errno.h>
#include <liburing.h>
#include <stdlib.h>

struct uring_reader {
    struct reader reader;
    struct io_uring ring;
};

static void uring_submit(struct reader *reader, struct read *read)
{
    /* The ring has an entry for every read that may be in flight. */
    struct io_uring_sqe *entry = io_uring_get_sqe(&((struct uring_reader *)reader)->ring);
    io_uring_prep_read(entry, read->fd, read->data + read->done,
                       (unsigned)(read->size - read->done), read->offset + read->done);
    io_uring_sqe_set_data(entry, read);
}

static struct read *uring_reap(struct reader *reader)
{
    struct io_uring *ring = &((struct uring_reader *)reader)->ring;
    for (;;) {
        /* Entries that the kernel does not take now stay in the ring for the next call. */
        if (io_uring_sq_ready(ring) > 0)
            io_uring_submit(ring);
        struct io_uring_cqe *completion;
        if (io_uring_peek_cqe(ring, &completion) != 0)
            return NULL;
        struct read *read = io_uring_cqe_get_data(completion);
        bool finished = read_account(read, completion->res);
        io_uring_cqe_seen(ring, completion);
        if (finished)
            return read;
        uring_submit(reader, read);
    }
}

static void uring_free(struct reader *reader)
{
    io_uring_queue_exit(&((struct uring_reader *)reader)->ring);
    free(reader);
}

/* Kernels before 5.6 have rings but no plain read, and a sandbox may allow only the set-up. */
static int check_ring(struct io_uring *ring)
{
    struct io_uring_probe *probe = io_uring_get_probe_ring(ring);
    bool can_read = probe && io_uring_opcode_supported(probe, IORING_OP_READ);
    io_uring_free_probe(probe);
    if (!can_read)
        return -ENOSYS;
    io_uring_prep_nop(io_uring_get_sqe(ring));
    int result = io_uring_submit_and_wait(ring, 1);
    if (result > 0)
        io_uring_cq_advance(ring, 1);
    return result;
}

struct reader *uring_reader_new(struct error *err)
{
    struct uring_reader *uring = calloc(1, sizeof *uring);
    int result = uring ? io_uring_queue_init(READER_MAX_IN_FLIGHT, &uring->ring, 0) : -ENOMEM;
    if (result == 0) {
        result = check_ring(&uring->ring);
        if (result < 0)
            io_uring_queue_exit(&uring->ring);
    }
    if (result < 0) {
        error_errno(err, -result, "the kernel's ring for reads is refused");
        free(uring);
        return NULL;
    }
    uring->reader =
        (struct reader){"io_uring", uring->ring.ring_fd, uring_submit, uring_reap, uring_free};
    return &uring->reader;
}
