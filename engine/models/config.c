#include "engine/kernels/exact_math.h"
#include "engine/models/binder.h"

#include <stdio.h>
#include <string.h>

const struct json *config_get(const struct binder *binder, const char *keys)
{
    char spellings[256], *rest = spellings;
    snprintf(spellings, sizeof spellings, "%s", keys);
    const struct json *value = NULL;
    while (!value && rest)
        value = json_get(binder->config, strsep(&rest, "|"));
    return value;
}

static void refuse(struct binder *binder, const char *keys, const char *wanted)
{
    binder_fail(binder, ERROR_INVALID, "%s: %.*s %s %s", binder->config_path,
                (int)strcspn(keys, "|"), keys,
                config_get(binder, keys) ? "must be" : "is missing; it must be", wanted);
}

size_t config_size(struct binder *binder, const char *keys, size_t otherwise, size_t max)
{
    const struct json *value = config_get(binder, keys);
    if (!value && otherwise != REQUIRED_SIZE)
        return otherwise;
    double number = json_number(value, 0);
    if (number >= 1 && number <= (double)max && number == floor(number))
        return (size_t)number;
    char wanted[64];
    snprintf(wanted, sizeof wanted, "a whole number from 1 to %zu", max);
    refuse(binder, keys, wanted);
    return 1;
}

size_t config_count(struct binder *binder, const char *keys, size_t otherwise, size_t max)
{
    bool zero = json_number(config_get(binder, keys), -1) == 0;
    return zero ? 0 : config_size(binder, keys, otherwise, max);
}

double config_number(struct binder *binder, const char *keys, double otherwise)
{
    const struct json *value = config_get(binder, keys);
    if (!value && !isnan(otherwise))
        return otherwise;
    double number = json_number(value, 0);
    if (number > 0 && number < 1e30)
        return number;
    refuse(binder, keys, "a number above 0");
    return 1;
}

bool config_flag(struct binder *binder, const char *keys, bool otherwise)
{
    const struct json *value = config_get(binder, keys);
    if (value && json_kind(value) != JSON_BOOL)
        refuse(binder, keys, "true or false");
    return json_flag(value, otherwise);
}

bool config_lists(struct binder *binder, const char *keys, size_t number)
{
    const struct json *list = config_get(binder, keys);
    bool well_formed = !list || json_kind(list) == JSON_ARRAY, found = false;
    for (size_t i = 0; well_formed && i < json_count(list); i++) {
        well_formed = json_kind(json_at(list, i)) == JSON_INT;
        found |= json_int(json_at(list, i), -1) == (int64_t)number;
    }
    if (!well_formed)
        refuse(binder, keys, "a list of whole numbers");
    return found;
}

bool config_layer_is(struct binder *binder, const char *keys, size_t layer_id, const char *kind,
                     const char *other_kind, bool otherwise)
{
    const struct json *list = config_get(binder, keys);
    if (!list)
        return otherwise;
    const char *name =
        json_kind(list) == JSON_ARRAY ? json_string(json_at(list, layer_id), "") : "";
    if (strcmp(name, kind) != 0 && strcmp(name, other_kind) != 0) {
        char wanted[128];
        snprintf(wanted, sizeof wanted, "a list with %s or %s for each layer", kind, other_kind);
        refuse(binder, keys, wanted);
    }
    return strcmp(name, kind) == 0;
}

void config_require(struct binder *binder, bool holds, const char *rule)
{
    if (!holds)
        binder_fail(binder, ERROR_INVALID, "%s: %s", binder->config_path, rule);
}

double config_yarn_magnitude(double factor, double weight)
{
    return factor <= 1 ? 1 : 0.1 * weight * exact_log(factor) + 1;
}

static void read_yarn(struct binder *binder, struct rope_config *rope, double max_positions)
{
    rope->scaling = ROPE_YARN;
    rope->original_positions =
        config_number(binder, "original_max_position_embeddings", max_positions);
    rope->factor = config_number(binder, "factor", max_positions / rope->original_positions);
    rope->beta_fast = config_number(binder, "beta_fast", 32);
    rope->beta_slow = config_number(binder, "beta_slow", 1);
    rope->truncate = config_flag(binder, "truncate", true);
    double mscale = json_number(config_get(binder, "mscale"), 0);
    double mscale_all_dim = json_number(config_get(binder, "mscale_all_dim"), 0);
    double magnitude = config_yarn_magnitude(rope->factor, 1);
    if (mscale != 0 && mscale_all_dim != 0)
        magnitude = config_yarn_magnitude(rope->factor, mscale) /
                    config_yarn_magnitude(rope->factor, mscale_all_dim);
    rope->magnitude = config_number(binder, "attention_factor", magnitude);
}

struct rope_config config_rope(struct binder *binder, size_t n_dims, double default_theta)
{
    double theta = config_number(binder, "rope_theta", default_theta);
    const struct json *outer = binder->config;
    /* rope_scaling is added by hand to stretch the context, so where both exist it is the newer. */
    const struct json *scaling = config_get(binder, "rope_scaling|rope_parameters");
    binder->config = json_get(outer, "rope_parameters");
    theta = config_number(binder, "rope_theta", theta);
    binder->config = scaling;
    theta = config_number(binder, "rope_theta", theta);
    binder->config = outer;
    return config_rope_from(binder, scaling, n_dims, theta);
}

struct rope_config config_rope_from(struct binder *binder, const struct json *scaling,
                                    size_t n_dims, double theta)
{
    struct rope_config rope = {.n_dims = n_dims, .theta = theta, .factor = 1, .magnitude = 1};
    double max_positions = config_number(binder, "max_position_embeddings", 1);
    const struct json *outer = binder->config;
    binder->config = scaling;
    config_require(binder, !binder->config || json_kind(binder->config) == JSON_OBJECT,
                   "rope_scaling and rope_parameters must be objects");

    const char *type = json_string(config_get(binder, "rope_type|type"), "default");
    if (strcmp(type, "yarn") == 0) {
        read_yarn(binder, &rope, max_positions);
    } else if (strcmp(type, "linear") == 0) {
        rope.scaling = ROPE_LINEAR;
        rope.factor = config_number(binder, "factor", REQUIRED_NUMBER);
    } else if (strcmp(type, "default") != 0) {
        binder_fail(binder, ERROR_UNSUPPORTED,
                    "%s has the rope_type '%.40s'; Shimmer knows default, linear and yarn",
                    binder->config_path, type);
    }
    binder->config = outer;
    config_require(binder, rope.theta > 1 && rope.factor >= 1,
                   "rope_theta must be above 1, and the rope factor at least 1");
    config_require(binder, n_dims % 2 == 0 && n_dims <= ROPE_MAX_DIMS,
                   "the rotated part of a head must be even, and at most 1024 wide");
    if (binder->failed)
        rope.n_dims = 0;
    return rope;
}

void config_stretch_context(struct binder *binder, const struct rope_config *rope)
{
    size_t *max_positions = &binder->model->max_positions;
    if (rope->scaling == ROPE_YARN)
        *max_positions = max_size(*max_positions,
                                  (size_t)fmin(rope->original_positions * rope->factor, 1 << 24));
}
