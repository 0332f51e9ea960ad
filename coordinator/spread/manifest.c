#include "coordinator/spread/manifest.h"

#include "engine/base/json.h"
#include "engine/formats/safetensors.h"

#include <ctype.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

/* The second has draft banks. A model without them is written in the first. */
#define MANIFEST_FORMAT 2

static const char *const added_keys[EXTRA_COUNT] = {
    [EXTRA_DRAFTER] = "drafter_checksum", [EXTRA_VISION] = "tower_checksum"};

bool manifest_folder(const char *name, struct path *folder, struct error *err)
{
    size_t size = 0;
    while (isalnum((unsigned char)name[size]) ||
           (size > 0 && name[size] && strchr("._-", name[size])))
        size++;
    if (size == 0 || name[size] || size > MAX_NAME_BYTES)
        return error_set(err, ERROR_USAGE,
                         "'%.200s' cannot name a spread model: use up to %d letters, digits, dots, "
                         "dashes and underscores, starting with a letter or digit",
                         name, MAX_NAME_BYTES);
    struct path home;
    return path_home(&home, err) && path_format(folder, err, "%s/models/%s", home.text, name);
}

bool manifest_exists(const char *folder)
{
    struct path path;
    struct error ignored;
    return path_format(&path, &ignored, "%s/" MANIFEST_FILE, folder) && path_exists(path.text);
}

static uint32_t read_u32(const struct json *value)
{
    int64_t number = json_int(value, -1);
    return number >= 0 && number < UINT32_MAX ? (uint32_t)number : UINT32_MAX;
}

static bool read_bank(const struct json *entry, struct bank *bank, struct error *err)
{
    const struct json *limits = json_get(entry, "limits");
    *bank = (struct bank){
        .n_experts = read_u32(json_get(entry, "experts")),
        .hidden = read_u32(json_get(entry, "hidden")),
        .table_rows = (uint64_t)json_int(json_get(entry, "table_rows"), 0),
        .width = read_u32(json_get(entry, "width")),
        .activation = {read_u32(json_get(entry, "activation")),
                       (float)json_number(json_at(limits, 0), 0),
                       (float)json_number(json_at(limits, 1), 0)},
    };
    for (size_t which = 0; which < EXPERT_MATRIX_COUNT; which++)
        bank->types[which] = read_u32(json_at(json_get(entry, "types"), which));
    return bank_check(bank, err);
}

static bool read_workers(const struct json *list, struct roster *roster, struct error *err)
{
    for (size_t i = 0; i < json_count(list); i++)
        if (!roster_add(roster, json_string(json_at(list, i), ""), err))
            return false;
    return true;
}

static bool read_copies(struct manifest *manifest, const struct json *root)
{
    const struct json *ids = json_get(root, "copy_ids"), *copies = json_get(root, "copies");
    manifest->n_copies = copies ? read_u32(copies) : 1;
    manifest->n_stored_copies = 1 + json_count(ids);
    for (size_t copy = 1; copy < manifest->n_stored_copies; copy++)
        if (json_id(json_at(ids, copy - 1)) != copy_id(manifest->spread_id, copy))
            return false;
    return manifest->n_copies >= 1 && manifest->n_copies <= manifest->n_stored_copies &&
           manifest->n_stored_copies <= MAX_COPIES;
}

static bool read_fields(struct manifest *manifest, const struct json *root, struct error *err)
{
    const struct json *shares = json_get(root, "shares"), *banks = json_get(root, "banks");
    int64_t format = json_int(json_get(root, "format"), 0);
    if (format > MANIFEST_FORMAT)
        return error_set(err, ERROR_UNSUPPORTED,
                         "it has format %" PRId64
                         ", and this release reads up to %d; upgrade shimmer",
                         format, MANIFEST_FORMAT);
    snprintf(manifest->name, sizeof manifest->name, "%s", json_string(json_get(root, "name"), ""));
    manifest->spread_id = json_id(json_get(root, "id"));
    manifest->fingerprint = json_id(json_get(root, "fingerprint"));
    manifest->trunk_checksum = json_id(json_get(root, "trunk_checksum"));
    manifest->complete = json_flag(json_get(root, "complete"), false);
    manifest->is_adding = json_flag(json_get(root, "adding"), false);
    for (enum extra_kind kind = 0; kind < EXTRA_COUNT; kind++)
        manifest->added_checksums[kind] = json_id(json_get(root, added_keys[kind]));
    manifest->n_shares = json_count(shares);
    manifest->n_banks = json_count(banks);
    manifest->n_draft_banks = (size_t)json_int(json_get(root, "draft_banks"), 0);
    if (!path_format(&manifest->source, err, "%s", json_string(json_get(root, "source"), "")) ||
        !read_workers(json_get(root, "workers"), &manifest->workers, err))
        return false;
    manifest->n_staying = manifest->workers.count;
    if (format < 1 || !manifest->name[0] || !manifest->spread_id || manifest->n_staying == 0 ||
        manifest->n_shares > MAX_TARGETS || manifest->n_banks > MODEL_MAX_BANKS ||
        manifest->n_draft_banks > manifest->n_banks || !read_copies(manifest, root))
        return error_set(err, ERROR_INVALID, "a field is missing or out of range");
    for (size_t i = 0; i < manifest->n_shares; i++) {
        const struct json *share = json_at(shares, i);
        manifest->shares[i] = (struct drive_share){
            json_id(json_get(share, "drive")), json_number(json_get(share, "share"), -1),
            read_u32(json_get(share, "group")), json_number(json_get(share, "copy_share"), 0)};
    }
    for (size_t i = 0; i < manifest->n_banks; i++)
        if (!read_bank(json_at(banks, i), &manifest->banks[i], err))
            return false;
    if (!read_workers(json_get(root, "leaving"), &manifest->workers, err))
        return false;
    for (size_t i = 0; i < manifest->workers.count; i++)
        manifest->workers.ids[i] = json_id(json_at(json_get(root, "worker_ids"), i));
    return true;
}

struct manifest *manifest_load(const char *folder, struct error *err)
{
    struct path path;
    struct json *root =
        path_format(&path, err, "%s/" MANIFEST_FILE, folder) ? json_load(path.text, err) : NULL;
    if (!root)
        return NULL;
    struct manifest *manifest = calloc(1, sizeof *manifest);
    bool ok = manifest ? path_format(&manifest->folder, err, "%s", folder) &&
                             read_fields(manifest, root, err)
                       : error_no_memory(err, "it");
    json_free(root);
    if (ok)
        return manifest;
    error_context(err, "cannot use %s", path.text);
    err->kind = err->kind == ERROR_USAGE ? ERROR_INVALID : err->kind;
    free(manifest);
    return NULL;
}

struct manifest *manifest_load_named(const char *name, struct error *err)
{
    struct path folder;
    if (!manifest_folder(name, &folder, err))
        return NULL;
    if (manifest_exists(folder.text))
        return manifest_load(folder.text, err);
    error_set(err, ERROR_NOT_FOUND,
              "there is no spread model named %s; `shimmer status` lists them", name);
    return NULL;
}

static void write_workers(struct buffer *out, const char *key, const struct roster *roster,
                          size_t first, size_t end)
{
    buffer_printf(out, ",\n  \"%s\": [", key);
    for (size_t i = first; i < end; i++) {
        buffer_append_text(out, i > first ? ", " : "");
        json_append_string(out, roster->names[i], strlen(roster->names[i]));
    }
    buffer_append_text(out, "]");
}

static void write_worker_ids(struct buffer *out, const struct roster *roster)
{
    if (!roster_has_ids(roster))
        return;
    buffer_append_text(out, ",\n  \"worker_ids\": [");
    for (size_t i = 0; i < roster->count; i++)
        buffer_printf(out, "%s\"%016" PRIx64 "\"", i ? ", " : "", roster->ids[i]);
    buffer_append_text(out, "]");
}

static void write_additions(struct buffer *out, const struct manifest *manifest)
{
    if (manifest->is_adding)
        buffer_append_text(out, ",\n  \"adding\": true");
    for (enum extra_kind kind = 0; kind < EXTRA_COUNT; kind++)
        if (manifest->added_checksums[kind])
            buffer_printf(out, ",\n  \"%s\": \"%016" PRIx64 "\"", added_keys[kind],
                          manifest->added_checksums[kind]);
}

bool manifest_save(const struct manifest *manifest, struct error *err)
{
    struct buffer out = {0};
    buffer_printf(
        &out, "{\n  \"format\": %d,\n  \"name\": ", manifest->n_draft_banks ? MANIFEST_FORMAT : 1);
    json_append_string(&out, manifest->name, strlen(manifest->name));
    buffer_append_text(&out, ",\n  \"source\": ");
    json_append_string(&out, manifest->source.text, strlen(manifest->source.text));
    buffer_printf(&out,
                  ",\n  \"id\": \"%016" PRIx64 "\",\n  \"fingerprint\": \"%016" PRIx64 "\",\n"
                  "  \"trunk_checksum\": \"%016" PRIx64 "\",\n  \"complete\": %s",
                  manifest->spread_id, manifest->fingerprint, manifest->trunk_checksum,
                  manifest->complete ? "true" : "false");
    write_additions(&out, manifest);
    buffer_printf(&out, ",\n  \"copies\": %zu,\n  \"copy_ids\": [", manifest->n_copies);
    for (size_t copy = 1; copy < manifest->n_stored_copies; copy++)
        buffer_printf(&out, "%s\"%016" PRIx64 "\"", copy > 1 ? ", " : "",
                      copy_id(manifest->spread_id, copy));
    buffer_append_text(&out, "]");
    write_workers(&out, "workers", &manifest->workers, 0, manifest->n_staying);
    write_workers(&out, "leaving", &manifest->workers, manifest->n_staying,
                  manifest->workers.count);
    write_worker_ids(&out, &manifest->workers);
    buffer_append_text(&out, ",\n  \"shares\": [");
    for (size_t i = 0; i < manifest->n_shares; i++)
        buffer_printf(&out,
                      "%s\n    {\"drive\": \"%016" PRIx64
                      "\", \"share\": %.17g, \"group\": %zu, \"copy_share\": %.17g}",
                      i ? "," : "", manifest->shares[i].drive_id, manifest->shares[i].share,
                      manifest->shares[i].group, manifest->shares[i].copy_share);
    buffer_printf(&out, "\n  ],\n  \"draft_banks\": %zu,\n  \"banks\": [", manifest->n_draft_banks);
    for (size_t i = 0; i < manifest->n_banks; i++) {
        const struct bank *bank = &manifest->banks[i];
        buffer_printf(
            &out,
            "%s\n    {\"experts\": %u, \"hidden\": %u, \"width\": %u, \"types\": [%u, %u, "
            "%u], \"activation\": %u, \"limits\": [%.9g, %.9g], \"table_rows\": %" PRIu64 "}",
            i ? "," : "", bank->n_experts, bank->hidden, bank->width, bank->types[0],
            bank->types[1], bank->types[2], bank->activation.kind, bank->activation.gate_limit,
            bank->activation.up_limit, bank->table_rows);
    }
    buffer_append_text(&out, "\n  ]\n}\n");
    struct path path;
    bool ok = buffer_check(&out, MANIFEST_FILE, err) &&
              path_format(&path, err, "%s/" MANIFEST_FILE, manifest->folder.text) &&
              file_replace(path.text, out.data, out.size, err) &&
              folder_sync(manifest->folder.text, err);
    buffer_free(&out);
    return ok;
}

bool manifest_check_complete(const struct manifest *manifest, struct error *err)
{
    if (!manifest->complete)
        return error_set(err, ERROR_INVALID,
                         "%s is only partly spread; `shimmer spread %s` resumes where it stopped",
                         manifest->name, manifest->name);
    /* The record's banks are the drafter's too, so the model does not open without it. */
    struct path path;
    return !manifest->added_checksums[EXTRA_DRAFTER] ||
           (path_format(&path, err, "%s/" SAFETENSORS_ADDED_DRAFTER, manifest->folder.text) &&
            (path_exists(path.text) ||
             error_set(err, ERROR_NOT_FOUND,
                       "%.500s is missing; copy it with the rest of the folder, or run `shimmer "
                       "verify %s --repair`",
                       path.text, manifest->name)));
}

int manifest_lock(const char *folder, struct error *err)
{
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) {
        error_errno(err, errno, "cannot open %s", folder);
    } else if (flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        error_set(err, ERROR_IO, "another shimmer is changing %s; wait for it to end", folder);
        close(fd);
        return -1;
    }
    return fd;
}
