#include "coordinator/spread/holders.h"

#include "engine/formats/slice.h"
#include "proto/banks.h"

#define MAX_HOLDERS ((size_t)MAX_WORKERS * MAX_DRIVES * MAX_COPIES)

static bool introduce_model(struct holders *holders, size_t n_workers, struct error *err)
{
    const struct manifest *manifest = holders->manifest;
    Wire__Bank *banks = arena_alloc(&holders->arena, manifest->n_banks, sizeof *banks);
    Wire__StoredModel model = WIRE__STORED_MODEL__INIT;
    model.fingerprint = manifest->fingerprint;
    model.name = (char *)manifest->name;
    model.draft_banks = (uint32_t)manifest->n_draft_banks;
    model.has_draft_banks = model.draft_banks > 0;
    model.banks = arena_alloc(&holders->arena, manifest->n_banks, sizeof(Wire__Bank *));
    if (holders->arena.failed)
        return error_no_memory(err, "the model's description");
    for (; model.n_banks < manifest->n_banks; model.n_banks++) {
        banks[model.n_banks] = bank_to_wire(&manifest->banks[model.n_banks]);
        model.banks[model.n_banks] = &banks[model.n_banks];
    }
    Wire__Request request = REQUEST_WITH(CREATE, create, &model);
    for (size_t copy = 0; copy < manifest->n_stored_copies; copy++) {
        model.spread_id = copy_id(manifest->spread_id, copy);
        for (size_t worker = 0; worker < n_workers; worker++)
            if (!links_ask(holders->links, worker, &request, NULL, 0, err))
                return false;
    }
    return links_await_all(holders->links, WIRE__REPLY__BODY_DONE, err);
}

Wire__ModelRef holders_model_ref(const struct holders *holders, size_t copy)
{
    Wire__ModelRef model = WIRE__MODEL_REF__INIT;
    model.spread_id = copy_id(holders->manifest->spread_id, copy);
    model.has_added_banks = model.added_banks = holders->manifest->n_draft_banks > 0;
    return model;
}

static bool take_inventory(struct holders *holders, size_t worker, size_t n_drives, size_t copy,
                           const struct message *message)
{
    const struct manifest *manifest = holders->manifest;
    size_t size = holders->first_expert[manifest->n_banks] * sizeof(uint64_t);
    bool is_short = message->payload_size != size * n_drives;
    if (is_short)
        size =
            holders->first_expert[manifest->n_banks - manifest->n_draft_banks] * sizeof(uint64_t);
    if (message->payload_size != size * n_drives)
        return false;
    for (struct holder *holder = holders->items; holder < holders->items + holders->count;
         holder++) {
        if (holder->worker == worker && holder->copy == copy) {
            memcpy(holder->held, message->payload + holder->drive * size, size);
            holder->lacks_draft_banks = is_short;
        }
    }
    return true;
}

static bool take_inventories(struct holders *holders, const struct survey *survey, size_t copy,
                             struct error *err)
{
    struct links *links = holders->links;
    Wire__ModelRef model = holders_model_ref(holders, copy);
    Wire__Request request = REQUEST_WITH(INVENTORY, inventory, &model);
    bool asked[MAX_WORKERS] = {false};
    for (size_t i = 0; i < holders->count; i++)
        asked[holders->items[i].worker] |=
            holders->items[i].copy == copy && holders->items[i].has_model;
    for (size_t worker = 0; worker < links->count; worker++)
        if (asked[worker] && !links_ask(links, worker, &request, NULL, 0, err))
            return false;
    while (links_are_awaited(links)) {
        size_t worker;
        struct message *message = links_await(links, WIRE__REPLY__BODY_DONE, &worker, err);
        if (!message)
            return false;
        bool fits = take_inventory(holders, worker, survey->workers[worker].report->n_drives, copy,
                                   message);
        message_free(message);
        if (!fits)
            return links_refuse_reply(links, worker, err);
    }
    return true;
}

static bool reports_model(const Wire__Drive *drive, uint64_t id)
{
    for (size_t i = 0; i < drive->n_holdings; i++)
        if (drive->holdings[i]->spread_id == id)
            return true;
    return false;
}

static void add_holders(struct holders *holders, const struct survey *survey, size_t first_worker,
                        size_t end_worker, bool introduced)
{
    const struct manifest *manifest = holders->manifest;
    for (size_t copy = 0; copy < manifest->n_stored_copies; copy++) {
        uint64_t id = copy_id(manifest->spread_id, copy);
        for (size_t worker = first_worker; worker < end_worker; worker++) {
            const Wire__Report *report = survey->workers[worker].report;
            for (size_t drive = 0; report && drive < report->n_drives; drive++)
                holders->items[holders->count++] = (struct holder){
                    worker, drive, copy, introduced || reports_model(report->drives[drive], id)};
        }
    }
}

bool holders_list(struct holders *holders, struct links *links, const struct survey *survey,
                  const struct manifest *manifest, size_t n_introduced, struct error *err)
{
    holders->links = links;
    holders->manifest = manifest;
    for (size_t bank = 0; bank < manifest->n_banks; bank++)
        holders->first_expert[bank + 1] =
            holders->first_expert[bank] + manifest->banks[bank].n_experts;
    holders->items = arena_alloc(&holders->arena, MAX_HOLDERS, sizeof *holders->items);
    if (holders->items) {
        add_holders(holders, survey, 0, n_introduced, true);
        add_holders(holders, survey, n_introduced, survey->n_workers, false);
    }
    size_t n_experts = holders->first_expert[manifest->n_banks];
    uint64_t *held = arena_alloc(&holders->arena, holders->count, n_experts * sizeof *held);
    if (holders->arena.failed)
        return error_no_memory(err, "the workers' inventories");
    for (size_t i = 0; i < holders->count; i++)
        holders->items[i].held = held + i * n_experts;
    if (!introduce_model(holders, n_introduced, err))
        return false;
    for (size_t copy = 0; copy < manifest->n_stored_copies; copy++)
        if (!take_inventories(holders, survey, copy, err))
            return false;
    for (size_t i = 0; i < holders->count; i++)
        for (size_t bank = 0; bank < manifest->n_banks; bank++)
            for (size_t expert = 0; expert < manifest->banks[bank].n_experts; expert++)
                holder_bank(holders, i, bank)[expert] &= bank_all_slices(&manifest->banks[bank]);
    return true;
}

void holders_free(struct holders *holders)
{
    arena_free(&holders->arena);
}

uint64_t *holder_bank(const struct holders *holders, size_t holder, size_t bank)
{
    return holders->items[holder].held + holders->first_expert[bank];
}

Wire__BankRef holder_ref(const struct holders *holders, size_t holder, size_t bank)
{
    Wire__BankRef ref = WIRE__BANK_REF__INIT;
    ref.spread_id = copy_id(holders->manifest->spread_id, holders->items[holder].copy);
    ref.drive = (uint32_t)holders->items[holder].drive;
    ref.bank = (uint32_t)bank;
    return ref;
}

static uint64_t holder_bytes(const struct holders *holders, size_t holder)
{
    uint64_t bytes = 0;
    for (size_t id = 0; id < holders->manifest->n_banks; id++) {
        const struct bank *bank = &holders->manifest->banks[id];
        for (size_t expert = 0; expert < bank->n_experts; expert++)
            bytes += slice_records_bytes(bank, holder_bank(holders, holder, id)[expert]);
    }
    return bytes;
}

uint64_t holders_worker_bytes(const struct holders *holders, size_t worker)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < holders->count; i++)
        if (holders->items[i].worker == worker)
            bytes += holder_bytes(holders, i);
    return bytes;
}

static void count_expert(const struct holders *holders, size_t id, size_t expert,
                         struct census *census)
{
    const struct bank *bank = &holders->manifest->banks[id];
    uint64_t by_worker[MAX_WORKERS] = {0};
    for (size_t i = 0; i < holders->count; i++)
        by_worker[holders->items[i].worker] |= holder_bank(holders, i, id)[expert];
    /* The slices that at least so many workers have. */
    uint64_t at_least[MAX_COPIES + 1] = {bank_all_slices(bank)};
    for (size_t worker = 0; worker < holders->links->count; worker++)
        for (size_t count = MAX_COPIES; count > 0; count--)
            at_least[count] |= at_least[count - 1] & by_worker[worker];
    census->missing_bytes += slice_records_bytes(bank, at_least[0] & ~at_least[1]);
    for (size_t count = 1; count <= holders->manifest->n_copies; count++) {
        uint64_t lacking = at_least[0] & ~at_least[count];
        census->lacking_bytes += slice_records_bytes(bank, lacking);
        if (lacking)
            census->least_copies = min_size(census->least_copies, count - 1);
    }
}

struct census holders_census(const struct holders *holders)
{
    struct census census = {.least_copies = holders->manifest->n_copies};
    for (size_t id = 0; id < holders->manifest->n_banks; id++)
        for (size_t expert = 0; expert < holders->manifest->banks[id].n_experts; expert++)
            count_expert(holders, id, expert, &census);
    return census;
}

size_t holders_next(const struct holders *holders, size_t worker, bool *awaited)
{
    size_t holder = 0;
    while (!awaited[holder] || holders->items[holder].worker != worker)
        holder++;
    awaited[holder] = false;
    return holder;
}

bool holders_verify(const struct holders *holders, size_t count, size_t bank,
                    verified_handler *handler, void *context, struct error *err)
{
    bool awaited[MAX_HOLDERS] = {false};
    const struct manifest *manifest = holders->manifest;
    size_t size = manifest->banks[bank].n_experts * sizeof(uint64_t);
    for (size_t i = 0; i < count; i++) {
        if (holders->items[i].lacks_draft_banks &&
            bank + manifest->n_draft_banks >= manifest->n_banks)
            continue;
        Wire__BankRef ref = holder_ref(holders, i, bank);
        Wire__Request request = REQUEST_WITH(VERIFY, verify, &ref);
        /* Slices without the model mean that its description is damaged, which the reply says. */
        awaited[i] =
            holders->items[i].has_model || !bytes_are_zero(holder_bank(holders, i, bank), size);
        if (awaited[i] &&
            !links_ask(holders->links, holders->items[i].worker, &request, NULL, 0, err))
            return false;
    }
    while (links_are_awaited(holders->links)) {
        size_t worker;
        struct message *message =
            links_await(holders->links, WIRE__REPLY__BODY_VERIFIED, &worker, err);
        if (!message)
            return false;
        handler(context, holders_next(holders, worker, awaited), reply_of(message)->verified);
        message_free(message);
    }
    return true;
}

bool worker_remove_model(struct links *links, size_t worker, uint64_t spread_id, struct error *err)
{
    Wire__ModelRef model = WIRE__MODEL_REF__INIT;
    model.spread_id = spread_id;
    Wire__Request request = REQUEST_WITH(REMOVE, remove, &model);
    return links_ask(links, worker, &request, NULL, 0, err) &&
           links_await_all(links, WIRE__REPLY__BODY_DONE, err);
}

bool worker_remove_copies(struct links *links, size_t worker, uint64_t spread_id, size_t first_copy,
                          struct error *err)
{
    for (size_t copy = first_copy; copy < MAX_COPIES; copy++)
        if (!worker_remove_model(links, worker, copy_id(spread_id, copy), err))
            return false;
    return true;
}
