/* Lines for the operator, on stderr. Any thread may log. Control characters and broken UTF-8 are
 * replaced, so that a name from a file or a peer cannot forge a line or steer the terminal. */
#pragma once

#include "engine/base/error.h"

enum log_level {
    LOG_ERROR,
    LOG_WARNING,
    LOG_INFO,
    LOG_DEBUG,
};

/* `program` starts every line and must outlive the log. Call before starting threads. */
void log_set_program(const char *program);
void log_set_level(enum log_level level);
bool log_enabled(enum log_level level);
void log_line(enum log_level level, const char *format, ...) PRINTF_LIKE(2, 3);

#define log_error(...) log_line(LOG_ERROR, __VA_ARGS__)
#define log_warning(...) log_line(LOG_WARNING, __VA_ARGS__)
#define log_info(...) log_line(LOG_INFO, __VA_ARGS__)
#define log_debug(...) log_line(LOG_DEBUG, __VA_ARGS__)
