/* The files that Shimmer itself writes. The first byte chooses which, and whether their checksums
 * and sizes are put right, as they must be for the rest of a file to be looked at. */
#include "coordinator/scheduler/state_file.h"
#include "coordinator/spread/manifest.h"
#include "engine/base/hash.h"
#include "engine/formats/slice.h"
#include "tests/fuzz/fuzz.h"
#include "worker/hot_set.h"
#include "worker/store/bank_file.h"
#include "worker/store/shelf_stored.h"

#include <fcntl.h>
#include <unistd.h>

#define SPREAD_ID 1
#define MODEL_FOLDER "store/0000000000000001"
#define POSITIONS 64

static struct path store_path;
static struct store store;
static struct cache cache;
static struct model *hybrid; /* has both fixed and paged regions */

void fuzz_prepare(void)
{
    struct error err;
    store_path = scratch_path("store");
    struct text_list paths = {.items = {store_path.text}, .count = 1};
    MUST(store_open(&store, &paths, -1, &err), &err);
    MUST(folder_create(scratch_path(MODEL_FOLDER).text, &err), &err);
    struct source *source = source_open_folder(fixture_path("qwen3_5_moe-text").text, &err);
    MUST(source && (hybrid = model_open(source, &(struct model_request){0}, &err)), &err);
}

static void write_summed(const char *name, const char *magic, uint64_t seed, struct input body,
                         bool mends)
{
    struct buffer file = {0};
    if (mends) {
        buffer_append_text(&file, magic);
        buffer_append(&file, &(uint64_t){hash_bytes(seed, body.bytes, body.size)}, 8);
    }
    buffer_append(&file, body.bytes, body.size);
    scratch_write(name, (struct input){file.data, file.size});
    buffer_free(&file);
}

static void append_padded(struct buffer *out, struct input *input, size_t size)
{
    struct input taken = take_bytes(input, size);
    char *room = buffer_extend(out, size);
    REQUIRE(room);
    memcpy(memset(room, 0, size), taken.bytes, taken.size);
}

/* `index` is the sets of slices, and then the records' checksums. The records are holes. */
static void write_bank(const struct bank *bank, struct input index)
{
    struct buffer file = {0};
    buffer_append_text(&file, "SHMRBNK1");
    buffer_append(&file, (uint64_t[]){SPREAD_ID, (uint64_t)bank->n_experts << 32, 0}, 24);
    size_t start = file.size, sets_bytes = bank->n_experts * sizeof(uint64_t);
    size_t sums_bytes = 0, records_bytes = 0;
    append_padded(&file, &index, sets_bytes);
    for (size_t expert = 0; expert < bank->n_experts; expert++) {
        uint64_t slices = ((uint64_t *)(file.data + start))[expert] & bank_all_slices(bank);
        sums_bytes += slices_count(slices) * sizeof(uint64_t);
        records_bytes += slice_records_bytes(bank, slices);
    }
    append_padded(&file, &index, sums_bytes);
    const char *sets = file.data + start;
    uint64_t checksum = hash_bytes(hash_bytes(0, sets, sets_bytes), sets + sets_bytes, sums_bytes);
    memcpy(file.data + start - sizeof checksum, &checksum, sizeof checksum);
    scratch_write(MODEL_FOLDER "/bank-0000", (struct input){file.data, file.size});
    off_t size = (off_t)(round_up(file.size, SLICE_RECORD_ALIGNMENT) + records_bytes);
    REQUIRE(truncate(scratch_path(MODEL_FOLDER "/bank-0000").text, size) == 0 || errno == EFBIG);
    buffer_free(&file);
}

static void read_bank(const struct stored_model *model, struct arena *arena)
{
    struct error err = {0};
    struct bank_file file;
    if (!explained(bank_file_open(&file, model, 0, false, arena, &err), &err))
        return;
    size_t expert = file.bank->n_experts - 1;
    uint64_t slices = file.slices[expert];
    if (slices && slice_record_bytes(file.bank, 0) <= MIB) {
        size_t slice = slices_pop(&slices);
        uint8_t *record = arena_alloc(arena, slice_record_bytes(file.bank, slice), 1);
        explained(bank_file_read(&file, expert, slice, record, &err), &err);
    }
    bank_file_close(&file);
}

static void read_hot_set(struct shelf *shelf, struct input records, bool mends)
{
    write_summed("hot", "SHMRHOT1", shelf->fingerprint, records, mends);
    shelf->hot_path = scratch_path("hot");
    cache_init(&cache, MIB);
    struct buffer found = {0};
    hot_set_load(shelf, &cache, &found);
    for (size_t i = 0; i < found.size / sizeof(struct piece *); i++) {
        const struct piece *piece = ((struct piece **)found.data)[i];
        REQUIRE(piece >= shelf->pieces && piece < shelf->pieces + shelf->n_pieces && piece->slices);
    }
    buffer_free(&found);
}

/* Parts: the model file, the first bank's index, and the hot set. */
static void try_store(struct input *input, unsigned mends)
{
    struct error err = {0};
    struct arena arena = {0};
    struct stored_model model;
    write_summed(MODEL_FOLDER "/model", "SHMRMDL1", 0, take_part(input), mends & 1);
    if (explained(store_load_model(&store, 0, SPREAD_ID, &arena, &model, &err), &err)) {
        if (mends & 2)
            write_bank(&model.banks[0], take_part(input));
        else
            scratch_write(MODEL_FOLDER "/bank-0000", take_part(input));
        read_bank(&model, &arena);
        struct shelf *shelf = shelf_open_stored(&store, SPREAD_ID, &err);
        if (explained(shelf, &err))
            read_hot_set(shelf, *input, mends & 4);
        shelf_close(shelf);
    }
    MUST(store_describe_drive(&store, 0, &arena, &err), &err);
    arena_free(&arena);
}

static void try_manifest(struct input *input, unsigned mends)
{
    (void)mends;
    struct error err = {0};
    scratch_write(MANIFEST_FILE, *input);
    struct manifest *manifest = manifest_load(scratch_path("").text, &err);
    if (explained(manifest, &err))
        MUST(manifest_save(manifest, &err), &err);
    free(manifest);
}

static void use_state(struct sequence *sequence, size_t position)
{
    struct error err;
    struct sequence *copy = sequence_new(hybrid, POSITIONS, &err);
    MUST(copy, &err);
    position %= sequence->tokens.count + 1;
    sequence_copy(copy, sequence, position);
    sequence_rewind(sequence, position);
    REQUIRE(copy->tokens.count == sequence->tokens.count && copy->tokens.count <= position);
    sequence_trim(sequence);
    sequence_free(copy);
}

/* A position to go back to, and the file. */
static void try_state(struct input *input, unsigned mends)
{
    struct error err = {0};
    struct state_header header = {0}, written;
    size_t position = take_byte(input);
    scratch_write("state", *input);
    int fd = open(scratch_path("state").text, O_RDWR | O_CLOEXEC);
    if (mends) {
        memcpy(&header, input->bytes, min_size(input->size, sizeof header));
        header.header_checksum =
            hash_bytes(0, &header, offsetof(struct state_header, header_checksum));
        REQUIRE(pwrite(fd, &header, sizeof header, 0) > 0 && ftruncate(fd, GIB) == 0);
    }
    if (explained(state_file_read_header(fd, "state", &header, &err), &err) &&
        header.count <= POSITIONS) {
        int32_t ids[POSITIONS];
        explained(state_file_read_ids(fd, "state", &header, ids, &err), &err);
        struct sequence *sequence = sequence_new(hybrid, POSITIONS, &err);
        MUST(sequence, &err);
        /* What was read is written back, which gives it the right checksum. */
        explained(state_file_read(fd, "state", &header, sequence, &err), &err);
        MUST(state_file_write(fd, "state", 0, sequence, 0, &written, &err), &err);
        MUST(state_file_read_header(fd, "state", &header, &err), &err);
        MUST(state_file_read(fd, "state", &header, sequence, &err), &err);
        use_state(sequence, position);
        sequence_free(sequence);
    }
    close(fd);
}

void fuzz_one(struct input *input)
{
    static void (*const kinds[])(struct input *, unsigned) = {try_store, try_manifest, try_state};
    unsigned choice = take_byte(input);
    kinds[choice / 8 % COUNT_OF(kinds)](input, choice % 8);
}
