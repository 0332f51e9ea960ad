/* A file of weights, opened to bypass the page cache where its filesystem allows that. */
#pragma once

#include "engine/base/common.h"
#include "engine/base/error.h"

/* Of every read's offset, length and memory. */
#define DRIVE_ALIGNMENT 4096

/* The memory that a read of `size` bytes from any offset needs. */
static inline size_t drive_room(size_t size)
{
    return round_up(size, DRIVE_ALIGNMENT) + DRIVE_ALIGNMENT;
}

/* Start from {0}. */
struct drive_file {
    char *path; /* NULL while closed */
    int fd;
    bool direct;
};

bool drive_file_open(struct drive_file *file, const char *path, struct error *err);
void drive_file_close(struct drive_file *file);
