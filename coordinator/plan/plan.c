#include "coordinator/plan/plan.h"

#include "coordinator/spread/copies.h"

#include <math.h>

static bool place(struct site *site, const struct model *model, struct error *err)
{
    return placement_choose(&site->placement, model->banks, model_bank_count(model), model->top_k,
                            err);
}

static struct speeds speeds_on(const struct site *site, const struct workload *workload)
{
    struct forecast forecast;
    forecast_run(&forecast, workload, site);
    return (struct speeds){forecast.decode_tok_s, forecast.prefill_tok_s};
}

static void double_processor(struct processor *cpu)
{
    cpu->bytes_per_s *= 2;
    cpu->products_per_s *= 2;
}

/* The placement stays as it is. */
static struct speeds with_doubled(const struct plan *plan, enum resource resource)
{
    struct site site = plan->site;
    struct workload workload = plan->workload;
    if (resource == RESOURCE_DRIVE) {
        for (size_t i = 0; i < site.placement.n_targets; i++)
            site.read_bytes_per_s[i] *= 2;
        workload.streamed_bytes *= 2; /* The coordinator's drive is not a worker's. */
    } else if (resource == RESOURCE_NETWORK) {
        site.placement.link_bytes_per_s *= 2;
        site.round_trip_s /= 2;
    } else if (resource == RESOURCE_WORKER_CPU) {
        for (size_t i = 0; i < site.n_workers; i++)
            double_processor(&site.workers[i].cpu);
    } else {
        double_processor(&site.cpu);
        workload.streamed_bytes /= 2;
    }
    return speeds_on(&site, &workload);
}

static void copy_worker(struct site *to, const struct site *from, size_t worker)
{
    for (size_t i = 0; i < from->placement.n_targets; i++) {
        if (from->placement.targets[i].worker != worker)
            continue;
        size_t at = to->placement.n_targets++;
        to->placement.targets[at] = from->placement.targets[i];
        to->placement.targets[at].worker = to->n_workers;
        to->read_bytes_per_s[at] = from->read_bytes_per_s[i];
    }
    to->workers[to->n_workers++] = from->workers[worker];
}

static bool try_other_counts(struct plan *plan, struct error *err)
{
    const struct model *model = plan->workload.model;
    struct site site = plan->site;
    if (2 * site.n_workers <= MAX_WORKERS && 2 * site.placement.n_targets <= MAX_TARGETS) {
        for (size_t i = 0; i < plan->site.n_workers; i++)
            copy_worker(&site, &plan->site, i);
        if (!place(&site, model, err))
            return false;
        plan->doubled_workers = speeds_on(&site, &plan->workload);
    }

    size_t largest = 0;
    for (size_t i = 0; i < plan->site.n_workers; i++)
        if (plan->forecast.workers[i].share > plan->forecast.workers[largest].share)
            largest = i;
    site.n_workers = site.placement.n_targets = 0;
    copy_worker(&site, &plan->site, largest);
    for (size_t i = 0; i < site.placement.n_targets; i++)
        site.placement.targets[i].room_bytes = UINT64_MAX;
    if (!place(&site, model, err))
        return false;
    plan->one_worker = speeds_on(&site, &plan->workload);
    return true;
}

/* The further copies cost disk, and no speed while every worker is up. */
static void count_disk(struct plan *plan, const struct bank *banks, size_t n_banks)
{
    struct placement *placement = &plan->site.placement;
    copies_choose(placement, banks, n_banks, plan->n_copies);
    for (size_t i = 0; i < plan->site.n_workers; i++)
        plan->disk_bytes[i] = plan->forecast.workers[i].disk_bytes;
    double total = (double)banks_stored_bytes(banks, n_banks);
    for (size_t i = 0; i < placement->n_targets; i++)
        plan->disk_bytes[placement->targets[i].worker] +=
            (uint64_t)llround(placement->targets[i].copy_share * total);
}

bool plan_make(struct plan *plan, struct error *err)
{
    const struct model *model = plan->workload.model;
    size_t n_banks = model_bank_count(model);
    if (!copies_check_room(&plan->site.placement, model->banks, n_banks, plan->n_copies, err) ||
        !place(&plan->site, model, err))
        return false;
    forecast_run(&plan->forecast, &plan->workload, &plan->site);
    count_disk(plan, model->banks, n_banks);
    plan->bottleneck = plan->prefill_bottleneck = RESOURCE_DRIVE;
    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++) {
        struct speeds speeds = plan->doubled[resource] = with_doubled(plan, resource);
        if (speeds.decode_tok_s > plan->doubled[plan->bottleneck].decode_tok_s)
            plan->bottleneck = resource;
        if (speeds.prefill_tok_s > plan->doubled[plan->prefill_bottleneck].prefill_tok_s)
            plan->prefill_bottleneck = resource;
    }
    return try_other_counts(plan, err);
}
