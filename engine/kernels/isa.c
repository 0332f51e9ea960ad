#include "engine/kernels/isa.h"

#include <stdio.h>
#include <string.h>

static bool always(void)
{
    return true;
}

#if defined(__x86_64__) && !defined(SCALAR_ONLY)
#include <cpuid.h>

static bool has_avx2(void)
{
    unsigned eax, ebx, ecx, edx;
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}
#endif

#ifdef HAVE_AVXVNNI
/* It uses the registers of AVX2. Older compilers have no name for this feature. */
static bool has_avxvnni(void)
{
    unsigned last_subleaf, eax, ebx, ecx, edx;
    return has_avx2() && __get_cpuid_count(7, 0, &last_subleaf, &ebx, &ecx, &edx) &&
           last_subleaf >= 1 && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & 1U << 4);
}
#endif

#ifdef HAVE_AVX512
/* The builtin also checks that the operating system saves the wide registers and the masks. */
static bool has_avx512(void)
{
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni");
}
#endif

#if defined(__aarch64__) && !defined(SCALAR_ONLY)
#include <sys/auxv.h>

static bool has_dot_products(void)
{
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
}
#endif

static const struct isa isas[] = {
    {"scalar", always, weight_kernels_scalar, &vector_kernels_scalar, &recurrence_kernels_scalar},
#if defined(__x86_64__) && !defined(SCALAR_ONLY)
    {"avx2", has_avx2, weight_kernels_avx2, &vector_kernels_avx2, &recurrence_kernels_avx2},
#endif
#ifdef HAVE_AVXVNNI
    {"avxvnni", has_avxvnni, weight_kernels_avxvnni, &vector_kernels_avx2,
     &recurrence_kernels_avx2},
#endif
#ifdef HAVE_AVX512
    {"avx512", has_avx512, weight_kernels_avx512, &vector_kernels_avx2, &recurrence_kernels_avx2},
#endif
#if defined(__aarch64__) && !defined(SCALAR_ONLY)
    {"neon", has_dot_products, weight_kernels_neon, &vector_kernels_neon, &recurrence_kernels_neon},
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
