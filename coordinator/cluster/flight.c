#include "coordinator/cluster/flight.h"

#define TASK_ROWS 16

size_t flight_max_experts(const struct model *model)
{
    size_t n_experts = 0;
    for (size_t bank = 0; bank < model_bank_count(model); bank++)
        if (!model->banks[bank].table_rows)
            n_experts = max_size(n_experts, model->banks[bank].n_experts);
    return n_experts;
}

void flight_init(struct flight *flight, const struct step *step, struct arena *arena)
{
    const struct model *model = step->model;
    size_t n_experts = flight_max_experts(model), n_routes = step->max_rows * model->top_k;
    size_t hidden = 0, row_bytes = 0;
    for (size_t bank = 0; bank < model->n_banks; bank++)
        hidden = max_size(hidden, model->banks[bank].hidden);
    for (enum input_form form = 0; form < INPUT_FORM_COUNT; form++)
        row_bytes = max_size(row_bytes, input_bytes(form, hidden));
    *flight = (struct flight){
        .step = step,
        .inputs = arena_alloc(arena, step->max_rows, row_bytes),
        .sums = arena_alloc(arena, step->max_rows, hidden * sizeof(int64_t)),
        .experts = arena_alloc(arena, n_experts, sizeof(uint32_t)),
        .starts = arena_alloc(arena, n_experts + 1, sizeof(uint32_t)),
        .rows = arena_alloc(arena, n_routes, sizeof(uint32_t)),
        .weights = arena_alloc(arena, n_routes, sizeof(float)),
        .places = arena_alloc(arena, max_size(n_experts, step->max_rows), sizeof(uint32_t)),
        .payload = arena_alloc(arena, step->max_rows, row_bytes),
    };
    Wire__Compute *request = &flight->request;
    wire__compute__init(request);
    request->experts = arena_alloc(arena, n_experts, sizeof(uint32_t));
    request->slices = arena_alloc(arena, n_experts, sizeof(uint64_t));
    request->counts = arena_alloc(arena, n_experts, sizeof(uint32_t));
    request->rows = arena_alloc(arena, n_routes, sizeof(uint32_t));
    request->weights = arena_alloc(arena, n_routes, sizeof(float));
}

/* How many of a row's routes count. */
static size_t count_routes(const struct routed *routed, size_t row)
{
    return routed->routes[row * routed->top_k].expert == NO_EXPERT ? 0 : routed->top_k;
}

static void sort_by_expert(struct flight *flight, const struct routed *routed, size_t n_experts)
{
    uint32_t *places = memset(flight->places, 0, n_experts * sizeof(uint32_t)), n_routes = 0;
    for (size_t row = 0; row < routed->n_rows; row++)
        for (size_t k = 0; k < count_routes(routed, row); k++)
            places[routed->routes[row * routed->top_k + k].expert]++;
    flight->n_experts = 0;
    for (uint32_t expert = 0; expert < n_experts; expert++) {
        uint32_t count = places[expert];
        if (count == 0)
            continue;
        flight->experts[flight->n_experts] = expert;
        flight->starts[flight->n_experts++] = places[expert] = n_routes;
        n_routes += count;
    }
    flight->starts[flight->n_experts] = n_routes;
    for (size_t row = 0; row < routed->n_rows; row++) {
        for (size_t k = 0; k < count_routes(routed, row); k++) {
            const struct route *route = &routed->routes[row * routed->top_k + k];
            uint32_t place = places[route->expert]++;
            flight->rows[place] = (uint32_t)row;
            flight->weights[place] = route->weight;
        }
    }
}

struct conversion {
    const struct flight *flight;
    const struct routed *routed;
};

static void convert(const struct flight *flight, const struct routed *routed, pool_task *task)
{
    pool_run(compute_pool(flight->step->compute), divide_up(flight->n_rows, TASK_ROWS), task,
             &(struct conversion){flight, routed});
}

static void prepare_rows(void *context, size_t index, size_t thread)
{
    (void)thread;
    const struct conversion *job = context;
    const struct flight *flight = job->flight;
    size_t hidden = flight->hidden, row_bytes = input_bytes(flight->form, hidden);
    for (size_t row = index * TASK_ROWS; row < min_size((index + 1) * TASK_ROWS, flight->n_rows);
         row++) {
        input_encode(flight->step->compute, flight->form, job->routed->inputs + row * hidden,
                     hidden, flight->inputs + row * row_bytes);
        memset(flight->sums + row * hidden, 0, hidden * sizeof(int64_t));
    }
}

void flight_begin(struct flight *flight, const struct routed *routed)
{
    const struct bank *bank = &flight->step->model->banks[routed->bank];
    flight->bank = (size_t)routed->bank;
    flight->hidden = bank->hidden;
    flight->n_rows = routed->n_rows;
    flight->form =
        expert_input_form(bank->types[EXPERT_GATE], bank->types[EXPERT_UP], flight->step->precise);
    convert(flight, routed, prepare_rows);
    sort_by_expert(flight, routed, bank->n_experts);
}

/* Leaves each needed row's number within the request in `places`. */
static size_t gather_rows(struct flight *flight, const uint64_t *slices, uint32_t *rows)
{
    uint32_t *places = memset(flight->places, 0, flight->n_rows * sizeof(uint32_t)), n_rows = 0;
    for (size_t i = 0; i < flight->n_experts; i++)
        for (size_t route = flight->starts[i]; slices[i] && route < flight->starts[i + 1]; route++)
            places[flight->rows[route]] = true;
    size_t row_bytes = input_bytes(flight->form, flight->hidden);
    for (uint32_t row = 0; row < flight->n_rows; row++) {
        if (!places[row])
            continue;
        memcpy(flight->payload + n_rows * row_bytes, flight->inputs + row * row_bytes, row_bytes);
        rows[n_rows] = row;
        places[row] = n_rows++;
    }
    flight->payload_size = n_rows * row_bytes;
    return n_rows;
}

void flight_request(struct flight *flight, const uint64_t *slices, uint32_t *rows)
{
    Wire__Compute *request = &flight->request;
    request->bank = (uint32_t)flight->bank;
    request->precise = flight->step->precise;
    request->row_count = (uint32_t)gather_rows(flight, slices, rows);
    size_t n_experts = 0, n_routes = 0;
    for (size_t i = 0; i < flight->n_experts; i++) {
        if (!slices[i])
            continue;
        request->experts[n_experts] = flight->experts[i];
        request->slices[n_experts] = slices[i];
        request->counts[n_experts++] = flight->starts[i + 1] - flight->starts[i];
        for (size_t route = flight->starts[i]; route < flight->starts[i + 1]; route++) {
            request->rows[n_routes] = flight->places[flight->rows[route]];
            request->weights[n_routes++] = flight->weights[route];
        }
    }
    request->n_experts = request->n_slices = request->n_counts = n_experts;
    request->n_rows = request->n_weights = n_routes;
}

static void finish_rows(void *context, size_t index, size_t thread)
{
    (void)thread;
    const struct conversion *job = context;
    const struct flight *flight = job->flight;
    size_t first = index * TASK_ROWS, hidden = flight->hidden;
    fixed_to_float(flight->step->compute, flight->sums + first * hidden,
                   min_size(TASK_ROWS, flight->n_rows - first) * hidden,
                   job->routed->outputs + first * hidden);
}

void flight_end(const struct flight *flight, const struct routed *routed)
{
    convert(flight, routed, finish_rows);
}
