/* A model: its sizes, its banks of experts and the tensors of its trunk. Opening one reads only
 * the config and the headers; trunk.h brings in the weights. It holds no conversation's state. */
#pragma once

#include "engine/base/json.h"
#include "engine/blocks/bank.h"
#include "engine/formats/checkpoint.h"

/* Where bytes lie among the source's files. */
struct extent {
    uint64_t offset;
    uint32_t file;
};

/* Orders extents as they lie in the files. */
int extent_compare(const struct extent *a, const struct extent *b);

struct expert_place {
    struct extent planes[EXPERT_MATRIX_COUNT][PLANE_COUNT];
};

enum trunk_role {
    TRUNK_MATRIX, /* multiplied for every token */
    TRUNK_LOOKUP, /* one row is read for each token */
    TRUNK_VECTOR, /* small, and widened to f32 when loaded */
};

/* One weight of the trunk, and the family's field that is to receive it. */
struct trunk_entry {
    enum trunk_role role;
    bool sensitive;                            /* never quantised */
    bool integers;                             /* a vector of I64 or I32 */
    float added;                               /* to each value of a vector */
    struct matrix shape;                       /* without data; a vector is one row */
    const struct tensor *tensors[PLANE_COUNT]; /* NULL if the model was opened from its config */
    struct matrix *matrix;
    const float **vector;
};

/* A part of a sequence's state, which grows by a page for every so many positions. If that is 0, it
 * is a single page that each position overwrites. */
struct state_region {
    size_t page_bytes, page_positions;
};

/* A part of a checkpoint that the model runs without. No extra counts towards the fingerprint, is
 * quantised or is streamed, so what was stored without one serves the same model with it. */
enum extra_kind {
    EXTRA_DRAFTER,
    EXTRA_VISION,
    EXTRA_COUNT,
};

struct extra {
    const void *weights;     /* the family's own; NULL if the model is without it */
    struct error absence;    /* why, if the config promises one; or ERROR_NONE */
    size_t first, n_entries; /* among the model's entries */
};

struct model {
    const struct family *family;
    struct source *source;         /* borrowed */
    struct checkpoint *checkpoint; /* NULL if the model was opened from its config */
    struct json *config;

    size_t vocab, n_layers, max_positions;
    size_t top_k;    /* the most experts that a token uses in one layer */
    size_t max_cols; /* the longest input of any trunk matrix */

    size_t n_banks, n_tables, n_draft_banks; /* in `banks`, in this order */
    struct bank banks[MODEL_MAX_BANKS];
    struct expert_place *places[MODEL_MAX_BANKS]; /* [n_experts], if the checkpoint has them */

    size_t n_entries;                 /* the trunk's, which the extras' follow */
    size_t n_regions, n_main_regions; /* all; and without the drafter's, which come last */
    struct extra extras[EXTRA_COUNT];
    const struct trunk_entry *entries;
    const struct state_region *regions;

    void *weights; /* the family's own */
    struct arena arena;
    struct buffer entry_table, region_table;
};

struct model_request {
    bool config_only; /* assume the types that the config implies, and open no weights */
    bool precise;     /* keep the caches in f32 */
    /* For a checkpoint that holds only the trunk: the banks and tables that the whole one had. */
    const struct bank *banks;
    size_t n_banks;
};

/* The source must outlive the model. */
struct model *model_open(struct source *source, const struct model_request *request,
                         struct error *err);
void model_close(struct model *model);
/* Before anything is made for the model. The banks stay, since the workers have them anyway. */
void model_drop_drafter(struct model *model);

/* Tells models and revisions apart without reading them whole: a hash of the shapes and types, and
 * of samples from across the trunk and the experts. */
bool model_fingerprint(const struct model *model, uint64_t *fingerprint, struct error *err);
size_t model_bank_count(const struct model *model); /* of every kind */
uint64_t model_table_bytes(const struct model *model);
uint64_t model_expert_bytes(const struct model *model);
/* The bytes that a role's weights take once loaded. */
uint64_t model_trunk_bytes(const struct model *model, enum trunk_role role);
uint64_t model_extra_bytes(const struct model *model, enum extra_kind kind);
