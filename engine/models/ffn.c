#include "engine/models/ffn.h"

#include "engine/kernels/vector.h"

/* ---- Binding ---- */

struct ffn_shape ffn_configure(struct binder *binder, const char *n_experts_keys,
                               const char *expert_width_keys, double default_eps)
{
    struct ffn_shape shape = {.residual_scale = 1, .router.scale = 1};
    shape.hidden = config_size(binder, "hidden_size", REQUIRED_SIZE, BANK_MAX_HIDDEN);
    shape.expert_width = config_size(binder, expert_width_keys, REQUIRED_SIZE, FFN_MAX_WIDTH);
    shape.eps = (float)config_number(binder, "rms_norm_eps", default_eps);
    shape.router.n_experts = config_size(binder, n_experts_keys, REQUIRED_SIZE, BANK_MAX_EXPERTS);
    shape.router.top_k = binder->model->top_k =
        config_size(binder, "num_experts_per_tok", REQUIRED_SIZE, ROUTER_MAX_TOP_K);
    shape.router.normalize = config_flag(binder, "norm_topk_prob", false);
    config_require(binder, shape.router.top_k <= shape.router.n_experts,
                   "num_experts_per_tok must not exceed the number of experts");
    const char *activation = json_string(config_get(binder, "hidden_act"), "silu");
    config_require(binder, strcmp(activation, "silu") == 0 || strcmp(activation, "swish") == 0,
                   "hidden_act must be silu for this family");
    return shape;
}

size_t ffn_dense_width(struct binder *binder, size_t layer_id, size_t default_first_k)
{
    size_t first_k =
        config_count(binder, "first_k_dense_replace", default_first_k, MODEL_MAX_BANKS);
    bool dense =
        config_layer_is(binder, "mlp_layer_types", layer_id, "dense", "sparse", layer_id < first_k);
    return dense ? config_size(binder, "intermediate_size", REQUIRED_SIZE, FFN_MAX_WIDTH) : 0;
}

static void bind_mlp(struct binder *binder, struct ffn *ffn, const char *prefix, const char *name,
                     size_t width)
{
    size_t hidden = ffn->shape->hidden;
    struct matrix *matrices = ffn->mlp.matrices;
    bind_projection(binder, &matrices[EXPERT_GATE], width, hidden, "%s%sgate_proj.weight", prefix,
                    name);
    bind_projection(binder, &matrices[EXPERT_UP], width, hidden, "%s%sup_proj.weight", prefix,
                    name);
    bind_projection(binder, &matrices[EXPERT_DOWN], hidden, width, "%s%sdown_proj.weight", prefix,
                    name);
}

void ffn_bind(struct binder *binder, struct ffn *ffn, const struct ffn_shape *shape,
              const struct ffn_names *names, const char *prefix, size_t dense_width)
{
    *ffn = (struct ffn){
        .shape = shape,
        .bank = NO_BANK,
        .router = shape->router,
        .mlp.activation = {ACTIVATION_SILU},
    };
    bind_norm(binder, &ffn->norm, shape->hidden, "%spost_attention_layernorm.weight", prefix);
    if (dense_width > 0) {
        bind_mlp(binder, ffn, prefix, "mlp.", dense_width);
        return;
    }
    const struct bank bank = {
        .n_experts = (uint32_t)shape->router.n_experts,
        .hidden = (uint32_t)shape->hidden,
        .width = (uint32_t)shape->expert_width,
        .activation = ffn->mlp.activation,
    };
    bind_sensitive_matrix(binder, &ffn->router_weights, bank.n_experts, bank.hidden, "%s%s", prefix,
                          names->router);
    if (names->router_bias)
        bind_vector(binder, &ffn->router.bias, bank.n_experts, "%s%s", prefix, names->router_bias);
    if (shape->shared_width > 0)
        bind_mlp(binder, ffn, prefix, names->shared, shape->shared_width);
    if (shape->shared_width > 0 && names->shared_gate)
        bind_sensitive_matrix(binder, &ffn->shared_gate, 1, bank.hidden, "%s%s", prefix,
                              names->shared_gate);
    enum weight_type plain = binder->assumed_type;
    binder->assumed_type = binder->projection_type;
    ffn->bank = bind_bank(binder, &bank, names->experts, "%s", prefix);
    binder->assumed_type = plain;
}

/* ---- The forward pass ---- */

/* Each buffer is [max_rows][its width]. */
struct ffn_scratch {
    float *normed, *normed_next, *update;
    float *router_logits, *gate, *up;
    float *shared, *shared_gate;
    struct shared_expert_scratch shared_scratch;
};

struct ffn_scratch *ffn_scratch_new(struct step *step, const struct ffn_shape *shape,
                                    size_t max_dense_width)
{
    struct ffn_scratch *scratch = arena_alloc(&step->arena, 1, sizeof *scratch);
    if (!scratch)
        return NULL;
    *scratch = (struct ffn_scratch){
        .normed = step_buffer(step, shape->hidden),
        .normed_next = step_buffer(step, shape->hidden),
        .update = step_buffer(step, shape->hidden),
        .router_logits = step_buffer(step, shape->router.n_experts),
        .gate = step_buffer(step, max_dense_width),
        .up = step_buffer(step, max_dense_width),
    };
    if (shape->shared_width > 0) {
        scratch->shared = step_buffer(step, shape->hidden);
        scratch->shared_gate = step_buffer(step, 1);
        scratch->shared_scratch =
            shared_expert_scratch_new(&step->arena, step->max_rows, shape->hidden);
    }
    return scratch;
}

static bool has_shared_expert(const struct ffn *ffn)
{
    return ffn->bank != NO_BANK && ffn->shape->shared_width > 0;
}

static void dense_mlp(struct step *step, const struct ffn *ffn, const struct ffn_scratch *scratch)
{
    const struct matrix *matrices = ffn->mlp.matrices;
    const struct product gate_up[] = {{&matrices[EXPERT_GATE], scratch->gate},
                                      {&matrices[EXPERT_UP], scratch->up}};
    compute_products(step->compute, gate_up, COUNT_OF(gate_up), scratch->normed, step->n_rows,
                     step->precise);
    activation_apply(step->compute, &ffn->mlp.activation, scratch->gate, scratch->up,
                     step->n_rows * matrices[EXPERT_GATE].rows);
    step_multiply(step, scratch->update, &matrices[EXPERT_DOWN], scratch->gate, step->n_rows);
}

struct row_work {
    const struct ffn *ffn;
    const struct ffn_scratch *scratch;
    struct route *routes;
    float *stream;
};

static void choose_row(struct step *step, size_t row, const void *context)
{
    const struct row_work *work = context;
    const struct router *router = &work->ffn->router;
    router_choose(step->compute, router, work->scratch->router_logits + row * router->n_experts,
                  work->routes + row * router->top_k);
}

static void route(struct step *step, const struct ffn *ffn, const struct ffn_scratch *scratch,
                  const float *normed, struct routed *routed)
{
    step_multiply(step, scratch->router_logits, &ffn->router_weights, normed, step->n_rows);
    step_each_row(step, choose_row, &(struct row_work){ffn, scratch, .routes = routed->routes});
    *routed = (struct routed){ffn->bank,      step->n_rows, ffn->router.top_k,
                              routed->routes, normed,       scratch->update};
}

void ffn_before_experts(struct step *step, const struct ffn *ffn, struct ffn_scratch *scratch,
                        const float *stream)
{
    step_norm_rows(step, scratch->normed, stream, ffn->norm, ffn->shape->eps, ffn->shape->hidden);
    if (ffn->bank == NO_BANK)
        dense_mlp(step, ffn, scratch);
    else
        route(step, ffn, scratch, scratch->normed, &step->routed);
}

bool ffn_beside_experts(struct step *step, const struct ffn *ffn, struct ffn_scratch *scratch,
                        struct error *err)
{
    if (!has_shared_expert(ffn))
        return true;
    if (ffn->shared_gate.rows > 0) {
        step_multiply(step, scratch->shared_gate, &ffn->shared_gate, scratch->normed, step->n_rows);
        vector_sigmoid(step->compute, scratch->shared_gate, scratch->shared_gate, step->n_rows);
    }
    return shared_expert_forward(step->compute, &ffn->mlp, &scratch->shared_scratch,
                                 scratch->normed, step->n_rows, step->precise, scratch->shared,
                                 err);
}

/* The residual stream changes little from one layer to the next, so the next router, asked now,
 * mostly names the experts that it will choose. */
void ffn_guess_routes(struct step *step, const struct ffn *next, struct ffn_scratch *scratch,
                      const float *stream)
{
    if (next->bank == NO_BANK)
        return;
    step_norm_rows(step, scratch->normed_next, stream, next->norm, next->shape->eps,
                   next->shape->hidden);
    route(step, next, scratch, scratch->normed_next, &step->guessed);
}

static void add_row(struct step *step, size_t row, const void *context)
{
    const struct row_work *work = context;
    const struct ffn *ffn = work->ffn;
    const struct ffn_scratch *scratch = work->scratch;
    size_t hidden = ffn->shape->hidden, at = row * hidden;
    if (has_shared_expert(ffn))
        vector_add_scaled(step->compute, scratch->update + at, scratch->shared + at,
                          ffn->shared_gate.rows > 0 ? scratch->shared_gate[row] : 1, hidden);
    vector_add_scaled(step->compute, work->stream + at, scratch->update + at,
                      ffn->shape->residual_scale, hidden);
}

void ffn_after_experts(struct step *step, const struct ffn *ffn, struct ffn_scratch *scratch,
                       float *stream)
{
    step_each_row(step, add_row, &(struct row_work){ffn, scratch, .stream = stream});
}
