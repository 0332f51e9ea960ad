#include "engine/kernels/isa.h"

#include <stdio.h>
#include <string.h>

static bool always(void)
{
    return true;
}

#if defined(__x86_64__)
#include <cpuid.h>

static bool has_avx2(void)
{
    unsigned eax, ebx, ecx, edx;
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}
#endif

static const struct isa isas[] = {
    {"scalar", always, weight_kernels_scalar, &vector_kernels_scalar, &recurrence_kernels_scalar},
#if defined(__x86_64__)
    {"avx2", has_avx2, weight_kernels_avx2, &vector_kernels_avx2, &recurrence_kernels_avx2},
#endif
};

const struct isa *isa_at(size_t index)
{
    return index < COUNT_OF(isas) ? &isas[index] : NULL;
}

const struct isa *isa_find(const char *name, struct error *err)
{
    const struct isa *named = NULL, *best = NULL;
    char choices[128] = "auto";
    for (size_t i = 0; i < COUNT_OF(isas); i++) {
        if (name && strcmp(name, isas[i].name) == 0)
            named = &isas[i];
        if (isas[i].supported()) {
            size_t used = strlen(choices);
            snprintf(choices + used, sizeof choices - used, ", %s", isas[i].name);
            best = &isas[i];
        }
    }
    if (!name || strcmp(name, "auto") == 0)
        return best;
    if (named && named->supported())
        return named;
    if (named)
        error_format(err, ERROR_UNSUPPORTED, "this CPU cannot run the %s kernels; use one of: %s",
                     name, choices);
    else
        error_format(err, ERROR_USAGE, "unknown instruction set '%s'; use one of: %s", name,
                     choices);
    return NULL;
}
