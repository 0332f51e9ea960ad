/* The dashboard's files, which embed.cmake turns into C at build time. They are constant. */
#pragma once

#include <stddef.h>

struct web_file {
    const char *name, *content_type;
    const unsigned char *bytes;
    size_t size;
};

/* Ends with a row of zeros. */
extern const struct web_file web_files[];
