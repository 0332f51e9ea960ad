/* Telling whether two processes share a machine or a filesystem. The ids last until a reboot. */
#pragma once

#include <stdint.h>

uint64_t machine_id(void);
/* Of the filesystem that holds an existing path. */
uint64_t device_id(const char *path);
