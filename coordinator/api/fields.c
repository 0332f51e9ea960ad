#include "coordinator/api/fields.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static const struct json *find(const struct json *object, const char *name)
{
    const char *dot = strrchr(name, '.');
    return json_get(object, dot ? dot + 1 : name);
}

static bool wrong_type(const char *name, enum json_kind wanted, struct api_error *error)
{
    static const char *const kinds[] = {
        [JSON_BOOL] = "true or false", [JSON_INT] = "a whole number", [JSON_FLOAT] = "a number",
        [JSON_STRING] = "a string",    [JSON_ARRAY] = "a list",       [JSON_OBJECT] = "an object",
    };
    return api_refuse(error, 400, "invalid_type", name, "'%s' must be %s", name, kinds[wanted]);
}

bool field_is(const struct json *object, const char *name, enum json_kind kind,
              struct api_error *error)
{
    const struct json *field = find(object, name);
    return !field || json_kind(field) == kind || wrong_type(name, kind, error);
}

bool field_flag(const struct json *object, const char *name, bool *value, struct api_error *error)
{
    *value = json_flag(find(object, name), *value);
    return field_is(object, name, JSON_BOOL, error);
}

bool field_number(const struct json *object, const char *name, double min, double max,
                  double *value, struct api_error *error)
{
    const struct json *field = find(object, name);
    if (!field)
        return true;
    if (!json_is_number(field))
        return wrong_type(name, JSON_FLOAT, error);
    *value = json_number(field, 0);
    return (*value >= min && *value <= max) ||
           field_refuse(error, name, "'%s' must be from %g to %g", name, min, max);
}

bool field_integer(const struct json *object, const char *name, int64_t min, int64_t max,
                   int64_t *value, struct api_error *error)
{
    const struct json *field = find(object, name);
    if (!field)
        return true;
    /* Some clients hold every number as a double, and send 100.0. */
    double number = json_number(field, NAN);
    if (json_kind(field) == JSON_INT)
        *value = json_int(field, 0);
    else if (fabs(number) < 0x1p63 && number == trunc(number))
        *value = (int64_t)number;
    else
        return wrong_type(name, JSON_INT, error);
    if (*value >= min && *value <= max)
        return true;
    return max == INT64_MAX
               ? field_refuse(error, name, "'%s' must be %" PRId64 " or more", name, min)
               : field_refuse(error, name, "'%s' must be from %" PRId64 " to %" PRId64, name, min,
                              max);
}
