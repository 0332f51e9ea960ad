#include "worker/store/store.h"

#include "engine/base/hash.h"
#include "engine/base/json.h"
#include "engine/base/log.h"
#include "engine/base/machine.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define STORE_FORMAT 1
#define MARKER_FILE "shimmer-store.json"
#define MODEL_MAGIC "SHMRMDL1"
#define MAX_MODELS 1024

struct model_header {
    char magic[8];
    uint64_t checksum; /* of the StoredModel message that follows */
};

/* Linked into place, so that of two workers that start together one id wins. */
static bool write_marker(const char *path, struct error *err)
{
    char text[80];
    struct path draft;
    uint64_t id = random_id() | 1;
    int size = snprintf(text, sizeof text, "{\"format\": %d, \"id\": \"%016" PRIx64 "\"}\n",
                        STORE_FORMAT, id);
    if (!path_format(&draft, err, "%s.%016" PRIx64, path, id) ||
        !file_replace(draft.text, text, (size_t)size, err))
        return false;
    /* Some filesystems have no links. */
    bool ok = link(draft.text, path) == 0 || errno == EEXIST || rename(draft.text, path) == 0 ||
              error_errno(err, errno, "cannot write %s", path);
    unlink(draft.text);
    return ok;
}

static bool open_drive(struct store_drive *drive, const char *folder, struct error *err)
{
    struct path path;
    if (!*folder)
        return error_set(err, ERROR_USAGE, "--store needs a folder");
    if (!folder_create(folder, err) || !path_format(&path, err, "%s/" MARKER_FILE, folder) ||
        (!path_exists(path.text) && !write_marker(path.text, err)))
        return false;
    struct json *marker = json_load(path.text, err);
    if (!marker)
        return error_context(err, "remove the store's marker to have it made again");
    int64_t format = json_int(json_get(marker, "format"), 0);
    *drive = (struct store_drive){folder, json_id(json_get(marker, "id")), device_id(folder)};
    json_free(marker);
    if (format > STORE_FORMAT)
        return error_set(err, ERROR_UNSUPPORTED,
                         "the store %s has format %" PRId64 ", and this release reads up to %d; "
                         "upgrade shimmer-worker",
                         folder, format, STORE_FORMAT);
    if (format < 1 || drive->id == 0)
        return error_set(err, ERROR_INVALID, "%s is damaged; remove it to have it made again",
                         path.text);
    return true;
}

bool store_open(struct store *store, const struct text_list *paths, int64_t room_bytes,
                struct error *err)
{
    if (paths->count > MAX_DRIVES)
        return error_set(err, ERROR_USAGE, "a worker has at most %d stores", MAX_DRIVES);
    *store = (struct store){.n_drives = paths->count, .room_bytes = room_bytes};
    for (size_t i = 0; i < paths->count; i++) {
        if (!open_drive(&store->drives[i], paths->items[i], err))
            return false;
        for (size_t other = 0; other < i; other++)
            if (store->drives[other].id == store->drives[i].id)
                return error_set(err, ERROR_USAGE, "%s and %s are the same store; give it once",
                                 paths->items[other], paths->items[i]);
    }
    return true;
}

bool store_model_folder(const struct store *store, size_t drive, uint64_t spread_id,
                        struct path *folder, struct error *err)
{
    return path_format(folder, err, "%s/%016" PRIx64, store->drives[drive].path, spread_id);
}

/* The banks after the first `n_original` are written as added ones. */
static bool write_model(const struct store *store, size_t drive, const Wire__StoredModel *model,
                        size_t n_original, struct error *err)
{
    Wire__StoredModel parted = *model;
    parted.has_draft_banks = false;
    parted.n_banks = n_original;
    parted.n_added_banks = model->n_banks - n_original;
    parted.added_banks = model->banks + n_original;
    struct buffer file = {0};
    struct model_header header;
    size_t size = wire__stored_model__get_packed_size(&parted);
    uint8_t *bytes = buffer_extend(&file, sizeof header + size);
    if (!bytes)
        return error_no_memory(err, "a model's description");
    wire__stored_model__pack(&parted, bytes + sizeof header);
    memcpy(header.magic, MODEL_MAGIC, sizeof header.magic);
    header.checksum = hash_bytes(0, bytes + sizeof header, size);
    memcpy(bytes, &header, sizeof header);
    struct path folder, path;
    bool ok = store_model_folder(store, drive, model->spread_id, &folder, err) &&
              folder_create(folder.text, err) && path_format(&path, err, "%s/model", folder.text) &&
              file_replace(path.text, file.data, file.size, err) && folder_sync(folder.text, err) &&
              folder_sync(store->drives[drive].path, err);
    buffer_free(&file);
    return ok;
}

static bool create_on_drive(const struct store *store, size_t drive, const Wire__StoredModel *model,
                            const struct bank *banks, struct arena *arena, struct error *err)
{
    struct stored_model stored;
    if (!store_load_model(store, drive, model->spread_id, arena, &stored, err))
        return write_model(store, drive, model, model->n_banks - model->draft_banks, err);
    if (stored.fingerprint != model->fingerprint)
        return error_set(err, ERROR_INVALID, "%s holds %s, not %.100s", stored.folder.text,
                         stored.name, model->name);
    if (!banks_are_equal(stored.banks, banks, min_size(stored.n_banks, model->n_banks)))
        return error_set(err, ERROR_INVALID,
                         "%s holds %s with another draft head; give the checkpoint that that one "
                         "came from",
                         stored.folder.text, stored.name);
    return model->n_banks <= stored.n_banks ||
           write_model(store, drive, model, stored.n_banks - stored.n_added_banks, err);
}

bool store_create_model(const struct store *store, const Wire__StoredModel *model,
                        struct error *err)
{
    struct arena arena = {0};
    const struct bank *banks = banks_from_wire(model, &arena, err);
    bool ok = banks && (model->draft_banks < model->n_banks ||
                        error_set(err, ERROR_INVALID, "a model needs banks besides its drafter's"));
    for (size_t drive = 0; ok && drive < store->n_drives; drive++)
        ok = create_on_drive(store, drive, model, banks, &arena, err);
    arena_free(&arena);
    return ok;
}

static Wire__StoredModel *unpack_model(const struct buffer *file)
{
    struct model_header header;
    if (file->size < sizeof header)
        return NULL;
    memcpy(&header, file->data, sizeof header);
    const uint8_t *bytes = (const uint8_t *)file->data + sizeof header;
    size_t size = file->size - sizeof header;
    if (memcmp(header.magic, MODEL_MAGIC, sizeof header.magic) != 0 ||
        header.checksum != hash_bytes(0, bytes, size))
        return NULL;
    return wire__stored_model__unpack(NULL, size, bytes);
}

bool store_load_model(const struct store *store, size_t drive, uint64_t spread_id,
                      struct arena *arena, struct stored_model *model, struct error *err)
{
    struct path path;
    struct buffer file = {0};
    bool ok = store_model_folder(store, drive, spread_id, &model->folder, err) &&
              path_format(&path, err, "%s/model", model->folder.text) &&
              file_read(path.text, 2 * MAX_HEADER_BYTES, &file, err);
    Wire__StoredModel *wire = ok ? unpack_model(&file) : NULL;
    buffer_free(&file);
    if (ok && (!wire || wire->spread_id != spread_id))
        ok = error_set(err, ERROR_INVALID, "%s is damaged; `shimmer spread` writes it again",
                       path.text);
    if (ok) {
        model->spread_id = spread_id;
        model->fingerprint = wire->fingerprint;
        model->name = arena_copy_text(arena, wire->name);
        model->n_banks = wire->n_banks + wire->n_added_banks;
        model->n_added_banks = wire->n_added_banks;
        model->banks = banks_from_wire(wire, arena, err);
        ok = model->banks && (model->name || error_no_memory(err, path.text));
    }
    wire__stored_model__free_unpacked(wire, NULL);
    return ok;
}

bool store_find_model(const struct store *store, uint64_t spread_id, struct arena *arena,
                      struct stored_model *model, struct error *err)
{
    size_t most_banks = 0;
    for (size_t drive = 0; drive < store->n_drives; drive++) {
        struct stored_model own;
        if (store_load_model(store, drive, spread_id, arena, &own, err) &&
            own.n_banks > most_banks) {
            *model = own;
            most_banks = own.n_banks;
        }
    }
    return most_banks > 0 || error_set(err, ERROR_NOT_FOUND, "it no longer holds this model");
}

bool store_remove_model(const struct store *store, uint64_t spread_id, struct error *err)
{
    for (size_t drive = 0; drive < store->n_drives; drive++) {
        struct path folder;
        if (!store_model_folder(store, drive, spread_id, &folder, err) ||
            !folder_remove(folder.text, err))
            return false;
    }
    return true;
}

/* What the files take on the drive, which for those with holes is less than their size. */
static uint64_t folder_bytes(const char *path)
{
    uint64_t bytes = 0;
    DIR *folder = opendir(path);
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        struct stat status;
        if (fstatat(dirfd(folder), entry->d_name, &status, 0) == 0 && S_ISREG(status.st_mode))
            bytes += min_size((size_t)status.st_blocks * 512, (size_t)status.st_size);
    }
    if (folder)
        closedir(folder);
    return bytes;
}

static Wire__Holding *describe_model(const struct store *store, size_t drive, const char *entry,
                                     struct arena *arena)
{
    struct stored_model model;
    struct error err;
    if (strspn(entry, "0123456789abcdef") != 16 || entry[16])
        return NULL;
    if (!store_load_model(store, drive, strtoull(entry, NULL, 16), arena, &model, &err)) {
        log_line(err.kind == ERROR_NOT_FOUND ? LOG_DEBUG : LOG_WARNING, "%s", err.message);
        return NULL;
    }
    Wire__Holding *holding = arena_alloc(arena, 1, sizeof *holding);
    if (!holding)
        return NULL;
    wire__holding__init(holding);
    holding->spread_id = model.spread_id;
    holding->fingerprint = model.fingerprint;
    holding->name = (char *)model.name;
    holding->bytes = folder_bytes(model.folder.text);
    return holding;
}

Wire__Drive *store_describe_drive(const struct store *store, size_t drive, struct arena *arena,
                                  struct error *err)
{
    const struct store_drive *own = &store->drives[drive];
    Wire__Drive *wire = arena_alloc(arena, 1, sizeof *wire);
    Wire__Holding **holdings = arena_alloc(arena, MAX_MODELS, sizeof(Wire__Holding *));
    if (!wire || !holdings) {
        error_no_memory(err, "a report");
        return NULL;
    }
    wire__drive__init(wire);
    wire->id = own->id;
    wire->device = own->device;
    wire->path = (char *)own->path;
    wire->holdings = holdings;
    DIR *folder = opendir(own->path);
    if (!folder) {
        error_errno(err, errno, "cannot list the store %s", own->path);
        return NULL;
    }
    uint64_t used = 0;
    for (const struct dirent *entry; wire->n_holdings < MAX_MODELS && (entry = readdir(folder));) {
        Wire__Holding *holding = describe_model(store, drive, entry->d_name, arena);
        if (holding) {
            holdings[wire->n_holdings++] = holding;
            used += holding->bytes;
        }
    }
    closedir(folder);
    wire->has_allowed_bytes = store->room_bytes >= 0;
    wire->allowed_bytes = (uint64_t)store->room_bytes - min_size((size_t)store->room_bytes, used);
    return folder_free_bytes(own->path, &wire->free_bytes, err) ? wire : NULL;
}
