/* What a family uses to describe itself: it reads its config and declares its weights through a
 * binder, which checks them against the checkpoint. The first error sticks, and later calls return
 * harmless values, so that a description reads straight through. */
#pragma once

#include "engine/blocks/latent_attention.h"
#include "engine/blocks/rope.h"
#include "engine/models/model.h"

#include <math.h>

#define NO_BANK (-1)

struct binder {
    struct model *model;
    const struct model_request *request;
    const struct json *config; /* the object that config_* read */
    const char *config_path;
    bool gguf; /* the tensors are as the GGUF converter left them, which rewrites some */
    /* What the next matrices are taken to be when there is only a config. It starts as the
     * config's dtype, and a family sets it around those that its vendor quantises. */
    enum weight_type assumed_type;
    enum weight_type projection_type; /* the same for bind_projection, by quantization_config */
    float norm_offset;                /* 1 in a family whose norms multiply by 1 + weight */
    struct error *err;
    bool failed, in_extra;
    /* Until binder_finish puts them after the banks. */
    struct bank tables[MODEL_MAX_TABLES];
    struct expert_place *table_places[MODEL_MAX_TABLES];
};

void binder_fail(struct binder *binder, enum error_kind kind, const char *format, ...)
    PRINTF_LIKE(3, 4);
/* Zeroed memory that lives as long as the model, or NULL once the binder has failed. */
void *binder_alloc(struct binder *binder, size_t count, size_t size);
/* Binds the family's extras too. */
bool binder_finish(struct binder *binder);

/* ---- The config (config.c). `keys` is a key, or its spellings as "one|other". A null counts as
 * absent, and gives `otherwise`. ---- */

#define REQUIRED_SIZE SIZE_MAX
#define REQUIRED_NUMBER NAN

const struct json *config_get(const struct binder *binder, const char *keys);
/* A whole number from 1 to `max`. */
size_t config_size(struct binder *binder, const char *keys, size_t otherwise, size_t max);
/* The same from 0. */
size_t config_count(struct binder *binder, const char *keys, size_t otherwise, size_t max);
/* A finite number above 0. */
double config_number(struct binder *binder, const char *keys, double otherwise);
bool config_flag(struct binder *binder, const char *keys, bool otherwise);
/* Whether a list of whole numbers holds this one. */
bool config_lists(struct binder *binder, const char *keys, size_t number);
/* Whether a list that names each layer as `kind` or `other_kind` gives this one the first. */
bool config_layer_is(struct binder *binder, const char *keys, size_t layer_id, const char *kind,
                     const char *other_kind, bool otherwise);
/* Fails with "config.json: `rule`" unless the rule holds. */
void config_require(struct binder *binder, bool holds, const char *rule);
/* rope_theta and rope_scaling, or the rope_parameters that transformers 5 saves in their place. */
struct rope_config config_rope(struct binder *binder, size_t n_dims, double default_theta);
/* The same for a family that finds its own theta, and its own object of scaling settings or NULL.
 */
struct rope_config config_rope_from(struct binder *binder, const struct json *scaling,
                                    size_t n_dims, double theta);
/* YaRN is switched on by editing rope_scaling alone, which leaves the stated limit short. */
void config_stretch_context(struct binder *binder, const struct rope_config *rope);
/* What YaRN multiplies queries and keys by, where `weight` is the config's mscale or its like. */
double config_yarn_magnitude(double factor, double weight);

/* ---- The weights (binder.c). A name is a printf format. The field is filled when the trunk is
 * loaded, so it must lie in memory from binder_alloc. ---- */

bool binder_has_tensor(const struct binder *binder, const char *format, ...) PRINTF_LIKE(2, 3);
void bind_matrix(struct binder *binder, struct matrix *matrix, size_t rows, size_t cols,
                 const char *format, ...) PRINTF_LIKE(5, 6);
/* The same for a matrix that is fp8 in a vendor's fp8 checkpoint. */
void bind_projection(struct binder *binder, struct matrix *matrix, size_t rows, size_t cols,
                     const char *format, ...) PRINTF_LIKE(5, 6);
/* The same for a router or another matrix that --trunk must leave as it is. */
void bind_sensitive_matrix(struct binder *binder, struct matrix *matrix, size_t rows, size_t cols,
                           const char *format, ...) PRINTF_LIKE(5, 6);
/* Latent attention's kv_b_proj after a prefix, or the attn_k_b and attn_v_b that GGUF makes of it.
 */
void bind_latent_up(struct binder *binder, struct latent_up *up, const struct latent_shape *shape,
                    const char *prefix_format, ...) PRINTF_LIKE(4, 5);
void bind_lookup(struct binder *binder, struct matrix *matrix, size_t rows, size_t cols,
                 const char *format, ...) PRINTF_LIKE(5, 6);
void bind_vector(struct binder *binder, const float **vector, size_t count, const char *format, ...)
    PRINTF_LIKE(4, 5);
/* A vector to which binder->norm_offset is added when it is loaded. */
void bind_norm(struct binder *binder, const float **vector, size_t count, const char *format, ...)
    PRINTF_LIKE(4, 5);
/* A vector that is stored as I64 or I32. Its values are exact up to 2^24. */
void bind_integers(struct binder *binder, const float **vector, size_t count, const char *format,
                   ...) PRINTF_LIKE(4, 5);

/* One way to name a layer's experts, after a prefix. Either each has its own three tensors, named
 * by `experts`, its number, a dot and one of `matrices`; or all share two, gate_up [E][2I][H] with
 * the gate's rows first, and down [E][H][I]. A list of namings ends with one of zeros. */
struct expert_naming {
    const char *experts, *matrices[EXPERT_MATRIX_COUNT];
    const char *gate_up, *down;
};

/* Takes GGUF's stacked experts, or else the first naming that the checkpoint uses, and the types
 * from it. Returns the bank's id. */
int bind_bank(struct binder *binder, const struct bank *shape, const struct expert_naming *namings,
              const char *prefix_format, ...) PRINTF_LIKE(4, 5);

/* Declares a region of each sequence's state, and returns the id by which sequence_region finds it.
 * With `page_positions` 0 it is one fixed page, such as a recurrent state, zero at position 0. */
size_t bind_state(struct binder *binder, size_t page_bytes, size_t page_positions);

/* A table that stays on the workers' drives. Returns its id for step->tables. */
int bind_table(struct binder *binder, size_t n_rows, size_t cols, const char *format, ...)
    PRINTF_LIKE(4, 5);
