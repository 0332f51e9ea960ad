/* Typed fields of a request. Null is the same as absent, and leaves the value as it was. A field of
 * the wrong type, or out of its range, is a 400 that names it. `name` must be a constant; in one
 * such as "stream_options.include_usage", the last part is the key in `object`. */
#pragma once

#include "coordinator/api/http.h"

#define field_refuse(error, name, ...) api_refuse(error, 400, "invalid_value", name, __VA_ARGS__)
#define field_unsupported(error, name, ...)                                                        \
    api_refuse(error, 400, "unsupported_value", name, __VA_ARGS__)

/* Passes also if the field is absent. */
bool field_is(const struct json *object, const char *name, enum json_kind kind,
              struct api_error *error);
bool field_flag(const struct json *object, const char *name, bool *value, struct api_error *error);
bool field_number(const struct json *object, const char *name, double min, double max,
                  double *value, struct api_error *error);
bool field_integer(const struct json *object, const char *name, int64_t min, int64_t max,
                   int64_t *value, struct api_error *error);
