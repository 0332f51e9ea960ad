/* Banks to and from their wire form. */
#pragma once

#include "engine/base/arena.h"
#include "engine/blocks/bank.h"
#include "wire.pb-c.h"

Wire__Bank bank_to_wire(const struct bank *bank);
/* Checks the result with bank_check. */
bool bank_from_wire(const Wire__Bank *wire, struct bank *bank, struct error *err);
/* The model's checked banks and then its added ones, allocated from the arena, or NULL. */
struct bank *banks_from_wire(const Wire__StoredModel *model, struct arena *arena,
                             struct error *err);
bool banks_are_equal(const struct bank *a, const struct bank *b, size_t count);
