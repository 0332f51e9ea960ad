/* Both readers, on a real file, and how a read that comes back short is resumed. */
#include "engine/base/drive_file.h"
#include "tests/support/numbers.h"
#include "worker/reader.h"

#include <errno.h>
#include <poll.h>

#define BLOCK ((size_t)DRIVE_ALIGNMENT)
#define TAIL 100
#define FILE_BYTES (READER_MAX_IN_FLIGHT * BLOCK + TAIL)

static uint8_t content[FILE_BYTES];
static _Alignas(DRIVE_ALIGNMENT) uint8_t landed[READER_MAX_IN_FLIGHT][BLOCK];
static struct drive_file file;

static int open_file(void **state)
{
    (void)state;
    char path[] = "/tmp/shimmer-reader-XXXXXX";
    for (size_t i = 0; i < FILE_BYTES; i++)
        content[i] = (uint8_t)random_below(256);
    int fd = mkstemp(path);
    struct error err;
    bool ok = write(fd, content, FILE_BYTES) == FILE_BYTES && drive_file_open(&file, path, &err);
    close(fd);
    unlink(path);
    return !ok;
}

static int close_file(void **state)
{
    (void)state;
    drive_file_close(&file);
    return 0;
}

static struct read *await(struct reader *reader)
{
    struct read *read;
    while (!(read = reader->reap(reader))) {
        int n_ready = poll(&(struct pollfd){reader->ready_fd, POLLIN}, 1, 30000);
        assert_true(n_ready == 1 || (n_ready < 0 && errno == EINTR));
    }
    return read;
}

static int error_of(struct reader *reader, struct read read)
{
    reader->submit(reader, &read);
    assert_ptr_equal(await(reader), &read);
    return read.error;
}

static void check_reader(struct reader *reader)
{
    struct read reads[READER_MAX_IN_FLIGHT];
    memset(landed, 0, sizeof landed);
    for (size_t i = 0; i < READER_MAX_IN_FLIGHT; i++) {
        reads[i] = (struct read){file.fd, i * BLOCK, landed[i], BLOCK, BLOCK};
        reader->submit(reader, &reads[i]);
    }
    for (size_t i = 0; i < READER_MAX_IN_FLIGHT; i++)
        assert_int_equal(await(reader)->error, 0);
    assert_memory_equal(landed, content, sizeof landed);

    struct read last = {file.fd, sizeof landed - BLOCK, landed[0], 2 * BLOCK, BLOCK + TAIL};
    assert_int_equal(error_of(reader, last), 0);
    assert_memory_equal(landed, content + last.offset, last.needed);
    last.needed++;
    assert_int_equal(error_of(reader, last), READ_ENDED_EARLY);
    last.fd = -1;
    assert_int_equal(error_of(reader, last), EBADF);

    /* A descriptor that stayed readable would make an idle worker spin. */
    assert_null(reader->reap(reader));
    assert_int_equal(poll(&(struct pollfd){reader->ready_fd, POLLIN}, 1, 0), 0);
    reader_free(reader);
}

static void test_reads_through_io_uring(void **state)
{
    (void)state;
    struct error err;
    struct reader *reader = uring_reader_new(&err);
    if (reader)
        check_reader(reader);
    else
        skip();
}

static void test_reads_through_threads(void **state)
{
    (void)state;
    struct error err;
    struct reader *reader = thread_reader_new(&err);
    assert_non_null(reader);
    check_reader(reader);
}

static void test_short_read_is_resumed_on_a_block_boundary(void **state)
{
    (void)state;
    struct read read = {.size = 4 * BLOCK, .needed = 4 * BLOCK};
    assert_false(read_account(&read, -EINTR));
    assert_false(read_account(&read, BLOCK + 512));
    assert_false(read_account(&read, -EAGAIN));
    assert_int_equal(read.done, BLOCK);
    assert_true(read_account(&read, 3 * BLOCK));
    assert_int_equal(read.error, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_reads_through_io_uring),
        cmocka_unit_test(test_reads_through_threads),
        cmocka_unit_test(test_short_read_is_resumed_on_a_block_boundary),
    };
    return cmocka_run_group_tests(tests, open_file, close_file);
}
