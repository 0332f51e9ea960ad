/* The images of a batch's prompts. The vision tower takes turns with the steps, and a prompt waits
 * until the images in its next chunks are ready. */
#pragma once

#include "coordinator/scheduler/batch.h"

bool batch_awaits_images(const struct batch *batch, const struct slot *slot);
/* Gives the tower a turn, if it has work and one is due. A slot may be over afterwards. */
bool batch_advance_images(struct batch *batch);
