/* Products with the common integer types, for AVX-VNNI. All its other kernels are AVX2's. */
#define ADD_QUADS _mm256_dpbusd_avx_epi32

#include "engine/kernels/dots_vnni.h"
#include "engine/kernels/matrix_avx2.h"

INLINE void multiply_panel(enum weight_type type, struct walk *walk, size_t first, size_t end)
{
    panel_by_tiles(type, walk, first, end);
}

static void band_avxvnni(const struct band *band)
{
    band_vnni(band);
}

const struct weight_kernels weight_kernels_avxvnni[WEIGHT_TYPE_COUNT] = {
    AVX2_KERNELS(strip_f32_avx2, strip_f16_avx2, strip_bf16_avx2, band_avxvnni),
};
