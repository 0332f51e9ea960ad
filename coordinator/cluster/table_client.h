/* The rows of a model's tables, fetched from the workers through a small cache. It has connections
 * of its own, since its replies arrive while the layers' are being awaited. One thread owns it. */
#pragma once

#include "coordinator/cluster/dispatch.h"

/* The arguments must outlive the reader. */
struct table_reader *table_client_open(struct members *members, const struct step *step,
                                       struct error *err);
void table_client_close(struct table_reader *reader);
