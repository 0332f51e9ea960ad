#include "coordinator/hub/pin.h"

#include "engine/base/file.h"
#include "engine/base/json.h"
#include "engine/base/lock.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#define PIN_VERSION 1

static bool pin_path(const char *store, const struct hub_name *name, struct path *path,
                     struct error *err)
{
    struct buffer segment = {0};
    hub_append_segment(&segment, name->revision);
    bool ok = buffer_check(&segment, "a path", err) &&
              path_format(path, err, "%s/pin-%s.json", store, buffer_text(&segment));
    buffer_free(&segment);
    return ok;
}

static bool read_pin(const struct json *pin, struct hub_listing *listing, struct error *err)
{
    int64_t version = json_int(json_get(pin, "version"), 0);
    if (version != PIN_VERSION)
        return error_set(err, ERROR_UNSUPPORTED, "it has version %" PRId64 ", not %d", version,
                         PIN_VERSION);
    const struct json *files = json_get(pin, "files");
    bool ok = hub_listing_set_commit(listing, json_string(json_get(pin, "commit"), ""), err);
    for (size_t i = 0; ok && i < json_count(files); i++) {
        const struct json *file = json_at(files, i);
        ok = hub_listing_add(listing, json_string(json_get(file, "name"), ""),
                             json_int(json_get(file, "size"), -1),
                             json_string(json_get(file, "hash"), ""), err);
    }
    return ok && hub_listing_finish(listing, err);
}

bool hub_pin_load(const char *store, const struct hub_name *name, struct hub_listing *listing,
                  struct error *err)
{
    struct path path;
    if (!pin_path(store, name, &path, err))
        return false;
    if (!path_exists(path.text))
        return error_set(err, ERROR_NOT_FOUND, "%s is missing", path.text);
    struct error cause;
    struct json *pin = json_load(path.text, &cause);
    bool ok = pin && read_pin(pin, listing, &cause);
    json_free(pin);
    return ok || error_set(err, ERROR_INVALID,
                           "cannot use the pin %s (%s); `shimmer pull --update` writes a new one",
                           path.text, cause.message);
}

static bool write_pin(const char *path, const struct hub_listing *listing, struct error *err)
{
    struct buffer text = {0};
    buffer_printf(&text, "{\"version\": %d, \"commit\": \"%s\", \"files\": [", PIN_VERSION,
                  listing->commit);
    for (size_t i = 0; i < listing->n_files; i++) {
        const struct hub_file *file = &listing->files[i];
        buffer_printf(&text, "%s\n  {\"name\": ", i ? "," : "");
        json_append_string(&text, file->name, strlen(file->name));
        buffer_printf(&text, ", \"size\": %" PRIu64 ", \"hash\": \"%s\"}", file->size, file->hash);
    }
    buffer_append_text(&text, "\n]}\n");
    bool ok = buffer_check(&text, path, err) && file_replace(path, text.data, text.size, err);
    buffer_free(&text);
    return ok;
}

bool hub_pin_replace(const char *store, const struct hub_name *name,
                     const struct hub_listing *listing, struct error *err)
{
    struct path path;
    return pin_path(store, name, &path, err) && folder_create(store, err) &&
           write_pin(path.text, listing, err) && folder_sync(store, err);
}

bool hub_pin_create(const char *store, const struct hub_name *name, struct hub_listing *listing,
                    struct error *err)
{
    struct path path, lock_path;
    if (!pin_path(store, name, &path, err) || !folder_create(store, err) ||
        !path_format(&lock_path, err, "%s/pin.lock", store))
        return false;
    int lock = file_open_locked(lock_path.text, err);
    if (lock < 0)
        return false;
    bool ok;
    if (path_exists(path.text)) {
        hub_listing_free(listing);
        ok = hub_pin_load(store, name, listing, err);
    } else {
        ok = hub_pin_replace(store, name, listing, err);
    }
    close(lock);
    return ok;
}
