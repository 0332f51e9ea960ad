#include "engine/models/binder.h"

#include "engine/models/family.h"
#include "engine/models/layout.h"

#include <stdarg.h>
#include <stdio.h>

struct name {
    char text[256];
};

/* Formats the arguments that follow `format` in the calling function. */
#define FORMAT_INTO(array, format)                                                                 \
    do {                                                                                           \
        va_list args;                                                                              \
        va_start(args, format);                                                                    \
        vsnprintf(array, sizeof(array), format, args);                                             \
        va_end(args);                                                                              \
    } while (0)

PRINTF_LIKE(1, 2) static struct name name_of(const char *format, ...)
{
    struct name name;
    FORMAT_INTO(name.text, format);
    return name;
}

void binder_fail(struct binder *binder, enum error_kind kind, const char *format, ...)
{
    if (binder->failed)
        return;
    binder->failed = true;
    binder->err->kind = kind;
    FORMAT_INTO(binder->err->message, format);
}

void *binder_alloc(struct binder *binder, size_t count, size_t size)
{
    void *memory = binder->failed ? NULL : arena_alloc(&binder->model->arena, count, size);
    if (!memory)
        binder_fail(binder, ERROR_NO_MEMORY, "out of memory for the model's description");
    return memory;
}

static size_t count_entries(const struct model *model)
{
    return model->entry_table.size / sizeof *model->entries;
}

static size_t count_regions(const struct model *model)
{
    return model->region_table.size / sizeof *model->regions;
}

static void bind_extra(const struct binder *outer, enum extra_kind kind)
{
    struct model *model = outer->model;
    struct extra *extra = &model->extras[kind];
    size_t n_draft_banks = model->n_draft_banks, n_regions = count_regions(model);
    struct binder binder = *outer;
    binder.err = &extra->absence;
    binder.in_extra = true;
    extra->first = count_entries(model);
    extra->weights = model->family->bind_extra[kind](&binder);
    if (binder.failed) {
        model->n_draft_banks = n_draft_banks;
        extra->weights = NULL;
        buffer_truncate(&model->entry_table, extra->first * sizeof *model->entries);
        buffer_truncate(&model->region_table, n_regions * sizeof *model->regions);
    }
    extra->n_entries = count_entries(model) - extra->first;
}

bool binder_finish(struct binder *binder)
{
    struct model *model = binder->model;
    for (size_t i = 0; i < model->n_tables; i++) {
        model->banks[model->n_banks + i] = binder->tables[i];
        model->places[model->n_banks + i] = binder->table_places[i];
    }
    model->n_entries = count_entries(model);
    model->n_main_regions = count_regions(model);
    for (enum extra_kind kind = 0; kind < EXTRA_COUNT && !binder->failed; kind++)
        if (model->family->bind_extra[kind])
            bind_extra(binder, kind);
    if (model->entry_table.failed || model->region_table.failed)
        binder_fail(binder, ERROR_NO_MEMORY, "out of memory for the model's description");
    config_require(binder,
                   !binder->request->banks || model_bank_count(model) == binder->request->n_banks,
                   "it has fewer layers of experts than when the model was spread");
    model->entries = (const struct trunk_entry *)model->entry_table.data;
    model->regions = (const struct state_region *)model->region_table.data;
    model->n_regions = count_regions(model);
    return !binder->failed;
}

bool binder_has_tensor(const struct binder *binder, const char *format, ...)
{
    struct name name;
    FORMAT_INTO(name.text, format);
    return binder->model->checkpoint && layout_exists(binder->model->checkpoint, name.text);
}

static bool find_matrix(struct binder *binder, const char *name, size_t count, size_t rows,
                        size_t cols, struct stored_matrix *found)
{
    const struct checkpoint *checkpoint = binder->model->checkpoint;
    *found = (struct stored_matrix){.type = binder->assumed_type};
    if (!binder->failed && checkpoint)
        binder->failed = !layout_find(checkpoint, name, count, rows, cols, found, binder->err);
    return !binder->failed;
}

/* The entry is one matrix, stored as a stack of `count` with `rows` each. */
static void add_stack(struct binder *binder, struct trunk_entry entry, size_t count, size_t rows,
                      size_t cols, const char *name)
{
    struct stored_matrix stored;
    if (!find_matrix(binder, name, count, rows, cols, &stored))
        return;
    entry.shape = matrix_view(stored.type, count * rows, cols, NULL, NULL);
    for (int plane = 0; plane < PLANE_COUNT; plane++)
        entry.tensors[plane] = stored.tensors[plane];
    if (entry.matrix)
        *entry.matrix = entry.shape;
    if (entry.role == TRUNK_MATRIX)
        binder->model->max_cols = max_size(binder->model->max_cols, cols);
    buffer_append(&binder->model->entry_table, &entry, sizeof entry);
}

static void add_entry(struct binder *binder, struct trunk_entry entry, size_t rows, size_t cols,
                      const char *name)
{
    add_stack(binder, entry, 1, rows, cols, name);
}

void bind_matrix(struct binder *binder, struct matrix *matrix, size_t rows, size_t cols,
                 const char *format, ...)
{
    struct name name;
    FORMAT_INTO(name.text, format);
    add_entry(binder, (struct trunk_entry){TRUNK_MATRIX, .matrix = matrix}, rows, cols, name.text);
}

void bind_projection(struct binder *binder, struct matrix *matrix, size_t rows, size_t cols,
                     const char *format, ...)
{
    struct name name;
    FORMAT_INTO(name.text, format);
    enum weight_type plain = binder->assumed_type;
    binder->assumed_type = binder->projection_type;
    bind_matrix(binder, matrix, rows, cols, "%s", name.text);
    binder->assumed_type = plain;
}

void bind_sensitive_matrix(struct binder *binder, struct matrix *matrix, size_t rows, size_t cols,
                           const char *format, ...)
{
    struct name name;
    FORMAT_INTO(name.text, format);
    add_entry(binder, (struct trunk_entry){TRUNK_MATRIX, .sensitive = true, .matrix = matrix}, rows,
              cols, name.text);
}

void bind_latent_up(struct binder *binder, struct latent_up *up, const struct latent_shape *shape,
                    const char *prefix_format, ...)
{
    struct name prefix;
    FORMAT_INTO(prefix.text, prefix_format);
    struct trunk_entry entry = {TRUNK_MATRIX, .sensitive = true, .matrix = &up->kv};
    if (!binder->gguf) {
        add_entry(binder, entry, shape->n_heads * (shape->nope_dim + shape->value_dim), shape->rank,
                  name_of("%skv_b_proj.weight", prefix.text).text);
        return;
    }
    add_stack(binder, entry, shape->n_heads, shape->value_dim, shape->rank,
              name_of("%sattn_v_b.weight", prefix.text).text);
    entry.matrix = &up->keys;
    add_stack(binder, entry, shape->n_heads, shape->rank, shape->nope_dim,
              name_of("%sattn_k_b.weight", prefix.text).text);
}

void bind_lookup(struct binder *binder, struct matrix *matrix, size_t rows, size_t cols,
                 const char *format, ...)
{
    struct name name;
    FORMAT_INTO(name.text, format);
    add_entry(binder, (struct trunk_entry){TRUNK_LOOKUP, .matrix = matrix}, rows, cols, name.text);
}

void bind_vector(struct binder *binder, const float **vector, size_t count, const char *format, ...)
{
    struct name name;
    FORMAT_INTO(name.text, format);
    add_entry(binder, (struct trunk_entry){TRUNK_VECTOR, .vector = vector}, 1, count, name.text);
}

void bind_norm(struct binder *binder, const float **vector, size_t count, const char *format, ...)
{
    struct name name;
    FORMAT_INTO(name.text, format);
    const struct trunk_entry entry = {TRUNK_VECTOR, .added = binder->norm_offset, .vector = vector};
    add_entry(binder, entry, 1, count, name.text);
}

void bind_integers(struct binder *binder, const float **vector, size_t count, const char *format,
                   ...)
{
    struct name name;
    FORMAT_INTO(name.text, format);
    const struct checkpoint *checkpoint = binder->model->checkpoint;
    struct trunk_entry entry = {TRUNK_VECTOR, .integers = true, .vector = vector,
                                .shape = matrix_view(WEIGHT_F32, 1, count, NULL, NULL)};
    if (!binder->failed && checkpoint) {
        entry.tensors[PLANE_CODES] =
            layout_find_integers(checkpoint, name.text, count, binder->err);
        binder->failed = !entry.tensors[PLANE_CODES];
    }
    if (!binder->failed)
        buffer_append(&binder->model->entry_table, &entry, sizeof entry);
}

size_t bind_state(struct binder *binder, size_t page_bytes, size_t page_positions)
{
    struct buffer *table = &binder->model->region_table;
    const struct state_region region = {page_bytes, page_positions};
    size_t id = table->size / sizeof region;
    buffer_append(table, &region, sizeof region);
    return id;
}

/* Records that one matrix of an expert is the `index`th of its shape in the stored tensors. */
static void place_matrix(const struct bank *bank, int which, const struct stored_matrix *stored,
                         size_t index, struct expert_place *place)
{
    for (int plane = 0; plane < PLANE_COUNT; plane++) {
        const struct tensor *tensor = stored->tensors[plane];
        if (tensor)
            place->planes[which][plane] = (struct extent){
                .offset =
                    tensor->offset + index * bank_plane_bytes(bank, which, plane, bank->width),
                .file = tensor->file,
            };
    }
}

static void place_separate(struct binder *binder, struct bank *bank, const char *prefix,
                           const struct expert_naming *naming, struct expert_place *places)
{
    for (size_t expert = 0; expert < (places ? bank->n_experts : 1); expert++) {
        for (int which = 0; which < EXPERT_MATRIX_COUNT; which++) {
            struct name name =
                name_of("%s%s%zu.%s", prefix, naming->experts, expert, naming->matrices[which]);
            struct matrix shape = bank_matrix(bank, which, bank->width);
            struct stored_matrix stored;
            if (!find_matrix(binder, name.text, 1, shape.rows, shape.cols, &stored))
                return;
            if (expert > 0 && stored.type != bank->types[which])
                binder_fail(
                    binder, ERROR_UNSUPPORTED,
                    "the tensor %s is %s, unlike the same tensor of the layer's first expert",
                    name.text, weight_format(stored.type)->name);
            bank->types[which] = stored.type;
            if (places)
                place_matrix(bank, which, &stored, 0, &places[expert]);
        }
    }
}

static void place_fused(struct binder *binder, struct bank *bank, const char *prefix,
                        const struct expert_naming *naming, struct expert_place *places)
{
    struct stored_matrix gate_up, down;
    if (!find_matrix(binder, name_of("%s%s", prefix, naming->gate_up).text, bank->n_experts,
                     2 * (size_t)bank->width, bank->hidden, &gate_up) ||
        !find_matrix(binder, name_of("%s%s", prefix, naming->down).text, bank->n_experts,
                     bank->hidden, bank->width, &down))
        return;
    binder->failed = !layout_check_halves(&gate_up, bank->width, binder->err);
    bank->types[EXPERT_GATE] = bank->types[EXPERT_UP] = gate_up.type;
    bank->types[EXPERT_DOWN] = down.type;
    for (size_t expert = 0; places && expert < bank->n_experts; expert++) {
        place_matrix(bank, EXPERT_GATE, &gate_up, 2 * expert, &places[expert]);
        place_matrix(bank, EXPERT_UP, &gate_up, 2 * expert + 1, &places[expert]);
        place_matrix(bank, EXPERT_DOWN, &down, expert, &places[expert]);
    }
}

/* GGUF has a tensor for each of the three matrices, or else gate and up fused. */
static void place_stacked(struct binder *binder, struct bank *bank, const char *prefix,
                          struct expert_place *places)
{
    static const char *const names[EXPERT_MATRIX_COUNT] = {
        "ffn_gate_exps.weight", "ffn_up_exps.weight", "ffn_down_exps.weight"};
    const struct expert_naming fused = {.gate_up = "ffn_gate_up_exps.weight",
                                        .down = names[EXPERT_DOWN]};
    if (binder_has_tensor(binder, "%s%s", prefix, fused.gate_up)) {
        place_fused(binder, bank, prefix, &fused, places);
        return;
    }
    for (int which = 0; which < EXPERT_MATRIX_COUNT; which++) {
        struct matrix shape = bank_matrix(bank, which, bank->width);
        struct stored_matrix stored;
        if (!find_matrix(binder, name_of("%s%s", prefix, names[which]).text, bank->n_experts,
                         shape.rows, shape.cols, &stored))
            return;
        bank->types[which] = stored.type;
        for (size_t expert = 0; places && expert < bank->n_experts; expert++)
            place_matrix(bank, which, &stored, expert, &places[expert]);
    }
}

static const struct expert_naming *choose_naming(const struct binder *binder, const char *prefix,
                                                 const struct expert_naming *namings)
{
    for (const struct expert_naming *naming = namings; naming->experts || naming->down; naming++)
        if (naming->down ? binder_has_tensor(binder, "%s%s", prefix, naming->down)
                         : binder_has_tensor(binder, "%s%s0.%s", prefix, naming->experts,
                                             naming->matrices[EXPERT_DOWN]))
            return naming;
    return namings;
}

/* The experts are elsewhere: the bank is as it was recorded, if the config still agrees. */
static void recall_bank(struct binder *binder, struct bank *bank, size_t id)
{
    const struct model_request *request = binder->request;
    for (int which = 0; id < request->n_banks && which < EXPERT_MATRIX_COUNT; which++)
        bank->types[which] = request->banks[id].types[which];
    config_require(binder,
                   id < request->n_banks && bank_hash(0, bank) == bank_hash(0, &request->banks[id]),
                   "its experts are not those that the model had when it was spread");
}

static void check_bank(struct binder *binder, const struct bank *bank)
{
    if (!binder->failed && !bank_check(bank, binder->err)) {
        error_context(binder->err, "%s", binder->config_path);
        binder->failed = true;
    }
}

int bind_bank(struct binder *binder, const struct bank *shape, const struct expert_naming *namings,
              const char *prefix_format, ...)
{
    struct model *model = binder->model;
    struct name prefix;
    FORMAT_INTO(prefix.text, prefix_format);
    config_require(binder,
                   model->n_banks + model->n_draft_banks < MODEL_MAX_BANKS - MODEL_MAX_TABLES,
                   "it has over 1008 layers of experts");
    if (binder->failed)
        return NO_BANK;
    size_t id = binder->in_extra ? model_bank_count(model) : model->n_banks;
    ++*(binder->in_extra ? &model->n_draft_banks : &model->n_banks);
    struct bank *bank = &model->banks[id];
    *bank = *shape;
    if (binder->request->banks) {
        recall_bank(binder, bank, id);
    } else {
        if (model->checkpoint)
            model->places[id] = binder_alloc(binder, bank->n_experts, sizeof *model->places[id]);
        const struct expert_naming *naming = choose_naming(binder, prefix.text, namings);
        if (binder->gguf)
            place_stacked(binder, bank, prefix.text, model->places[id]);
        else
            (naming->down ? place_fused : place_separate)(binder, bank, prefix.text, naming,
                                                          model->places[id]);
    }
    check_bank(binder, bank);
    return (int)id;
}

int bind_table(struct binder *binder, size_t n_rows, size_t cols, const char *format, ...)
{
    struct model *model = binder->model;
    const struct model_request *request = binder->request;
    struct name name;
    FORMAT_INTO(name.text, format);
    config_require(binder,
                   model->n_tables < MODEL_MAX_TABLES && n_rows > 0 && cols > 0 &&
                       cols <= BANK_MAX_HIDDEN,
                   "it has over 16 tables, or one without rows or columns");
    size_t id = model->n_tables, recorded = banks_of_experts(request->banks, request->n_banks) + id;
    struct stored_matrix stored = {WEIGHT_F32};
    if (binder->failed ||
        (!request->banks && !find_matrix(binder, name.text, 1, n_rows, cols, &stored)))
        return 0;
    if (request->banks && recorded < request->n_banks)
        stored.type = request->banks[recorded].types[EXPERT_GATE];
    struct bank *table = &binder->tables[model->n_tables++];
    *table = table_bank(stored.type, n_rows, (uint32_t)cols);
    if (request->banks)
        recall_bank(binder, table, recorded);
    check_bank(binder, table);
    if (stored.tensors[PLANE_CODES])
        binder->table_places[id] =
            binder_alloc(binder, table->n_experts, sizeof(struct expert_place));
    for (size_t stripe = 0; binder->table_places[id] && stripe < table->n_experts; stripe++)
        place_matrix(table, EXPERT_GATE, &stored, stripe, &binder->table_places[id][stripe]);
    return (int)id;
}
