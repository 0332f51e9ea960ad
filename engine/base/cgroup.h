/* The control groups that limit this process, version 1 or 2. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Calls `visit` for the folder of this process's group under a controller ("memory", "cpu"), and
 * for each ancestor's. Inside a container some of those folders do not exist. */
void cgroup_visit(const char *controller, void (*visit)(const char *folder, void *context),
                  void *context);

/* Reads up to two numbers from a file or, given a `key`, from its line that starts with that word.
 * False if there is none, or if it says "max" or is negative, which both mean no limit. */
bool cgroup_read(const char *folder, const char *file, const char *key, uint64_t values[2]);
