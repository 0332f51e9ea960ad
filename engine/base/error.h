/* Errors as values. A function that can fail returns false or NULL and fills a struct error: a
 * kind for callers to branch on, and a sentence that names the cause and the next step. */
#pragma once

#include <stdbool.h>

#define PRINTF_LIKE(format_index, first_argument)                                                  \
    __attribute__((format(printf, format_index, first_argument)))

enum error_kind {
    ERROR_NONE,
    ERROR_USAGE,       /* the command line is wrong: exit code 2 */
    ERROR_INVALID,     /* a file, request or message is malformed */
    ERROR_UNSUPPORTED, /* it is well formed, but not something Shimmer does */
    ERROR_NOT_FOUND,
    ERROR_IO,
    ERROR_NO_MEMORY,
    ERROR_NO_SPACE,
    ERROR_NETWORK,
};

struct error {
    enum error_kind kind;
    char message[1024];
};

void error_format(struct error *err, enum error_kind kind, const char *format, ...)
    PRINTF_LIKE(3, 4);
void error_format_errno(struct error *err, int code, const char *format, ...) PRINTF_LIKE(3, 4);
void error_format_context(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);

static inline bool error_failure(void)
{
    return false;
}

/* Each of these yields false, so that a failure is one statement: `return error_set(...)`. They
 * are macros so that the compiler and the analyser can see that. */
#define error_set(err, kind, ...) (error_format(err, kind, __VA_ARGS__), error_failure())
/* Appends ": " and the text of the errno value `code`, which also chooses the kind. */
#define error_errno(err, code, ...) (error_format_errno(err, code, __VA_ARGS__), error_failure())
/* Puts "context: " in front of an error that a callee has set. */
#define error_context(err, ...) (error_format_context(err, __VA_ARGS__), error_failure())
#define error_no_memory(err, what) error_set(err, ERROR_NO_MEMORY, "out of memory for %s", what)
