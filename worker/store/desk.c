#include "worker/store/desk.h"

static void close_bank(struct open_bank *bank)
{
    if (bank->is_open)
        bank_file_close(&bank->file);
    bank->is_open = false;
    arena_free(&bank->arena);
}

void desk_clear(struct desk *desk)
{
    for (size_t i = 0; i < COUNT_OF(desk->whole); i++) {
        close_bank(&desk->whole[i]);
        close_bank(&desk->partial[i]);
    }
    buffer_free(&desk->records);
}

static struct open_bank *slot_of(struct desk *desk, const Wire__BankRef *ref, bool partial)
{
    return (partial ? desk->partial : desk->whole) + (size_t)ref->drive % MAX_DRIVES * DESK_MODELS +
           ref->spread_id % DESK_MODELS;
}

/* Empties the bank's slot and reads the model's description into it. */
static struct open_bank *take_slot(struct desk *desk, const Wire__BankRef *ref, bool partial,
                                   struct error *err)
{
    if (ref->drive >= desk->store->n_drives) {
        error_set(err, ERROR_INVALID, "it has no store number %u; was it restarted with fewer?",
                  ref->drive + 1);
        return NULL;
    }
    struct open_bank *slot = slot_of(desk, ref, partial);
    close_bank(slot);
    if (!store_load_model(desk->store, ref->drive, ref->spread_id, &slot->arena, &slot->model, err))
        return NULL;
    if (ref->bank >= slot->model.n_banks) {
        error_set(err, ERROR_INVALID, "%s has no bank %u", slot->model.name, ref->bank);
        return NULL;
    }
    return slot;
}

static struct open_bank *open_bank(struct desk *desk, const Wire__BankRef *ref, bool partial,
                                   struct error *err)
{
    struct open_bank *slot = slot_of(desk, ref, partial);
    if (ref->drive < MAX_DRIVES && slot->is_open && slot->file.spread_id == ref->spread_id &&
        slot->file.bank_id == ref->bank)
        return slot;
    slot = take_slot(desk, ref, partial, err);
    if (slot)
        slot->is_open =
            bank_file_open(&slot->file, &slot->model, ref->bank, partial, &slot->arena, err);
    return slot && slot->is_open ? slot : NULL;
}

static uint8_t *reserve_records(struct desk *desk, size_t size, struct error *err)
{
    buffer_truncate(&desk->records, 0);
    uint8_t *bytes = buffer_extend(&desk->records, size);
    if (!bytes) {
        buffer_free(&desk->records);
        error_no_memory(err, "slices");
    }
    return bytes;
}

static bool read_record(struct desk *desk, const struct bank_file *file, size_t expert,
                        size_t slice, uint8_t *record, struct error *err)
{
    ++*desk->progress;
    return bank_file_read(file, expert, slice, record, err);
}

static bool list_drive(struct desk *desk, const struct stored_model *model, struct buffer *held,
                       struct error *err)
{
    bool ok = true;
    for (size_t bank = 0; ok && bank < model->n_banks; bank++) {
        size_t size = model->banks[bank].n_experts * sizeof(uint64_t);
        void *slices = buffer_extend(held, size);
        struct arena arena = {0};
        struct bank_file file;
        if (!slices) {
            ok = error_no_memory(err, "a reply");
        } else if (bank_file_open(&file, model, bank, false, &arena, err)) {
            memcpy(slices, file.slices, size);
            bank_file_close(&file);
        } else {
            memset(slices, 0, size);
            ok = err->kind == ERROR_NOT_FOUND || err->kind == ERROR_INVALID;
        }
        arena_free(&arena);
        ++*desk->progress;
    }
    return ok;
}

/* The model with the banks that the request covers. */
static bool find_model(const struct desk *desk, const Wire__ModelRef *ref, struct arena *arena,
                       struct stored_model *model, struct error *err)
{
    if (!store_find_model(desk->store, ref->spread_id, arena, model, err))
        return false;
    if (!ref->added_banks)
        model->n_banks -= model->n_added_banks;
    return true;
}

bool desk_inventory(struct desk *desk, const Wire__ModelRef *ref, struct buffer *held,
                    struct error *err)
{
    desk_clear(desk);
    struct arena arena = {0};
    struct stored_model model;
    bool ok = find_model(desk, ref, &arena, &model, err);
    for (size_t drive = 0; ok && drive < desk->store->n_drives; drive++)
        ok = store_model_folder(desk->store, drive, ref->spread_id, &model.folder, err) &&
             list_drive(desk, &model, held, err);
    arena_free(&arena);
    return ok;
}

bool desk_sweep(struct desk *desk, const Wire__ModelRef *ref, struct error *err)
{
    desk_clear(desk);
    struct arena arena = {0};
    struct stored_model model;
    bool ok = find_model(desk, ref, &arena, &model, err);
    for (size_t drive = 0; ok && drive < desk->store->n_drives; drive++) {
        ok = store_model_folder(desk->store, drive, ref->spread_id, &model.folder, err);
        for (size_t bank = 0; ok && bank < model.n_banks; bank++)
            ok = bank_file_discard(&model, bank, err);
    }
    arena_free(&arena);
    return ok;
}

/* Leaves in `slices` those that neither the partial file nor the old one has intact. */
static bool gather(struct desk *desk, struct bank_file *partial, const struct bank_file *old,
                   uint64_t *slices, struct error *err)
{
    const struct bank *bank = partial->bank;
    uint8_t *record = reserve_records(desk, slice_record_bytes(bank, 0), err);
    if (!record)
        return false;
    for (size_t expert = 0; expert < bank->n_experts; expert++) {
        for (uint64_t left = slices[expert]; left;) {
            size_t slice = slices_pop(&left), size = slice_record_bytes(bank, slice);
            bool begun = bank_file_checksum(partial, expert, slice) != 0;
            bool have = begun && read_record(desk, partial, expert, slice, record, err);
            /* A torn record is wiped, since what replaces it may be a hole. */
            if (begun && !have &&
                !bank_file_write(partial, expert, slice, memset(record, 0, size), 0, err))
                return false;
            if (!have && old && (old->slices[expert] >> slice & 1) &&
                read_record(desk, old, expert, slice, record, err)) {
                if (!bank_file_write(partial, expert, slice,
                                     bytes_are_zero(record, size) ? NULL : record,
                                     bank_file_checksum(old, expert, slice), err))
                    return false;
                have = true;
            }
            slices[expert] &= ~((uint64_t)have << slice);
        }
    }
    return true;
}

bool desk_begin(struct desk *desk, const Wire__BankRef *ref, const struct message *message,
                struct buffer *needed, struct error *err)
{
    struct open_bank *slot = take_slot(desk, ref, true, err);
    if (!slot)
        return false;
    size_t size = slot->model.banks[ref->bank].n_experts * sizeof(uint64_t);
    if (message->payload_size != size)
        return error_set(err, ERROR_INVALID, "the list of slices has the wrong size");
    buffer_append(needed, message->payload, size);
    if (!buffer_check(needed, "a reply", err))
        return false;
    uint64_t *slices = (uint64_t *)needed->data;
    struct bank_file *file = &slot->file;
    if (!bank_file_open(file, &slot->model, ref->bank, true, &slot->arena, err) ||
        memcmp(file->slices, slices, size) != 0) {
        bank_file_close(file);
        if (!bank_file_create(file, &slot->model, ref->bank, slices, &slot->arena, err))
            return false;
    }
    slot->is_open = true;
    /* Slices that the drive holds must not be taken for absent because of a passing fault. */
    const struct open_bank *old = open_bank(desk, ref, false, err);
    if (!old && err->kind != ERROR_NOT_FOUND && err->kind != ERROR_INVALID)
        return false;
    return gather(desk, file, old ? &old->file : NULL, slices, err);
}

bool desk_put(struct desk *desk, const Wire__Slices *slices, const struct message *message,
              struct error *err)
{
    struct open_bank *slot = open_bank(desk, slices->bank, true, err);
    if (!slot)
        return false;
    struct bank_file *file = &slot->file;
    struct records records;
    size_t expert = slices->expert;
    if (!records_unpack(slices, message->payload, message->payload_size, file->bank, &records) ||
        (records.slices & ~file->slices[expert]))
        return error_set(err, ERROR_INVALID, "it was sent slices that it did not ask for");
    while (records.slices) {
        size_t slice = slices_pop(&records.slices);
        const uint8_t *record = records.data[slice];
        uint64_t checksum = records.checksums[slice];
        if (record && checksum != slice_checksum(slice_record_hash(
                                                     record, slice_record_bytes(file->bank, slice)),
                                                 file->bank_id, expert, slice))
            return error_set(err, ERROR_NETWORK,
                             "a slice was damaged on its way; run `shimmer spread` again");
        if (!bank_file_write(file, expert, slice, record, checksum, err))
            return false;
    }
    return true;
}

bool desk_commit(struct desk *desk, const Wire__BankRef *ref, struct error *err)
{
    struct open_bank *slot = open_bank(desk, ref, true, err);
    if (!slot)
        return false;
    bool ok = bank_file_commit(&slot->file, &slot->model, err);
    close_bank(slot);
    close_bank(slot_of(desk, ref, false));
    return ok;
}

bool desk_get(struct desk *desk, Wire__Slices *slices, uint64_t checksums[BANK_MAX_SLICES],
              struct buffer *payload, struct error *err)
{
    const struct open_bank *slot = open_bank(desk, slices->bank, false, err);
    if (!slot)
        return false;
    const struct bank_file *file = &slot->file;
    uint64_t left = slices->slices, beyond = left;
    records_take(file->bank, &beyond);
    if (slices->expert >= file->bank->n_experts || (left & ~file->slices[slices->expert]) || beyond)
        return error_set(err, ERROR_INVALID, "it was asked for slices that it cannot give");
    uint8_t *record = reserve_records(desk, slice_records_bytes(file->bank, left), err);
    struct records records;
    while (record && left) {
        size_t slice = slices_pop(&left), size = slice_record_bytes(file->bank, slice);
        if (!read_record(desk, file, slices->expert, slice, record, err))
            return false;
        records.data[slice] = bytes_are_zero(record, size) ? NULL : record;
        records.checksums[slice] = bank_file_checksum(file, slices->expert, slice);
        record += size;
    }
    return record &&
           records_pack(&records, file->bank, slices->slices, slices, checksums, payload, err);
}

/* Whether the bank was added to the worker's other drives while this one was away. */
static bool drive_missed_bank(const struct store *store, const Wire__BankRef *ref)
{
    struct arena arena = {0};
    struct stored_model model;
    struct error ignored;
    bool missed = ref->drive < store->n_drives &&
                  store_load_model(store, ref->drive, ref->spread_id, &arena, &model, &ignored) &&
                  ref->bank >= model.n_banks &&
                  store_find_model(store, ref->spread_id, &arena, &model, &ignored) &&
                  ref->bank < model.n_banks;
    arena_free(&arena);
    return missed;
}

bool desk_verify(struct desk *desk, const Wire__BankRef *ref, Wire__Verified *verified,
                 struct error *damage, struct error *err)
{
    struct open_bank *slot = take_slot(desk, ref, false, err);
    if (!slot)
        return drive_missed_bank(desk->store, ref);
    const struct bank_file *file = &slot->file;
    slot->is_open =
        bank_file_open(&slot->file, &slot->model, ref->bank, false, &slot->arena, damage);
    if (!slot->is_open) {
        verified->damaged = damage->kind != ERROR_NOT_FOUND;
        return true;
    }
    uint8_t *record = reserve_records(desk, slice_record_bytes(file->bank, 0), err);
    for (size_t expert = 0; record && expert < file->bank->n_experts; expert++) {
        for (uint64_t left = file->slices[expert]; left;) {
            size_t slice = slices_pop(&left);
            verified->bytes += slice_record_bytes(file->bank, slice);
            verified->damaged +=
                !read_record(desk, file, expert, slice, record, verified->damaged ? err : damage);
        }
    }
    return record != NULL;
}
