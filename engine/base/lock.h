/* Turn-taking between processes that write the same file. */
#pragma once

#include "engine/base/error.h"

/* Opens or creates the file, to read and write, once no other process has it open this way.
 * Returns the descriptor, or -1. The turn ends when it is closed, or the process dies. */
int file_open_locked(const char *path, struct error *err);
