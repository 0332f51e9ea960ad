#include "coordinator/spread/layer_model.h"

#include "engine/formats/slice.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A layer's time varies by a tenth or two, so its mean is then good to about half a percent. */
#define N_TOKENS 768

void layer_draws_init(struct layer_draws *draws, const struct placement *placement,
                      const struct bank *banks, size_t n_banks, size_t top_k)
{
    *draws = (struct layer_draws){.banks = banks,
                                  .n_banks = n_banks,
                                  .top_k = top_k,
                                  .bank_id = n_banks - 1,
                                  .seed = {1, 2, 3}};
    wheel_init(&draws->wheel, placement);
}

size_t layer_draw_token(struct layer_draws *draws)
{
    draws->first_serial += draws->banks[draws->bank_id].n_experts;
    if (++draws->bank_id == draws->n_banks)
        draws->bank_id = draws->first_serial = 0;
    const struct bank *bank = &draws->banks[draws->bank_id];
    draws->n_slices = bank_slice_count(bank);
    draws->full_bytes = slice_record_bytes(bank, 0);
    draws->last_bytes = slice_record_bytes(bank, draws->n_slices - 1);
    draws->next_expert = 0;
    draws->experts_left = min_size(draws->top_k, bank->n_experts);
    return draws->experts_left;
}

/* Draws without replacement and in rising order, by skipping ahead (Vitter's method A). */
static size_t pick_expert(struct layer_draws *draws)
{
    double pool = (double)(draws->banks[draws->bank_id].n_experts - draws->next_expert);
    double spare = pool - (double)draws->experts_left--, chance = erand48(draws->seed);
    double skipped = spare / pool;
    while (skipped > chance) {
        draws->next_expert++;
        skipped *= --spare / --pool;
    }
    return draws->next_expert++;
}

void layer_draw_expert(struct layer_draws *draws, double *bytes)
{
    uint16_t owners[BANK_MAX_SLICES];
    wheel_owners(&draws->wheel, draws->first_serial + pick_expert(draws), draws->n_slices, owners);
    for (size_t slice = 0; slice < draws->n_slices; slice++)
        bytes[owners[slice]] +=
            (double)(slice + 1 == draws->n_slices ? draws->last_bytes : draws->full_bytes);
}

static int compare_times(const void *a, const void *b)
{
    double first = *(const double *)a, second = *(const double *)b;
    return (first > second) - (first < second);
}

double layer_exchange_s(double *work_s, size_t n_workers, double request_s, double reply_s)
{
    for (size_t i = 0; i < n_workers; i++)
        work_s[i] += (double)(i + 1) * request_s;
    qsort(work_s, n_workers, sizeof *work_s, compare_times);
    double now_s = 0;
    for (size_t i = 0; i < n_workers; i++)
        now_s = fmax(now_s, work_s[i]) + reply_s;
    return now_s;
}

double layer_mean_s(const struct placement *placement, const struct bank *banks, size_t n_banks,
                    size_t top_k)
{
    struct layer_draws draws;
    layer_draws_init(&draws, placement, banks, n_banks, top_k);
    size_t n_tokens = round_up(N_TOKENS, n_banks);
    double total_s = 0,
           byte_s = placement->link_bytes_per_s > 0 ? 1 / placement->link_bytes_per_s : 0;
    for (size_t token = 0; token < n_tokens; token++) {
        double bytes[MAX_TARGETS], work_s[MAX_TARGETS];
        memset(bytes, 0, placement->n_targets * sizeof *bytes);
        for (size_t left = layer_draw_token(&draws); left; left--)
            layer_draw_expert(&draws, bytes);

        size_t n_workers = 0, worker = 0;
        for (size_t i = 0; i < placement->n_targets; i++) {
            const struct target *target = &placement->targets[i];
            if (bytes[i] == 0)
                continue;
            if (n_workers == 0 || target->worker != worker)
                work_s[n_workers++] = 0;
            worker = target->worker;
            work_s[n_workers - 1] = fmax(work_s[n_workers - 1], bytes[i] / target->bytes_per_s);
        }
        double unit_s = banks[draws.bank_id].hidden * byte_s;
        total_s += layer_exchange_s(work_s, n_workers, REQUEST_BYTES_PER_UNIT * unit_s,
                                    REPLY_BYTES_PER_UNIT * unit_s);
    }
    return total_s / (double)n_tokens;
}
