#include "coordinator/scheduler/prefix_cache.h"

#include "coordinator/scheduler/scheduler.h"
#include "engine/base/log.h"
#include "engine/models/images.h"

#include <stdlib.h>

#define MAX_IDLE 256
/* Fewer positions than this are computed about as soon as they are read back. */
#define LEAST_SAVED 32

struct entry {
    struct sequence *sequence;
    struct prefix_origin origin;
    bool on_loan, unsaved;
    bool is_branch; /* Prompts part here, so more than the next one will want it. */
    uint64_t bytes; /* while it is idle */
};

struct prefix_cache {
    const struct model *model;
    size_t context, n_slots;
    bool keeps_in_memory, has_fixed;
    uint64_t own_bytes;
    struct prefix_files *files; /* may be NULL */
    size_t count;
    struct entry entries[MAX_IDLE + SCHEDULER_MAX_SLOTS + 2]; /* the least recently used first */
};

struct prefix_cache *prefix_cache_open(const struct runner *runner, size_t n_slots,
                                       int64_t memory_bytes, int64_t disk_bytes, struct error *err)
{
    struct prefix_cache *cache = calloc(1, sizeof *cache);
    if (!cache) {
        error_no_memory(err, "the prefix cache");
        return NULL;
    }
    cache->model = runner->model;
    cache->context = runner->context;
    cache->n_slots = n_slots;
    cache->keeps_in_memory = memory_bytes != 0;
    cache->own_bytes = runner->prefix_bytes;
    for (size_t i = 0; i < runner->model->n_regions; i++)
        cache->has_fixed |= runner->model->regions[i].page_positions == 0;
    struct error why;
    if (disk_bytes != 0 &&
        !(cache->files = prefix_files_open(runner->model, runner->state_key, disk_bytes, &why)))
        log_warning("%s; conversations will not outlast a restart", why.message);
    return cache;
}

bool prefix_cache_is_on(const struct prefix_cache *cache)
{
    return cache && (cache->keeps_in_memory || cache->files);
}

/* Whether `whole` can serve every prompt that the sequence can. */
static bool covers(const struct prefix_cache *cache, struct prefix whole,
                   const struct sequence *sequence)
{
    const struct prefix part = prefix_of(sequence);
    return shared_positions(whole.ids, whole.count, part.ids, part.count) == part.count &&
           (!cache->has_fixed ||
            (whole.count == part.count && whole.first_wanted == part.first_wanted &&
             memcmp(whole.snapshots, part.snapshots, sizeof part.snapshots) == 0));
}

static void save(struct prefix_cache *cache, struct entry *entry)
{
    for (size_t i = 0; entry->unsaved && i < prefix_files_count(cache->files); i++)
        entry->unsaved = !covers(cache, *prefix_files_at(cache->files, i), entry->sequence);
    if (entry->unsaved)
        prefix_files_save(cache->files, entry->sequence, &entry->origin);
    entry->unsaved = false;
}

static struct entry take_out(struct prefix_cache *cache, struct entry *entry)
{
    struct entry taken = *entry;
    memmove(entry, entry + 1, (size_t)(cache->entries + --cache->count - entry) * sizeof *entry);
    return taken;
}

static void evict(struct prefix_cache *cache, struct entry *entry)
{
    save(cache, entry);
    sequence_free(take_out(cache, entry).sequence);
}

void prefix_cache_close(struct prefix_cache *cache)
{
    if (!cache)
        return;
    while (cache->count > 0)
        evict(cache, cache->entries);
    prefix_files_close(cache->files);
    free(cache);
}

uint64_t prefix_cache_memory_bytes(const struct prefix_cache *cache)
{
    uint64_t bytes = 0;
    for (const struct entry *entry = cache->entries; entry < cache->entries + cache->count; entry++)
        bytes += entry->on_loan ? 0 : entry->bytes;
    return bytes;
}

uint64_t prefix_cache_disk_bytes(const struct prefix_cache *cache)
{
    return cache->files ? prefix_files_bytes(cache->files) : 0;
}

static size_t count_loans(const struct prefix_cache *cache)
{
    size_t n_loans = 0;
    for (size_t i = 0; i < cache->count; i++)
        n_loans += cache->entries[i].on_loan;
    return n_loans;
}

/* For idle states. One on loan may grow to the whole context. */
static uint64_t idle_room(const struct prefix_cache *cache, size_t n_loans)
{
    return cache->keeps_in_memory
               ? cache->own_bytes +
                     (cache->n_slots - n_loans) * sequence_bytes(cache->model, cache->context)
               : 0;
}

/* Evicts idle states other than `spared` until `n_loans` and `more_bytes` of new idle state fit. */
static void make_room(struct prefix_cache *cache, size_t n_loans, uint64_t more_bytes,
                      const struct sequence *spared)
{
    for (struct entry *entry = cache->entries; entry < cache->entries + cache->count;) {
        if (cache->count - count_loans(cache) < MAX_IDLE &&
            prefix_cache_memory_bytes(cache) + more_bytes <= idle_room(cache, n_loans))
            return;
        if (entry->on_loan || entry->sequence == spared)
            entry++;
        else
            evict(cache, entry);
    }
}

size_t shared_positions(const int32_t *a, size_t a_count, const int32_t *b, size_t b_count)
{
    size_t count = 0;
    while (count < min_size(a_count, b_count) && a[count] == b[count])
        count++;
    return count;
}

size_t settled_positions(const struct tokens *prompt)
{
    size_t settled = prompt->count - min_size(prompt->count, UNSETTLED_TOKENS);
    /* An image is never spelled anew, and to resume inside one takes its whole tower. */
    for (size_t at = settled; at + 1 < prompt->count; at++)
        if (is_image_position(prompt->ids[at]))
            settled = at + 1;
    return settled;
}

/* How much of a prompt a state serves, given the positions that they share. */
static size_t count_usable(const struct prefix_cache *cache, const struct prefix *prefix,
                           const struct tokens *prompt, size_t n_shared)
{
    if (prefix->count > cache->context)
        return 0;
    if (!cache->has_fixed ||
        (n_shared == prefix->count &&
         prefix->first_wanted < max_size(prefix->count, settled_positions(prompt))))
        return n_shared;
    size_t n_usable = 0;
    for (size_t i = 0; i < SEQUENCE_SNAPSHOTS; i++)
        if (prefix->snapshots[i] <= n_shared)
            n_usable = max_size(n_usable, prefix->snapshots[i]);
    return n_usable;
}

struct match {
    size_t n_usable, index;
    bool on_disk;
    size_t n_shared; /* with any state */
};

static struct match find_best(const struct prefix_cache *cache, const struct tokens *prompt)
{
    struct match best = {0};
    size_t n_files = cache->files ? prefix_files_count(cache->files) : 0, to_beat = 0;
    /* The latest states in memory, then the files, which have to serve clearly more. */
    for (size_t i = 0; prefix_cache_is_on(cache) && i < cache->count + n_files; i++) {
        bool on_disk = i >= cache->count;
        size_t index = on_disk ? i - cache->count : cache->count - 1 - i;
        const struct prefix prefix = on_disk ? *prefix_files_at(cache->files, index)
                                             : prefix_of(cache->entries[index].sequence);
        size_t n_shared =
            shared_positions(prefix.ids, prefix.count, prompt->ids, prompt->count - 1);
        size_t n_usable = count_usable(cache, &prefix, prompt, n_shared);
        to_beat += i == cache->count ? LEAST_SAVED - 1 : 0;
        if (n_usable > to_beat) {
            best = (struct match){n_usable, index, on_disk, best.n_shared};
            to_beat = n_usable;
        }
        best.n_shared = max_size(best.n_shared, n_shared);
    }
    return best;
}

size_t prefix_cache_peek(const struct prefix_cache *cache, const struct tokens *prompt,
                         size_t *n_shared)
{
    struct match best = find_best(cache, prompt);
    *n_shared = best.n_shared;
    return best.n_usable;
}

/* A state that loses more than the opening of an answer is another conversation from here on, and
 * leaves its file to the old one. */
static struct sequence *lend(struct prefix_cache *cache, struct entry entry, size_t count)
{
    if (entry.sequence->tokens.count > count + UNSETTLED_TOKENS) {
        save(cache, &entry);
        entry.origin = (struct prefix_origin){0};
    }
    sequence_rewind(entry.sequence, count);
    entry.origin.n_same = min_size(entry.origin.n_same, count);
    entry.on_loan = true;
    entry.is_branch = false;
    cache->entries[cache->count++] = entry;
    make_room(cache, count_loans(cache), 0, NULL);
    return entry.sequence;
}

struct sequence *prefix_cache_borrow(struct prefix_cache *cache, const struct tokens *prompt,
                                     struct error *err)
{
    size_t n_loans = count_loans(cache) + 1;
    struct match best;
    struct entry fresh = {0};
    while ((best = find_best(cache, prompt)).on_disk) {
        if (!(fresh.sequence = sequence_new(cache->model, cache->context, err)))
            return NULL;
        /* Saving an evicted state would change the list of files, so room is made afterwards. */
        if (prefix_files_load(cache->files, best.index, fresh.sequence, &fresh.origin))
            return lend(cache, fresh, best.n_usable);
        sequence_free(fresh.sequence);
    }
    struct entry *entry = &cache->entries[best.index];
    const struct sequence *source = best.n_usable ? entry->sequence : NULL;
    if (source && !entry->on_loan &&
        ((!entry->is_branch && source->tokens.count <= best.n_usable + UNSETTLED_TOKENS) ||
         entry->bytes > idle_room(cache, n_loans)))
        return lend(cache, take_out(cache, entry), best.n_usable);
    if (source && entry->is_branch) {
        const struct entry latest = take_out(cache, entry);
        cache->entries[cache->count++] = latest;
    }
    make_room(cache, n_loans, 0, source);
    fresh = (struct entry){sequence_new(cache->model, cache->context, err)};
    if (!fresh.sequence)
        return NULL;
    if (source)
        sequence_copy(fresh.sequence, source, best.n_usable);
    return lend(cache, fresh, best.n_usable);
}

static void add_idle(struct prefix_cache *cache, struct entry added)
{
    size_t count = added.sequence->tokens.count;
    if (count == 0) {
        sequence_free(added.sequence);
        return;
    }
    added.on_loan = false;
    added.bytes = sequence_bytes(cache->model, count);
    added.unsaved = cache->files && count >= LEAST_SAVED;
    added.origin.n_same = min_size(added.origin.n_same, count);
    for (struct entry *entry = cache->entries; entry < cache->entries + cache->count; entry++) {
        if (!entry->on_loan && covers(cache, prefix_of(entry->sequence), added.sequence)) {
            sequence_free(added.sequence);
            entry->is_branch |= added.is_branch;
            added = take_out(cache, entry);
            break;
        }
    }
    cache->entries[cache->count++] = added;
    make_room(cache, count_loans(cache), 0, NULL);
}

void prefix_cache_give_back(struct prefix_cache *cache, struct sequence *sequence)
{
    struct entry *entry = cache->entries;
    while (entry->sequence != sequence)
        entry++;
    sequence_trim(sequence);
    add_idle(cache, take_out(cache, entry));
}

void prefix_cache_keep_copy(struct prefix_cache *cache, const struct sequence *sequence)
{
    uint64_t bytes = sequence_bytes(cache->model, sequence->tokens.count);
    if (bytes > idle_room(cache, count_loans(cache)))
        return;
    make_room(cache, count_loans(cache), bytes, NULL);
    struct error ignored;
    struct sequence *copy = sequence_new(cache->model, cache->context, &ignored);
    if (!copy)
        return;
    sequence_copy(copy, sequence, sequence->tokens.count);
    add_idle(cache, (struct entry){copy, .is_branch = true});
}

void prefix_cache_save_one(struct prefix_cache *cache)
{
    for (struct entry *entry = cache->entries; entry < cache->entries + cache->count; entry++) {
        if (!entry->on_loan && entry->unsaved) {
            save(cache, entry);
            return;
        }
    }
}
