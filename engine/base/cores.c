#include "engine/base/cores.h"

#include "engine/base/cgroup.h"
#include "engine/base/common.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* The lowest-numbered CPU on the same physical core, which serves as the core's name. */
static size_t first_sibling(size_t cpu)
{
    char folder[64];
    uint64_t first[2];
    snprintf(folder, sizeof folder, "/sys/devices/system/cpu/cpu%zu/topology", cpu);
    bool known = cgroup_read(folder, "thread_siblings_list", NULL, first);
    return known && first[0] < CPU_SETSIZE ? (size_t)first[0] : cpu;
}

void cores_find(struct cores *cores)
{
    int16_t by_name[CPU_SETSIZE];
    memset(by_name, -1, sizeof by_name);
    memset(cores->of_cpu, -1, sizeof cores->of_cpu);
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) {
        long online = sysconf(_SC_NPROCESSORS_ONLN);
        cores->count = online > 0 ? (size_t)online : 1;
        return;
    }
    cores->count = 0;
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed))
            continue;
        int16_t *core = &by_name[first_sibling(cpu)];
        if (*core < 0)
            *core = (int16_t)cores->count++;
        cores->of_cpu[cpu] = *core;
    }
}

cpu_set_t cores_cpus(const struct cores *cores, size_t core)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (cores->of_cpu[cpu] == (int16_t)core)
            CPU_SET(cpu, &cpus);
    return cpus;
}

static void apply_quota(const char *folder, void *context)
{
    size_t *n_cores = context;
    uint64_t quota[2] = {0}, period[2] = {0};
    if (cgroup_read(folder, "cpu.max", NULL, quota))
        period[0] = quota[1];
    else if (!cgroup_read(folder, "cpu.cfs_quota_us", NULL, quota) ||
             !cgroup_read(folder, "cpu.cfs_period_us", NULL, period))
        return;
    if (period[0] > 0)
        *n_cores = min_size(*n_cores, divide_up(quota[0], period[0]));
}

size_t cores_quota(void)
{
    size_t n_cores = SIZE_MAX;
    cgroup_visit("cpu", apply_quota, &n_cores);
    return n_cores;
}
