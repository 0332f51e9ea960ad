/* The matrices that are not pinned, read ahead of their use into a window of fixed size.
 *
 * Each is cut into pieces that fit a slot of the window. A piece remembers which one was wanted
 * after it the last time, and reader threads follow that chain, so the order in which a family uses
 * its matrices is learnt in one step and need not be declared. A matrix keeps its address in the
 * file's mapping, where it is always valid: the stream only offers a faster copy. The thread that
 * owns the compute owns the stream. */
#pragma once

#include "engine/kernels/compute.h"
#include "engine/models/trunk_files.h"
#include "engine/models/trunk_layout.h"

struct trunk_stream;

struct trunk_stream *trunk_stream_new(const struct trunk_files *files,
                                      const struct trunk_layout *layout, struct error *err);
void trunk_stream_free(struct trunk_stream *stream);

/* Adds a mapped matrix whose codes lie at `extent`. Add them in the likeliest order of use. */
void trunk_stream_add(struct trunk_stream *stream, const struct matrix *matrix,
                      struct extent extent);
/* Starts reading, and times the drive for a moment. */
bool trunk_stream_start(struct trunk_stream *stream, double *bytes_per_s, struct error *err);

struct weight_feed *trunk_stream_feed(struct trunk_stream *stream);
/* Fails if a read has; that piece was given as zeros. */
bool trunk_stream_check(struct trunk_stream *stream, struct error *err);
