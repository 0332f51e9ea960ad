#include "proto/banks.h"

#include <string.h>

/* Bounds what a description can make a worker allocate. Kimi K3 has 82,432. */
#define MAX_MODEL_EXPERTS (1 << 20)
/* Names come back in every report, which has to fit a header. */
#define MAX_MODEL_NAME_BYTES 255

Wire__Bank bank_to_wire(const struct bank *bank)
{
    Wire__Bank wire = WIRE__BANK__INIT;
    wire.experts = bank->n_experts;
    wire.hidden = bank->hidden;
    wire.width = bank->width;
    wire.gate_type = bank->types[EXPERT_GATE];
    wire.up_type = bank->types[EXPERT_UP];
    wire.down_type = bank->types[EXPERT_DOWN];
    wire.activation = bank->activation.kind;
    wire.gate_limit = bank->activation.gate_limit;
    wire.up_limit = bank->activation.up_limit;
    wire.has_table_rows = bank->table_rows != 0;
    wire.table_rows = bank->table_rows;
    return wire;
}

bool bank_from_wire(const Wire__Bank *wire, struct bank *bank, struct error *err)
{
    *bank = (struct bank){
        .n_experts = wire->experts,
        .hidden = wire->hidden,
        .width = wire->width,
        .types = {wire->gate_type, wire->up_type, wire->down_type},
        .activation = {wire->activation, wire->gate_limit, wire->up_limit},
        .table_rows = wire->table_rows,
    };
    return bank_check(bank, err);
}

static const Wire__Bank *bank_at(const Wire__StoredModel *model, size_t i)
{
    return i < model->n_banks ? model->banks[i] : model->added_banks[i - model->n_banks];
}

struct bank *banks_from_wire(const Wire__StoredModel *model, struct arena *arena, struct error *err)
{
    if (model->spread_id == 0 || model->n_banks == 0 ||
        strlen(model->name) > MAX_MODEL_NAME_BYTES) {
        error_set(err, ERROR_INVALID, "a model needs an id, a bank, and a name of up to %d bytes",
                  MAX_MODEL_NAME_BYTES);
        return NULL;
    }
    size_t n_experts = 0, n_banks = model->n_banks + model->n_added_banks;
    for (size_t i = 0; i < n_banks; i++)
        n_experts += bank_at(model, i)->experts;
    if (n_banks > MODEL_MAX_BANKS || n_experts > MAX_MODEL_EXPERTS) {
        error_set(err, ERROR_UNSUPPORTED, "a model may have at most %d experts, in %d banks",
                  MAX_MODEL_EXPERTS, MODEL_MAX_BANKS);
        return NULL;
    }
    struct bank *banks = arena_alloc(arena, n_banks, sizeof *banks);
    bool ok = banks || error_no_memory(err, "a model's description");
    for (size_t i = 0; ok && i < n_banks; i++)
        ok = bank_from_wire(bank_at(model, i), &banks[i], err);
    return ok ? banks : NULL;
}

bool banks_are_equal(const struct bank *a, const struct bank *b, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (bank_hash(0, &a[i]) != bank_hash(0, &b[i]))
            return false;
    return true;
}
