#include "engine/base/log.h"

#include "engine/base/utf8.h"

#include <stdarg.h>
#include <stdio.h>

static const char *program_name = "shimmer";
static enum log_level threshold = LOG_INFO;

void log_set_program(const char *program)
{
    program_name = program;
}

void log_set_level(enum log_level level)
{
    threshold = level;
}

bool log_enabled(enum log_level level)
{
    return level <= threshold;
}

void log_line(enum log_level level, const char *format, ...)
{
    static const char *const labels[] = {"error: ", "warning: ", "", ""};
    if (!log_enabled(level))
        return;
    char line[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    utf8_make_printable(line);
    fprintf(stderr, "%s: %s%s\n", program_name, labels[level], line);
}
