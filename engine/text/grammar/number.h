/* Sets of numbers, and whether a number that is being written can still land in one. The
 * arithmetic is exact, in units of 10^-18. */
#pragma once

#include "engine/base/json.h"

__extension__ typedef __int128 fixed;

/* The multiples of `step` from `least` to `most`. */
struct number_set {
    fixed least, most, step;
    bool is_free; /* any number at all, and so also one with an exponent */
};

struct number_set number_set_new(bool integers);
void number_set_bound(struct number_set *set, const struct json *bound, bool upper, bool exclusive);
/* False if the factor is too large or too fine. */
bool number_set_multiples(struct number_set *set, const struct json *factor);
void number_set_only(struct number_set *set, const struct json *value);
bool number_set_is_empty(const struct number_set *set);

/* A number as far as it is written. Start from {0}. It has no padding, as it is hashed. */
struct numeral {
    fixed magnitude;
    uint32_t part, n_digits, negative, unused;
};

/* False if no number goes on with this byte. */
bool numeral_add(struct numeral *numeral, uint8_t byte);
bool numeral_can_reach(const struct numeral *numeral, const struct number_set *set);
bool numeral_is_in(const struct numeral *numeral, const struct number_set *set);
