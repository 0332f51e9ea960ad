#include "coordinator/plan/forecast.h"

#include "coordinator/scheduler/budget.h"
#include "coordinator/scheduler/hints.h"
#include "coordinator/spread/layer_model.h"
#include "engine/models/draft_head.h"
#include "engine/models/family.h"
#include "engine/models/images.h"
#include "proto/socket.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define N_SIMULATED_LAYERS 2048
/* That a layer is hinted at, which the governor mostly allows, and that the guesses are right. */
#define HINT_CHANCE 0.85
/* A worker reads ahead into a staging area of this size, or of two pieces. */
#define HINTED_BYTES (48.0 * MIB)
/* The coordinator's norms, routing and waking of threads. */
#define LAYER_OVERHEAD_S 0.1e-3
/* Requests larger than a TCP window share the link instead of taking turns, and so all arrive late.
 * The part is fitted to eight workers behind a throttled link. */
#define WINDOW_BYTES (64.0 * KIB)
#define INTERLEAVED_PART 0.75
/* The programs and their libraries. */
#define PROGRAM_BYTES (32 * MIB)

bool workload_settle(struct workload *workload, const struct model *whole,
                     enum trunk_precision precision, struct compute *compute, uint64_t ram_bytes,
                     size_t chunk, size_t context, struct error *err)
{
    struct model loaded = *whole;
    if (!budget_affords_drafter(whole, ram_bytes))
        model_drop_drafter(&loaded);
    const struct model *model = &loaded;
    for (size_t bank = 0; bank < model->n_banks; bank++)
        chunk = min_size(chunk, MAX_COMPUTE_VALUES / model->banks[bank].hidden);
    struct step *step = step_new(model, compute, chunk, false, err);
    if (!step)
        return false;
    const struct budget_request request = {.available_bytes = ram_bytes,
                                           .scratch_bytes = 2 * step->arena.total_bytes +
                                                            images_scratch_bytes(model),
                                           .precision = precision,
                                           .context = context,
                                           .answer_positions = SIZE_MAX};
    step_free(step);
    struct budget budget;
    if (!budget_settle(model, &request, &budget, err))
        return error_context(err, "the coordinator");

    bool *pinned = calloc(model->n_entries, sizeof *pinned);
    if (!pinned)
        return error_no_memory(err, "the plan");
    struct trunk_layout layout = trunk_lay_out(model, precision, budget.trunk_bytes, pinned);
    free(pinned);
    *workload = (struct workload){
        .model = whole,
        .chunk = chunk,
        .needs_all_outputs = draft_head_of(model) && draft_head_of(model)->needs_all_outputs,
        .context = budget.context,
        .precision = precision,
        .layout = layout,
        .quantised_bytes = trunk_quantised_bytes(model, precision),
        .trunk_bytes = trunk_matrix_bytes(model, precision),
        .streamed_bytes = layout.streamed_bytes,
        .context_bytes = sequence_bytes(model, budget.context),
    };
    workload->ram_bytes = PROGRAM_BYTES + request.scratch_bytes + trunk_layout_ram(&layout) +
                          workload->context_bytes + model_trunk_bytes(model, TRUNK_VECTOR) +
                          model_extra_bytes(model, EXTRA_DRAFTER);
    for (enum extra_kind kind = 0; kind < EXTRA_COUNT; kind++)
        workload->disk_bytes += model_extra_bytes(whole, kind);
    for (const struct trunk_entry *entry = model->entries;
         entry < model->entries + model->n_entries; entry++) {
        workload->disk_bytes +=
            matrix_bytes(entry->shape.type, entry->shape.rows, entry->shape.cols);
        if (entry->role == TRUNK_MATRIX && entry->shape.rows != model->vocab)
            workload->trunk_products += (double)entry->shape.rows * (double)entry->shape.cols;
    }
    return true;
}

/* Between points measured on OLMoE's routing, the least skewed of the traces at hand. */
static double hit_rate(double cached_part)
{
    static const double curve[][2] = {{0, 0},       {0.03, 0.16}, {0.1, 0.35},
                                      {0.25, 0.58}, {0.5, 0.81},  {1, 1}};
    size_t i = 1;
    while (i + 1 < COUNT_OF(curve) && cached_part > curve[i][0])
        i++;
    return curve[i - 1][1] + (curve[i][1] - curve[i - 1][1]) * (cached_part - curve[i - 1][0]) /
                                 (curve[i][0] - curve[i - 1][0]);
}

static void fill_stores(struct forecast *forecast, const struct model *model,
                        const struct site *site)
{
    uint64_t bytes[MAX_TARGETS], expert_bytes[MAX_TARGETS];
    placement_bytes(&site->placement, model->banks, model->n_banks, expert_bytes);
    placement_bytes(&site->placement, model->banks, model_bank_count(model), bytes);
    for (size_t i = 0; i < site->placement.n_targets; i++) {
        const struct target *target = &site->placement.targets[i];
        forecast->workers[target->worker].disk_bytes += bytes[i];
        forecast->workers[target->worker].expert_bytes += expert_bytes[i];
        forecast->workers[target->worker].share += target->share;
    }
    for (size_t i = 0; i < site->n_workers; i++) {
        struct worker_forecast *worker = &forecast->workers[i];
        worker->cache_bytes = min_size(site->workers[i].cache_bytes, worker->expert_bytes);
        if (worker->expert_bytes > 0)
            worker->hit_rate = hit_rate((double)worker->cache_bytes / (double)worker->expert_bytes);
    }
}

/* The part of the trunk that is not in RAM comes from a drive like the first worker's. */
static double trunk_pass_s(const struct workload *workload, const struct site *site)
{
    return (double)workload->trunk_bytes / site->cpu.bytes_per_s +
           (double)workload->streamed_bytes / site->read_bytes_per_s[0] +
           (double)workload->model->n_layers * LAYER_OVERHEAD_S;
}

/* One conversation, layer after layer, on one clock. */
struct decoding {
    const struct site *site;
    struct forecast *forecast;
    struct layer_draws draws;
    unsigned short seed[3];
    double now_s, drive_free_s[MAX_TARGETS];
};

/* One worker's part in a layer. */
struct errand {
    bool asked;
    double arrival_s, compute_s, done_s, hinted_bytes;
};

/* Finds who is asked, and when. Looks ahead on a copy of the draws. */
static void send_requests(const struct decoding *decoding, size_t n_experts, double request_s,
                          struct errand *errands)
{
    const struct site *site = decoding->site;
    struct layer_draws ahead = decoding->draws;
    double bytes[MAX_TARGETS] = {0}, sent_s = decoding->now_s;
    for (size_t k = 0; k < n_experts; k++)
        layer_draw_expert(&ahead, bytes);
    for (size_t i = 0; i < site->placement.n_targets; i++) {
        struct errand *errand = &errands[site->placement.targets[i].worker];
        if (bytes[i] == 0 || errand->asked)
            continue;
        sent_s += request_s;
        *errand = (struct errand){.asked = true, .arrival_s = sent_s};
    }
}

/* A drive reads its pieces in turn, and each is computed as it lands. A hinted piece is begun as
 * soon as the drive is free, and any other once the request is in. */
static void serve_expert(struct decoding *decoding, size_t rank, bool hinted,
                         struct errand *errands)
{
    const struct site *site = decoding->site;
    double bytes[MAX_TARGETS] = {0}, coldness = erand48(decoding->seed);
    layer_draw_expert(&decoding->draws, bytes);
    for (size_t i = 0; i < site->placement.n_targets; i++) {
        if (bytes[i] == 0)
            continue;
        size_t worker = site->placement.targets[i].worker;
        struct errand *errand = &errands[worker];
        double piece_s = bytes[i] / site->workers[worker].cpu.bytes_per_s;
        errand->compute_s += piece_s;
        if (coldness < decoding->forecast->workers[worker].hit_rate)
            continue;
        errand->hinted_bytes += bytes[i];
        double *free_s = &decoding->drive_free_s[i];
        if (!hinted || (rank >= 2 && errand->hinted_bytes > HINTED_BYTES))
            *free_s = fmax(*free_s, errand->arrival_s);
        *free_s += bytes[i] / site->read_bytes_per_s[i];
        errand->done_s = fmax(fmax(errand->done_s, errand->arrival_s), *free_s) + piece_s;
    }
}

static void decode_layer(struct decoding *decoding, const struct model *model)
{
    const struct site *site = decoding->site;
    size_t n_experts = layer_draw_token(&decoding->draws), bank = decoding->draws.bank_id;
    double unit_s = model->banks[bank].hidden / site->placement.link_bytes_per_s;
    struct errand errands[MAX_WORKERS] = {0};
    send_requests(decoding, n_experts, REQUEST_BYTES_PER_UNIT * unit_s, errands);

    bool hinted = erand48(decoding->seed) < HINT_CHANCE && bank > 0 && !site->without_hints &&
                  model->family->guess_routes;
    for (size_t rank = 0; rank < n_experts; rank++)
        serve_expert(decoding, rank, hinted && rank < HINT_ROUTES, errands);

    double work_s[MAX_WORKERS];
    size_t n_asked = 0;
    for (size_t i = 0; i < site->n_workers; i++) {
        decoding->forecast->workers[i].asked += errands[i].asked;
        if (errands[i].asked)
            work_s[n_asked++] =
                fmax(errands[i].done_s - errands[i].arrival_s, errands[i].compute_s);
    }
    /* The next layer's hints go out with this one's requests, and no sooner. */
    for (size_t i = 0; i < site->placement.n_targets; i++)
        decoding->drive_free_s[i] = fmax(decoding->drive_free_s[i], decoding->now_s);
    decoding->now_s +=
        site->round_trip_s + layer_exchange_s(work_s, n_asked, REQUEST_BYTES_PER_UNIT * unit_s,
                                              REPLY_BYTES_PER_UNIT * unit_s);
}

static double decode_token_s(struct forecast *forecast, const struct model *model,
                             const struct site *site, double trunk_s)
{
    struct decoding decoding = {.site = site, .forecast = forecast, .seed = {4, 5, 6}};
    layer_draws_init(&decoding.draws, &site->placement, model->banks, model->n_banks, model->top_k);
    for (size_t i = 0; i < site->n_workers; i++)
        forecast->workers[i].asked = 0;
    size_t n_layers = round_up(N_SIMULATED_LAYERS, model->n_banks);
    for (size_t layer = 0; layer < n_layers; layer++) {
        decoding.now_s += trunk_s / (double)model->n_banks;
        decode_layer(&decoding, model);
    }
    for (size_t i = 0; i < site->n_workers; i++)
        forecast->workers[i].asked /= (double)n_layers;
    return decoding.now_s / (double)n_layers * (double)model->n_banks;
}

/* A chunk reads each expert that any of its tokens wants, once. So many draws even out, and means
 * will do. */
static double prefill_layer_s(const struct forecast *forecast, const struct workload *workload,
                              const struct site *site, const struct bank *bank, double n_tokens)
{
    double top_k = (double)min_size(workload->model->top_k, bank->n_experts);
    double n_used = bank->n_experts * (1 - pow(1 - top_k / bank->n_experts, n_tokens));
    double bytes = n_used * (double)bank_expert_bytes(bank);
    double products = n_tokens * top_k * EXPERT_MATRIX_COUNT * bank->hidden * bank->width;

    double read_s[MAX_WORKERS] = {0}, work_s[MAX_WORKERS], n_rows = 0;
    for (size_t i = 0; i < site->placement.n_targets; i++) {
        const struct target *target = &site->placement.targets[i];
        read_s[target->worker] =
            fmax(read_s[target->worker], target->share * bytes / site->read_bytes_per_s[i]);
    }
    size_t n_asked = 0;
    for (size_t i = 0; i < site->n_workers; i++) {
        const struct worker_forecast *worker = &forecast->workers[i];
        const struct processor *cpu = &site->workers[i].cpu;
        if (worker->expert_bytes == 0)
            continue;
        double drive_s =
            read_s[i] * (1 - (double)worker->cache_bytes / (double)worker->expert_bytes);
        double cpu_s =
            worker->share * fmax(bytes / cpu->bytes_per_s, products / cpu->products_per_s);
        /* The two overlap, but for one piece. */
        work_s[n_asked++] = fmax(drive_s, cpu_s) + fmin(drive_s, cpu_s) / n_used;
        n_rows += worker->asked * n_tokens;
    }
    double unit_s =
        n_rows / (double)max_size(n_asked, 1) * bank->hidden / site->placement.link_bytes_per_s;
    double request_s = REQUEST_BYTES_PER_UNIT * unit_s;
    double shared_s = request_s > WINDOW_BYTES / site->placement.link_bytes_per_s
                          ? INTERLEAVED_PART * request_s
                          : 0;
    return site->round_trip_s + (double)n_asked * shared_s +
           layer_exchange_s(work_s, n_asked, request_s - shared_s, REPLY_BYTES_PER_UNIT * unit_s);
}

void forecast_run(struct forecast *forecast, const struct workload *workload,
                  const struct site *site)
{
    const struct model *model = workload->model;
    *forecast = (struct forecast){.trunk_s = trunk_pass_s(workload, site)};
    fill_stores(forecast, model, site);
    double context_s = (double)workload->context_bytes / site->cpu.bytes_per_s;
    forecast->full_decode_tok_s =
        1 / decode_token_s(forecast, model, site, forecast->trunk_s + context_s);
    forecast->decode_tok_s = 1 / decode_token_s(forecast, model, site, forecast->trunk_s);

    double n_tokens = (double)workload->chunk, reply_bytes = 0;
    double chunk_s =
        fmax(forecast->trunk_s, n_tokens * workload->trunk_products / site->cpu.products_per_s);
    for (const struct bank *bank = model->banks; bank < model->banks + model->n_banks; bank++) {
        bool is_last = bank + 1 == model->banks + model->n_banks;
        double n_rows = is_last && !workload->needs_all_outputs ? 1 : n_tokens;
        chunk_s += prefill_layer_s(forecast, workload, site, bank, n_rows);
        for (size_t i = 0; i < site->n_workers; i++)
            reply_bytes += forecast->workers[i].asked * REPLY_BYTES_PER_UNIT * bank->hidden *
                           n_rows / n_tokens;
    }
    forecast->prefill_tok_s = n_tokens / chunk_s;
    forecast->link_prefill_tok_s = site->placement.link_bytes_per_s / reply_bytes;
}
