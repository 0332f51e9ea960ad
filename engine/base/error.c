#include "engine/base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void append(struct error *err, const char *text)
{
    size_t used = strlen(err->message);
    size_t size = strnlen(text, sizeof err->message - used - 1);
    memcpy(err->message + used, text, size);
    err->message[used + size] = '\0';
}

static enum error_kind kind_of_errno(int code)
{
    switch (code) {
    case ENOENT:
        return ERROR_NOT_FOUND;
    case ENOMEM:
        return ERROR_NO_MEMORY;
    case ENOSPC:
    case EDQUOT:
        return ERROR_NO_SPACE;
    default:
        return ERROR_IO;
    }
}

void error_format(struct error *err, enum error_kind kind, const char *format, ...)
{
    /* The arguments may point into the old message. */
    struct error fresh = {.kind = kind};
    va_list args;
    va_start(args, format);
    vsnprintf(fresh.message, sizeof fresh.message, format, args);
    va_end(args);
    *err = fresh;
}

void error_format_errno(struct error *err, int code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(err->message, sizeof err->message, format, args);
    va_end(args);
    err->kind = kind_of_errno(code);
    char text[128];
    append(err, ": ");
    append(err, strerror_r(code, text, sizeof text));
}

void error_format_context(struct error *err, const char *format, ...)
{
    struct error outer = {.kind = err->kind};
    va_list args;
    va_start(args, format);
    vsnprintf(outer.message, sizeof outer.message, format, args);
    va_end(args);
    append(&outer, ": ");
    append(&outer, err->message);
    *err = outer;
}
