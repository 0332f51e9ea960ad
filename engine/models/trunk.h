/* The trunk's weights in memory. Matrices are pinned as far as the budget allows, and the rest are
 * streamed for every step. Tables that are read by row are mapped from their files, so the kernel
 * can always take their pages back. The thread that owns the compute owns the trunk. */
#pragma once

#include "engine/kernels/compute.h"
#include "engine/models/trunk_layout.h"

struct trunk;

struct trunk_request {
    uint64_t budget_bytes; /* at least trunk_least_bytes */
    enum trunk_precision precision;
    /* For the quantised matrices: whose they are, and the model's own folder if they are to be kept
     * there and not in Shimmer's home. */
    uint64_t fingerprint;
    const char *folder;
};

/* Fills the model's weights and its extras', which stay valid until trunk_free. The source must be
 * a folder, and the compute must outlive the trunk. */
struct trunk *trunk_load(const struct model *model, struct compute *compute,
                         const struct trunk_request *request, struct error *err);
void trunk_free(struct trunk *trunk);
bool trunk_is_streamed(const struct trunk *trunk);

/* Fails, now and from then on, if weights that are still on disk could not be read. Zeros were used
 * in their place, so call it before trusting any result. */
bool trunk_check(const struct trunk *trunk, struct error *err);
