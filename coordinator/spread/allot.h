/* The stages of a spread that settle what each drive is to hold, of the banks in the record. */
#pragma once

#include "coordinator/spread/state.h"

/* Fills `placement` and the record's shares, which stay as they are if they can. */
bool allot_shares(struct spread *spread, struct error *err);
/* Whether each drive has room for its present share of the drafter too. */
bool allot_check_head(struct spread *spread, struct error *err);
/* Fills `wanted`, given the shares and the holders. */
bool allot_slices(struct spread *spread, struct error *err);
