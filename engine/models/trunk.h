/* The trunk's weights in memory. Matrices are pinned while the budget lasts. The rest, and the
 * tables that are read by row, are mapped from their files, so the kernel can always take their
 * pages back and the process is never killed for them. */
#pragma once

#include "engine/models/model.h"

struct trunk;

/* Fills the model's weights, which stay valid until trunk_free. The source must be a folder. */
struct trunk *trunk_load(const struct model *model, const struct compute *compute,
                         uint64_t budget_bytes, struct error *err);
void trunk_free(struct trunk *trunk);
