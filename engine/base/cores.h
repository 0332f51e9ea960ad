/* The physical cores that this process may use. */
#pragma once

#include <sched.h>
#include <stddef.h>
#include <stdint.h>

struct cores {
    size_t count;
    int16_t of_cpu[CPU_SETSIZE]; /* each below `count`, or -1 for a CPU that is not allowed */
};

/* From the calling thread's affinity. If that is unknown, no CPU has a core. */
void cores_find(struct cores *cores);
/* The logical CPUs of one core. */
cpu_set_t cores_cpus(const struct cores *cores, size_t core);
/* The cores' worth of time that the cgroups allow, or SIZE_MAX. */
size_t cores_quota(void);
