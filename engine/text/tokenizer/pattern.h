/* A pattern that cuts valid UTF-8 into its matches and the gaps between them. It keeps the state
 * of one scan, so one thread uses it at a time. */
#pragma once

#include "engine/base/buffer.h"

#define PATTERN_MAX_BYTES 16384

enum pattern_syntax {
    PATTERN_STRING,
    PATTERN_ONIGURUMA,
};

struct pattern;

struct pattern *pattern_new(const char *source, size_t size, enum pattern_syntax syntax,
                            struct error *err);
void pattern_free(struct pattern *pattern);

/* A match may be empty; a gap never is. Returning false ends the scan with a failure. */
typedef bool pattern_visitor(void *context, size_t start, size_t end, bool is_match);

/* Visits spans that cover the text, in order. The visitor must not scan with the same pattern. */
bool pattern_scan(struct pattern *pattern, const char *text, size_t size, pattern_visitor *visit,
                  void *context, struct error *err);
