#include "worker/reader.h"

#include "engine/base/drive_file.h"
#include "engine/base/log.h"

#include <errno.h>

struct reader *reader_new(struct error *err)
{
    struct reader *reader = uring_reader_new(err);
    if (reader)
        return reader;
    log_debug("%s", err->message);
    return thread_reader_new(err);
}

void reader_free(struct reader *reader)
{
    if (reader)
        reader->free(reader);
}

bool read_account(struct read *read, int64_t result)
{
    if (result == -EINTR || result == -EAGAIN)
        return false;
    read->error = result < 0 ? (int)-result : 0;
    if (result < 0 || read->done + (size_t)result >= read->needed)
        return true;
    /* A direct read can resume only on a block boundary; less than a block is the file's end. */
    size_t whole_blocks = (size_t)result / DRIVE_ALIGNMENT * DRIVE_ALIGNMENT;
    read->done += whole_blocks;
    if (whole_blocks == 0)
        read->error = READ_ENDED_EARLY;
    return whole_blocks == 0;
}

bool read_check(int error, const char *path, struct error *err)
{
    if (error == READ_ENDED_EARLY)
        return error_set(err, ERROR_IO, "%s ends early: it was cut short while in use", path);
    return !error || error_errno(err, error, "cannot read %s", path);
}
