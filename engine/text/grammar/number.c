#include "engine/text/grammar/number.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#define DECIMALS 18
#define ONE ((fixed)1000000000000000000)
/* Beyond every bound that matters: a number has at most 19 digits before its point. */
#define FAR (ONE * ONE * 10)
/* From here on doubles are too coarse for fractions, which a reader might round over a bound. */
#define COARSE 1e15
#define MAX_WHOLE_DIGITS 19
#define MAX_FREE_DECIMALS 24
#define MAX_EXPONENT_DIGITS 2

enum part {
    START,
    WHOLE,
    ZERO,
    FRACTION,
    EXPONENT_SIGN,
    EXPONENT
};

static fixed power_of_ten(int exponent)
{
    fixed power = 1;
    while (exponent-- > 0)
        power *= 10;
    return power;
}

static fixed next_multiple(fixed value, fixed step)
{
    fixed rest = value % step;
    return value - rest + (rest > 0 ? step : 0);
}

/* The shortest decimal that reads back as `value`, which is what the schema's author wrote. */
static fixed fixed_of_double(double value, bool upwards)
{
    if (fabs(value) >= 1e19)
        return value < 0 ? -FAR : FAR;
    if (fabs(value) >= COARSE)
        return (fixed)(upwards ? ceil(value) : floor(value)) * ONE;
    char text[32];
    int precision = -1;
    do
        snprintf(text, sizeof text, "%.*e", ++precision, value);
    while (precision < 16 && strtod(text, NULL) != value);
    fixed digits = 0;
    const char *at = text;
    for (; *at != 'e'; at++)
        if (*at >= '0' && *at <= '9')
            digits = digits * 10 + (value < 0 ? '0' - *at : *at - '0');
    int shift = (int)strtol(at + 1, NULL, 10) - precision + DECIMALS;
    if (shift >= 0)
        return digits * power_of_ten(shift);
    fixed divisor = power_of_ten(MIN(-shift, 20));
    return upwards ? next_multiple(digits, divisor) / divisor
                   : -next_multiple(-digits, divisor) / divisor;
}

struct number_set number_set_new(bool integers)
{
    return (struct number_set){INT64_MIN * ONE, INT64_MAX * ONE, integers ? ONE : 1, !integers};
}

void number_set_bound(struct number_set *set, const struct json *bound, bool upper, bool exclusive)
{
    double value = json_number(bound, 0);
    fixed limit;
    if (json_kind(bound) == JSON_INT && fabs(value) >= COARSE)
        limit = ((fixed)json_int(bound, 0) + (upper ? -exclusive : exclusive)) * ONE;
    else if (exclusive)
        limit = fixed_of_double(nextafter(value, upper ? -INFINITY : INFINITY), !upper);
    else
        limit = fixed_of_double(value, !upper);
    if (upper)
        set->most = MIN(set->most, limit);
    else
        set->least = MAX(set->least, limit);
    set->is_free = false;
}

bool number_set_multiples(struct number_set *set, const struct json *factor)
{
    double value = json_number(factor, 0);
    fixed step = fixed_of_double(value, true);
    if (value >= COARSE || step <= 0 || step != fixed_of_double(value, false))
        return false;
    fixed divisor = set->step;
    for (fixed other = step; other;) {
        fixed rest = divisor % other;
        divisor = other;
        other = rest;
    }
    if (set->step / divisor > FAR / step)
        return false;
    set->step = set->step / divisor * step;
    set->is_free = false;
    if (set->step % ONE) {
        set->least = MAX(set->least, (fixed)(1 - COARSE) * ONE);
        set->most = MIN(set->most, (fixed)(COARSE - 1) * ONE);
    }
    return true;
}

void number_set_only(struct number_set *set, const struct json *value)
{
    number_set_bound(set, value, false, false);
    number_set_bound(set, value, true, false);
    /* A whole number is written without a point. */
    if (!number_set_is_empty(set) && set->least % ONE == 0)
        set->step = ONE;
}

bool number_set_is_empty(const struct number_set *set)
{
    return next_multiple(set->least, set->step) > set->most;
}

static bool add_digit(struct numeral *n, int digit)
{
    n->n_digits++;
    switch (n->part) {
    case START:
    case WHOLE:
        if (n->n_digits > MAX_WHOLE_DIGITS)
            return false;
        n->part = n->part == START && digit == 0 ? ZERO : WHOLE;
        n->magnitude = n->magnitude * 10 + digit * ONE;
        return true;
    case FRACTION:
        if (n->n_digits <= DECIMALS)
            n->magnitude += digit * power_of_ten(DECIMALS - (int)n->n_digits);
        return n->n_digits <= MAX_FREE_DECIMALS;
    case EXPONENT_SIGN:
    case EXPONENT:
        n->part = EXPONENT;
        return n->n_digits <= MAX_EXPONENT_DIGITS;
    default:
        return false;
    }
}

bool numeral_add(struct numeral *n, uint8_t byte)
{
    if (byte >= '0' && byte <= '9')
        return add_digit(n, byte - '0');
    if (byte == '-' && n->part == START && !n->negative)
        n->negative = true;
    else if (byte == '.' && (n->part == WHOLE || n->part == ZERO))
        n->part = FRACTION;
    else if ((byte == 'e' || byte == 'E') && n->n_digits && n->part < EXPONENT_SIGN)
        n->part = EXPONENT_SIGN;
    else if ((byte == '+' || byte == '-') && n->part == EXPONENT_SIGN)
        n->part = EXPONENT;
    else
        return false;
    n->n_digits = 0;
    return true;
}

/* Whether the set has a number of this sign with a magnitude in [from, from + width). */
static bool has_magnitude(const struct number_set *set, bool negative, fixed from, fixed width)
{
    fixed least = negative ? MAX(-set->most, 1) : set->least;
    fixed most = negative ? -set->least : set->most;
    return next_multiple(MAX(least, from), set->step) <= MIN(most, from + width - 1);
}

bool numeral_can_reach(const struct numeral *n, const struct number_set *set)
{
    if (set->is_free)
        return true;
    switch (n->part) {
    case START:
        return has_magnitude(set, n->negative, 0, FAR);
    case ZERO:
        return has_magnitude(set, n->negative, 0, ONE);
    case WHOLE:
        for (fixed from = n->magnitude, width = ONE; from < FAR; from *= 10, width *= 10)
            if (has_magnitude(set, n->negative, from, width))
                return true;
        return false;
    case FRACTION:
        return set->step % ONE && n->magnitude < (fixed)COARSE * ONE && n->n_digits <= DECIMALS &&
               has_magnitude(set, n->negative, n->magnitude,
                             power_of_ten(DECIMALS - (int)n->n_digits));
    default:
        return false;
    }
}

bool numeral_is_in(const struct numeral *n, const struct number_set *set)
{
    return n->n_digits && (set->is_free || has_magnitude(set, n->negative, n->magnitude, 1));
}
