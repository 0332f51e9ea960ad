#include "coordinator/spread/holders.h"

#include "engine/formats/slice.h"
#include "proto/banks.h"

static bool introduce_model(struct holders *holders, size_t n_workers, struct error *err)
{
    const struct manifest *manifest = holders->manifest;
    Wire__Bank *banks = arena_alloc(&holders->arena, manifest->n_banks, sizeof *banks);
    Wire__StoredModel model = WIRE__STORED_MODEL__INIT;
    model.spread_id = manifest->spread_id;
    model.fingerprint = manifest->fingerprint;
    model.name = (char *)manifest->name;
    model.banks = arena_alloc(&holders->arena, manifest->n_banks, sizeof(Wire__Bank *));
    if (holders->arena.failed)
        return error_no_memory(err, "the model's description");
    for (; model.n_banks < manifest->n_banks; model.n_banks++) {
        banks[model.n_banks] = bank_to_wire(&manifest->banks[model.n_banks]);
        model.banks[model.n_banks] = &banks[model.n_banks];
    }
    Wire__Request request = REQUEST_WITH(CREATE, create, &model);
    for (size_t worker = 0; worker < n_workers; worker++)
        if (!links_ask(holders->links, worker, &request, NULL, 0, err))
            return false;
    return links_await_all(holders->links, WIRE__REPLY__BODY_DONE, err);
}

static bool take_inventories(struct holders *holders, const struct survey *survey,
                             const bool *asked, struct error *err)
{
    struct links *links = holders->links;
    Wire__ModelRef model = WIRE__MODEL_REF__INIT;
    model.spread_id = holders->manifest->spread_id;
    Wire__Request request = REQUEST_WITH(INVENTORY, inventory, &model);
    for (size_t worker = 0; worker < links->count; worker++)
        if (asked[worker] && !links_ask(links, worker, &request, NULL, 0, err))
            return false;
    size_t size = holders->first_expert[holders->manifest->n_banks] * sizeof(uint64_t);
    while (links_are_awaited(links)) {
        size_t worker;
        struct message *message = links_await(links, WIRE__REPLY__BODY_DONE, &worker, err);
        if (!message)
            return false;
        bool fits = message->payload_size == size * survey->workers[worker].report->n_drives;
        for (size_t i = 0; fits && i < holders->count; i++)
            if (holders->items[i].worker == worker)
                memcpy(holders->items[i].held, message->payload + holders->items[i].drive * size,
                       size);
        message_free(message);
        if (!fits)
            return links_refuse_reply(links, worker, err);
    }
    for (size_t i = 0; i < holders->count; i++)
        for (size_t bank = 0; bank < holders->manifest->n_banks; bank++)
            for (size_t expert = 0; expert < holders->manifest->banks[bank].n_experts; expert++)
                holder_bank(holders, i, bank)[expert] &=
                    bank_all_slices(&holders->manifest->banks[bank]);
    return true;
}

bool holders_list(struct holders *holders, struct links *links, const struct survey *survey,
                  const struct manifest *manifest, size_t n_introduced, struct error *err)
{
    holders->links = links;
    holders->manifest = manifest;
    for (size_t bank = 0; bank < manifest->n_banks; bank++)
        holders->first_expert[bank + 1] =
            holders->first_expert[bank] + manifest->banks[bank].n_experts;
    holders->items =
        arena_alloc(&holders->arena, survey->n_workers * MAX_DRIVES, sizeof *holders->items);
    bool asked[MAX_WORKERS] = {false};
    for (size_t worker = 0; holders->items && worker < survey->n_workers; worker++) {
        const Wire__Report *report = survey->workers[worker].report;
        for (size_t drive = 0; report && drive < report->n_drives; drive++) {
            asked[worker] |= worker < n_introduced ||
                             survey_held_bytes(report->drives[drive], manifest->spread_id) > 0;
            holders->items[holders->count++] = (struct holder){
                worker, drive, report->drives[drive],
                arena_alloc(&holders->arena, holders->first_expert[manifest->n_banks],
                            sizeof(uint64_t))};
        }
    }
    if (holders->arena.failed)
        return error_no_memory(err, "the workers' inventories");
    return introduce_model(holders, n_introduced, err) &&
           take_inventories(holders, survey, asked, err);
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
    ref.spread_id = holders->manifest->spread_id;
    ref.drive = (uint32_t)holders->items[holder].drive;
    ref.bank = (uint32_t)bank;
    return ref;
}

uint64_t holder_bytes(const struct holders *holders, size_t holder)
{
    uint64_t bytes = 0;
    for (size_t id = 0; id < holders->manifest->n_banks; id++) {
        const struct bank *bank = &holders->manifest->banks[id];
        for (size_t expert = 0; expert < bank->n_experts; expert++)
            bytes += slice_records_bytes(bank, holder_bank(holders, holder, id)[expert]);
    }
    return bytes;
}

uint64_t holders_missing_bytes(const struct holders *holders)
{
    uint64_t bytes = 0;
    for (size_t id = 0; id < holders->manifest->n_banks; id++) {
        const struct bank *bank = &holders->manifest->banks[id];
        for (size_t expert = 0; expert < bank->n_experts; expert++) {
            uint64_t missing = bank_all_slices(bank);
            for (size_t i = 0; i < holders->count; i++)
                missing &= ~holder_bank(holders, i, id)[expert];
            bytes += slice_records_bytes(bank, missing);
        }
    }
    return bytes;
}

bool worker_remove_model(struct links *links, size_t worker, uint64_t spread_id, struct error *err)
{
    Wire__ModelRef model = WIRE__MODEL_REF__INIT;
    model.spread_id = spread_id;
    Wire__Request request = REQUEST_WITH(REMOVE, remove, &model);
    return links_ask(links, worker, &request, NULL, 0, err) &&
           links_await_all(links, WIRE__REPLY__BODY_DONE, err);
}
