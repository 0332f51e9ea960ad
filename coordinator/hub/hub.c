#include "coordinator/hub/hub.h"

#include "coordinator/hub/cache.h"
#include "coordinator/hub/download.h"
#include "coordinator/hub/pin.h"
#include "coordinator/hub/quant.h"
#include "coordinator/hub/ranges.h"
#include "engine/base/log.h"
#include "engine/formats/gguf/gguf.h"
#include "engine/formats/gguf/names.h"
#include "engine/formats/model_path.h"

#include <string.h>

struct repository {
    struct hub_name name;
    struct path store; /* its pins, and a folder for each commit */
    struct hub_listing listing;
    struct http *http; /* NULL until a request is due */
};

static bool repository_open(struct repository *repo, const char *model, struct error *err)
{
    *repo = (struct repository){0};
    struct path home;
    return hub_name_parse(model, &repo->name, err) && path_home(&home, err) &&
           path_format(&repo->store, err, "%s/hub/%s/%s", home.text, repo->name.org,
                       repo->name.repo);
}

/* Returns `ok`, having named the model in the error if that is false. */
static bool repository_close(struct repository *repo, bool ok, struct error *err)
{
    hub_listing_free(&repo->listing);
    http_free(repo->http);
    return ok || error_context(err, "%s", repo->name.text);
}

static bool commit_folder(const struct repository *repo, const char *commit, struct path *folder,
                          struct error *err)
{
    return path_format(folder, err, "%s/%s", repo->store.text, commit);
}

static bool need_http(struct repository *repo, struct error *err)
{
    return repo->http || (repo->http = http_new(err));
}

static bool list_latest(struct repository *repo, struct error *err)
{
    return need_http(repo, err) &&
           hub_listing_fetch(repo->http, &repo->name, NULL, &repo->listing, err);
}

static bool select_files(struct repository *repo, unsigned groups, struct error *err)
{
    return *repo->name.quant ? hub_select_quant(&repo->listing, repo->name.quant, err) != NULL
                             : hub_select(&repo->listing, groups, err);
}

static bool is_complete(struct repository *repo, unsigned groups, const char *folder)
{
    return hub_folder_is_complete(&repo->listing, repo->name.quant, groups, folder);
}

/* Pins the commit that the Hugging Face cache holds. The Hub is asked for its listing, as a cache
 * may lack optional files such as generation_config.json; if the Hub cannot say, the cache is taken
 * as it is and no pin is written. */
static void adopt_cached(struct repository *repo)
{
    struct hub_listing full = {0};
    struct error why_not;
    bool ok = need_http(repo, &why_not);
    if (ok) {
        http_set_retries(repo->http, false);
        ok = hub_listing_fetch(repo->http, &repo->name, repo->listing.commit, &full, &why_not) &&
             hub_pin_create(repo->store.text, &repo->name, &full, &why_not);
        http_set_retries(repo->http, true);
    }
    if (ok) {
        hub_listing_free(&repo->listing);
        repo->listing = full;
    } else {
        log_debug("using the Hugging Face cache as it is: %s", why_not.message);
        hub_listing_free(&full);
    }
}

/* Settles the commit: the pinned one, else a cached one that has the groups, else the latest. */
static bool settle_commit(struct repository *repo, unsigned groups, struct error *err)
{
    if (hub_pin_load(repo->store.text, &repo->name, &repo->listing, err))
        return true;
    if (err->kind != ERROR_NOT_FOUND)
        return false;
    struct path snapshot;
    if (hub_cache_list(&repo->name, &repo->listing, &snapshot) &&
        (*repo->name.quant || hub_has_groups(&repo->listing, groups)) &&
        is_complete(repo, groups, snapshot.text)) {
        adopt_cached(repo);
        return true;
    }
    hub_listing_free(&repo->listing);
    /* A repository that cannot serve is not pinned, so that it works once its upload is over. */
    return list_latest(repo, err) && select_files(repo, groups, err) &&
           hub_pin_create(repo->store.text, &repo->name, &repo->listing, err);
}

static bool find_complete(struct repository *repo, unsigned groups, struct path *folder)
{
    struct error too_long;
    return (commit_folder(repo, repo->listing.commit, folder, &too_long) &&
            is_complete(repo, groups, folder->text)) ||
           (hub_cache_snapshot(&repo->name, repo->listing.commit, folder) &&
            is_complete(repo, groups, folder->text));
}

/* In two rounds, since the index says which shards there are. */
static bool download(struct repository *repo, unsigned groups, struct path *folder,
                     struct error *err)
{
    struct hub_listing *listing = &repo->listing;
    return commit_folder(repo, listing->commit, folder, err) && select_files(repo, groups, err) &&
           hub_download(&repo->http, &repo->name, listing, folder->text, err) &&
           hub_select_shards(listing, folder->text, err) &&
           hub_download(&repo->http, &repo->name, listing, folder->text, err);
}

/* Turns the path of a commit's folder into that of the GGUF model in it, if one is named. */
static bool enter_model(struct repository *repo, struct path *path, struct error *err)
{
    if (!*repo->name.quant)
        return true;
    const struct hub_file *file = hub_select_quant(&repo->listing, repo->name.quant, err);
    const struct path folder = *path;
    return file && path_format(path, err, "%s/%s", folder.text, file->name);
}

/* Takes the repository's listing. */
static struct source *open_ranges(struct repository *repo, struct error *err)
{
    struct hub_file gguf = {0};
    if (*repo->name.quant) {
        const struct hub_file *file = hub_select_quant(&repo->listing, repo->name.quant, err);
        if (!file)
            return NULL;
        gguf = *file;
    }
    if (!need_http(repo, err))
        return NULL;
    struct http *http = repo->http;
    repo->http = NULL;
    struct source *source = hub_ranges_open(http, &repo->name, &repo->listing, err);
    return source && *gguf.name ? gguf_open(source, gguf.name, err) : source;
}

/* Reads only a GGUF model's headers, and leaves the files that are made of them in a folder. */
static bool download_metadata(struct repository *repo, unsigned groups, struct path *folder,
                              struct error *err)
{
    struct path model;
    if (!commit_folder(repo, repo->listing.commit, &model, err) ||
        !enter_model(repo, &model, err) || !path_format(folder, err, "%s.metadata", model.text))
        return false;
    struct source *source = open_ranges(repo, err);
    bool ok = source && folder_create(folder->text, err);
    for (size_t i = 0; ok && i < source->n_files; i++)
        if (source->files[i].is_made && hub_file_is_in(source->files[i].name, groups))
            ok = source_save(source, source->files[i].name, JSON_MAX_FILE_BYTES, folder->text, err);
    source_close(source);
    return ok;
}

/* The GGUF model, by ranges. NULL if nothing near it can be a side file, or it cannot be read,
 * which its download or its use will tell. */
static struct source *open_with_neighbours(struct repository *repo)
{
    struct hub_listing *listing = &repo->listing;
    struct error err;
    const struct hub_file *part = hub_select_quant(listing, repo->name.quant, &err);
    bool has_neighbours = false;
    for (size_t i = 0; part && i < listing->n_files; i++)
        has_neighbours |= gguf_nearness(part->name, listing->files[i].name) != GGUF_FAR;
    if (!has_neighbours)
        return NULL;
    struct repository probe = {.name = repo->name};
    struct source *source =
        hub_listing_copy(&probe.listing, listing, &err) ? open_ranges(&probe, &err) : NULL;
    repository_close(&probe, true, &err);
    return source;
}

static bool download_one(struct repository *repo, const char *name, struct error *err)
{
    struct hub_listing *listing = &repo->listing;
    for (size_t i = 0; i < listing->n_files; i++)
        listing->files[i].is_wanted = strcmp(listing->files[i].name, name) == 0;
    struct path folder;
    return commit_folder(repo, listing->commit, &folder, err) &&
           hub_download(&repo->http, &repo->name, listing, folder.text, err);
}

/* Returns whether any is here now. The model runs without them, so a failure is only a warning. */
static bool download_sides(struct repository *repo)
{
    struct source *source = *repo->name.quant ? open_with_neighbours(repo) : NULL;
    bool has_any = false;
    for (enum gguf_side side = 0; source && side < GGUF_SIDE_COUNT; side++) {
        struct error err;
        const struct source_file *file = gguf_side_file(source, side, &err);
        if (file && download_one(repo, file->name, &err))
            has_any = true;
        else if (err.kind != ERROR_NONE)
            log_warning("going on without a side file (`shimmer pull --update` tries again): %s",
                        err.message);
    }
    source_close(source);
    return has_any;
}

static bool fetch(struct repository *repo, unsigned groups, struct path *path, struct error *err)
{
    if (find_complete(repo, groups, path))
        return enter_model(repo, path, err);
    if (*repo->name.quant && !(groups & FILES_WEIGHTS))
        return download_metadata(repo, groups, path, err);
    /* They go first, since the Hub is not asked about a model whose own parts are here. */
    download_sides(repo);
    return download(repo, groups, path, err) && enter_model(repo, path, err);
}

bool hub_fetch(const char *model, unsigned groups, struct path *folder, struct error *err)
{
    struct repository repo;
    if (!repository_open(&repo, model, err))
        return false;
    bool ok = settle_commit(&repo, groups, err) && fetch(&repo, groups, folder, err);
    return repository_close(&repo, ok, err);
}

static bool move_pin(struct repository *repo, const struct hub_listing *old, struct error *err)
{
    struct path from, to;
    if (!commit_folder(repo, old->commit, &from, err) ||
        !commit_folder(repo, repo->listing.commit, &to, err))
        return false;
    bool leaves_files =
        *old->commit && strcmp(from.text, to.text) != 0 && path_is_folder(from.text);
    if (leaves_files)
        hub_carry_over(old, from.text, &repo->listing, to.text);
    if (!hub_pin_replace(repo->store.text, &repo->name, &repo->listing, err))
        return false;
    log_info("%s is at commit %s", repo->name.text, repo->listing.commit);
    if (leaves_files) /* A running model, or another pin, may still use them. */
        log_info("the earlier commit stays in %s; delete it when you no longer need it", from.text);
    return true;
}

bool hub_update(const char *model, struct error *err)
{
    struct repository repo;
    if (!repository_open(&repo, model, err))
        return false;
    struct hub_listing old = {0};
    struct error unusable;
    if (!hub_pin_load(repo.store.text, &repo.name, &old, &unusable))
        hub_listing_free(&old);
    bool ok = list_latest(&repo, err) && select_files(&repo, FILES_ALL, err) &&
              move_pin(&repo, &old, err);
    hub_listing_free(&old);
    /* The model joins its side files, also if the Hugging Face cache has it. */
    struct path folder;
    ok = ok && (!download_sides(&repo) || download(&repo, FILES_ALL, &folder, err));
    return repository_close(&repo, ok, err);
}

static struct source *open_source(struct repository *repo, struct error *err)
{
    struct path folder;
    if (!settle_commit(repo, FILES_ALL, err))
        return NULL;
    if (!find_complete(repo, FILES_ALL, &folder))
        return open_ranges(repo, err);
    return enter_model(repo, &folder, err) ? model_path_open(folder.text, err) : NULL;
}

struct source *hub_open_source(const char *model, struct error *err)
{
    struct repository repo;
    if (!repository_open(&repo, model, err))
        return NULL;
    struct source *source = open_source(&repo, err);
    repository_close(&repo, source != NULL, err);
    return source;
}
