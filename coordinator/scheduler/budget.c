#include "coordinator/scheduler/budget.h"

#include "engine/base/log.h"
#include "engine/base/memory.h"
#include "engine/base/units.h"
#include "engine/models/sequence.h"

static uint64_t take(uint64_t *room, uint64_t wanted)
{
    uint64_t taken = min_size(*room, wanted);
    *room -= taken;
    return taken;
}

static uint64_t all_sequences_bytes(const struct model *model, const struct budget_request *request,
                                    size_t context)
{
    return max_size(request->n_sequences, 1) * sequence_bytes(model, context);
}

static uint64_t take_prefix_bytes(uint64_t *room, int64_t wanted, uint64_t state_bytes)
{
    if (wanted < 0)
        return take(room, min_size(*room / 8, max_size(state_bytes, GIB)));
    if ((uint64_t)wanted > *room)
        log_warning("--prefix-cache %s does not fit in the memory available; using %s",
                    size_text((uint64_t)wanted).text, size_text(*room).text);
    return take(room, (uint64_t)wanted);
}

static size_t default_context(const struct model *model, const struct budget_request *request,
                              uint64_t room)
{
    size_t answer = request->answer_positions == SIZE_MAX
                        ? DEFAULT_CONTEXT
                        : min_size(request->answer_positions, model->max_positions);
    while (answer > 1024 && all_sequences_bytes(model, request, answer) > room / 4)
        answer /= 2;
    return min_size(max_size(request->prompt_positions + answer, 1), model->max_positions);
}

bool budget_affords_drafter(const struct model *model, uint64_t available_bytes)
{
    return model_extra_bytes(model, EXTRA_DRAFTER) <= available_bytes / 8;
}

bool budget_settle(const struct model *model, const struct budget_request *request,
                   struct budget *budget, struct error *err)
{
    uint64_t room = memory_usable(request->available_bytes);
    take(&room, request->scratch_bytes + model_trunk_bytes(model, TRUNK_VECTOR) +
                    model_extra_bytes(model, EXTRA_DRAFTER));
    take(&room,
         request->n_local_workers * min_size(WORKER_BYTES, 8 * MIB + model_expert_bytes(model)));
    uint64_t least_trunk = take(&room, trunk_least_bytes(model, request->precision));

    budget->context = request->context ? request->context : default_context(model, request, room);
    uint64_t state_bytes = all_sequences_bytes(model, request, budget->context);
    if (state_bytes > room)
        return error_set(
            err, ERROR_NO_MEMORY,
            "a context of %zu tokens needs %s%s, but only %s is left of the %s of memory "
            "available; lower --ctx or %s",
            budget->context, size_text(state_bytes).text,
            request->n_sequences > 1 ? " for all the slots" : "", size_text(room).text,
            size_text(request->available_bytes).text,
            request->n_sequences > 1 ? "--parallel" : "--chunk");
    if (budget->context > model->max_positions)
        log_warning("--ctx %zu is more than the %zu positions that the model was trained on",
                    budget->context, model->max_positions);
    take(&room, state_bytes);

    /* The trunk is read for every token and an expert only now and then, so it comes first. */
    room += least_trunk;
    budget->trunk_bytes = room;
    take(&room, trunk_matrix_bytes(model, request->precision));
    budget->prefix_bytes = take_prefix_bytes(&room, request->prefix_bytes, state_bytes);
    budget->cache_bytes = room / max_size(request->n_local_workers, 1);
    if (request->n_local_workers == 0 || request->cache_bytes < 0)
        return true;
    if ((uint64_t)request->cache_bytes > budget->cache_bytes)
        log_warning("--cache %s for each local worker does not fit in the %s of memory available; "
                    "using %s",
                    size_text((uint64_t)request->cache_bytes).text,
                    size_text(request->available_bytes).text, size_text(budget->cache_bytes).text);
    budget->cache_bytes = min_size(budget->cache_bytes, (size_t)request->cache_bytes);
    return true;
}
