#include "worker/store/probe.h"

#include "engine/base/arena.h"
#include "engine/base/drive_file.h"
#include "engine/base/file.h"
#include "engine/base/hash.h"
#include "engine/base/memory.h"
#include "engine/formats/slice.h"
#include "worker/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#define MAX_ROUNDS 64
#define ROUNDS_WANTED 6
#define FILE_BYTES_PER_S (128 * MIB) /* of scratch file, for each second of measuring */
#define READS_IN_FLIGHT 8
#define READ_BYTES (2 * MIB)
#define FIRST_ROUND_BYTES (256 * KIB)
/* More than most processors' caches. */
#define WEIGHT_BYTES (48 * MIB)
#define PROMPT_TOKENS 16

struct rounds {
    size_t count;
    double rates[MAX_ROUNDS];
};

static int compare_rates(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Quartiles: one round that met a hiccup says nothing about the drive. */
static void summarise(struct rounds *rounds, Wire__Probed *result)
{
    qsort(rounds->rates, rounds->count, sizeof *rounds->rates, compare_rates);
    result->slowest = rounds->rates[rounds->count / 4];
    result->median = rounds->rates[rounds->count / 2];
    result->fastest = rounds->rates[rounds->count - 1 - rounds->count / 4];
}

/* Sets `*size` to what was written in the time. The bytes do not compress or repeat. */
static bool write_scratch(const char *path, uint64_t *block, double seconds, size_t *size,
                          struct error *err)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_errno(err, errno, "cannot write %s", path);
    double deadline = clock_now_s() + seconds;
    uint64_t state = random_id() | 1;
    size_t written = 0;
    bool ok = true;
    while (ok && written < *size && (written == 0 || clock_now_s() < deadline)) {
        size_t step = min_size(*size - written, READS_IN_FLIGHT * READ_BYTES);
        for (size_t i = 0; i < step / sizeof *block; i++)
            block[i] = state = state * 6364136223846793005u + 1442695040888963407u;
        ok = file_write_at(fd, path, written, block, step, err) &&
             (fdatasync(fd) == 0 || error_errno(err, errno, "cannot write %s", path));
        posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
        written += step;
    }
    close(fd);
    *size = written;
    return ok;
}

/* Reads the file's first `size` bytes, several reads at a time. Returns 0 or an errno value. */
static int read_round(struct reader *reader, int fd, uint8_t *memory, size_t size)
{
    size_t step = min_size(READ_BYTES, round_up(size / READS_IN_FLIGHT + 1, DRIVE_ALIGNMENT));
    struct read reads[READS_IN_FLIGHT];
    size_t at = 0, n_unused = READS_IN_FLIGHT, n_in_flight = 0;
    int error = 0;
    while (at < size || n_in_flight > 0) {
        bool fresh = n_unused > 0 && at < size;
        struct read *read = fresh ? &reads[--n_unused] : reader->reap(reader);
        if (!read) {
            poll(&(struct pollfd){reader->ready_fd, POLLIN}, 1, 100);
            continue;
        }
        n_in_flight -= !fresh;
        if (!fresh && read->error) {
            error = read->error > 0 ? read->error : EIO;
            at = size;
        }
        if (at < size) {
            size_t length = min_size(step, size - at);
            *read = (struct read){.fd = fd,
                                  .offset = at,
                                  .data = memory + (size_t)(read - reads) * READ_BYTES,
                                  .size = length,
                                  .needed = length};
            reader->submit(reader, read);
            n_in_flight++;
            at += length;
        }
    }
    return error;
}

static bool time_reads(const struct drive_file *file, uint8_t *memory, size_t file_bytes,
                       double seconds, struct rounds *rounds, struct error *err)
{
    struct reader *reader = reader_new(err);
    if (!reader)
        return false;
    double deadline = clock_now_s() + seconds, round_s = seconds / ROUNDS_WANTED;
    size_t size = min_size(FIRST_ROUND_BYTES, file_bytes);
    int error = 0;
    while (!error && rounds->count < MAX_ROUNDS &&
           (rounds->count < 3 || clock_now_s() < deadline)) {
        posix_fadvise(file->fd, 0, 0, POSIX_FADV_DONTNEED);
        double started = clock_now_s();
        error = read_round(reader, file->fd, memory, size);
        double elapsed = clock_now_s() - started;
        /* Rounds grow until they are long enough to count. */
        if (elapsed < round_s / 2 && size < file_bytes)
            size = min_size(size * (elapsed < round_s / 4 ? 4 : 2), file_bytes);
        else
            rounds->rates[rounds->count++] = (double)size / elapsed;
    }
    reader_free(reader);
    return !error || error_errno(err, error, "cannot read %s", file->path);
}

bool probe_drive(const char *folder, double seconds, Wire__Probed *result, struct error *err)
{
    struct path path;
    uint64_t free_bytes;
    if (!path_format(&path, err, "%s/probe.tmp", folder) ||
        !folder_free_bytes(folder, &free_bytes, err))
        return false;
    size_t size = min_size((size_t)(seconds * FILE_BYTES_PER_S), free_bytes / 2);
    size = max_size(size / DRIVE_ALIGNMENT, 1) * DRIVE_ALIGNMENT;
    void *memory = pages_new(READS_IN_FLIGHT * READ_BYTES);
    if (!memory)
        return error_no_memory(err, "measuring a drive");
    pages_prefer_huge(memory, READS_IN_FLIGHT * READ_BYTES);
    struct drive_file file = {0};
    struct rounds rounds = {0};
    bool ok = write_scratch(path.text, memory, seconds, &size, err) &&
              drive_file_open(&file, path.text, err) &&
              time_reads(&file, memory, size, seconds, &rounds, err);
    drive_file_close(&file);
    unlink(path.text);
    pages_free(memory, READS_IN_FLIGHT * READ_BYTES);
    if (ok)
        summarise(&rounds, result);
    return ok;
}

/* Rates are in slices times tokens per second. */
static bool time_slices(struct compute *compute, const struct expert_batch *batch,
                        struct expert_run *runs, size_t n_runs, size_t n_tokens, double seconds,
                        struct rounds *rounds, struct error *err)
{
    for (size_t i = 0; i < n_runs; i++)
        runs[i].n_tokens = n_tokens;
    double deadline = clock_now_s() + seconds;
    while (rounds->count < MAX_ROUNDS && (rounds->count == 0 || clock_now_s() < deadline)) {
        double started = clock_now_s();
        if (!experts_accumulate(compute, batch, runs, n_runs, err))
            return false;
        rounds->rates[rounds->count++] = (double)(n_runs * n_tokens) / (clock_now_s() - started);
    }
    return true;
}

static bool measure_compute(struct compute *compute, const struct bank *bank, double seconds,
                            struct arena *arena, Wire__Probed *result, struct error *err)
{
    size_t record_bytes = slice_record_bytes(bank, 0);
    size_t n_runs = min_size(divide_up(WEIGHT_BYTES, record_bytes), 256);
    enum input_form form =
        expert_input_form(bank->types[EXPERT_GATE], bank->types[EXPERT_UP], false);
    /* Inputs of zero keep every product finite, whatever these bytes mean as weights. */
    const struct expert_batch batch = {
        .activation = bank->activation,
        .hidden = bank->hidden,
        .slice_width = bank_slice_width(bank),
        .n_rows = PROMPT_TOKENS,
        .form = form,
        .inputs = arena_alloc(arena, PROMPT_TOKENS, input_bytes(form, bank->hidden)),
        .sums = arena_alloc(arena, PROMPT_TOKENS, bank->hidden * sizeof(int64_t)),
    };
    uint8_t *records = arena_alloc(arena, n_runs, record_bytes);
    struct expert_run *runs = arena_alloc(arena, n_runs, sizeof *runs);
    if (arena->failed)
        return error_no_memory(err, "measuring the processors");
    memset(records, 0x3C, n_runs * record_bytes);
    uint32_t tokens[PROMPT_TOKENS];
    const float weights[PROMPT_TOKENS] = {0};
    for (uint32_t i = 0; i < PROMPT_TOKENS; i++)
        tokens[i] = i;
    for (size_t i = 0; i < n_runs; i++) {
        runs[i] = (struct expert_run){.tokens = tokens, .weights = weights};
        slice_view(bank, 0, records + i * record_bytes, runs[i].matrices);
    }
    struct rounds decode = {0}, prompt = {0};
    if (!time_slices(compute, &batch, runs, divide_up(n_runs, 4), PROMPT_TOKENS, seconds / 2,
                     &prompt, err) ||
        !time_slices(compute, &batch, runs, n_runs, 1, seconds / 2, &decode, err))
        return false;
    summarise(&prompt, result);
    result->has_products_per_s = true;
    result->products_per_s =
        result->median * EXPERT_MATRIX_COUNT * bank->hidden * (double)bank_slice_channels(bank, 0);
    for (size_t i = 0; i < decode.count; i++)
        decode.rates[i] *= (double)record_bytes;
    summarise(&decode, result);
    return true;
}

bool probe_compute(const char *isa, size_t n_threads, const struct bank *bank, double seconds,
                   Wire__Probed *result, struct error *err)
{
    struct arena arena = {0};
    struct compute *compute = compute_new(isa, n_threads, err);
    bool ok = compute && measure_compute(compute, bank, seconds, &arena, result, err);
    compute_free(compute);
    arena_free(&arena);
    return ok;
}
