#include "engine/blocks/resample.h"

#include "engine/base/common.h"

#include <math.h>
#include <stdlib.h>

#define CHANNELS 3
#define WEIGHT_BITS 22
#define SUPPORT 2 /* of the cubic, on each side */
/* Filters are made a few at a time, since all of them take 16 bytes for each pixel of a side. */
#define MAX_FILTERS 256
#define FILTER_ROOM 16384

/* A picture as lines of pixels that run along the axis being resampled. */
struct lines {
    uint8_t *bytes;
    size_t length;
    size_t pixel_stride, line_stride;
};

/* The inputs that make one output. */
struct filter {
    size_t first, count;
    int32_t *weights;
};

/* The operations are in Pillow's order, since a last bit can decide a weight's rounding. */
static double cubic(double distance)
{
    double t = fabs(distance);
    if (t < 1)
        return (1.5 * t - 2.5) * t * t + 1;
    return t < SUPPORT ? (((t - 5) * t + 8) * t - 4) * -0.5 : 0;
}

static void make_filter(size_t from, size_t to, size_t output, struct filter *filter)
{
    double scale = (double)from / (double)to, spread = fmax(scale, 1), step = 1 / spread;
    double centre = ((double)output + 0.5) * scale, total = 0;
    size_t first = (size_t)fmax(centre - SUPPORT * spread + 0.5, 0);
    size_t end = min_size((size_t)(centre + SUPPORT * spread + 0.5), from);
    for (size_t i = first; i < end; i++)
        total += cubic(((double)i - centre + 0.5) * step);
    for (size_t i = first; i < end; i++) {
        double weight = cubic(((double)i - centre + 0.5) * step) / total * (1 << WEIGHT_BITS);
        filter->weights[i - first] = (int32_t)(weight + copysign(0.5, weight));
    }
    filter->first = first;
    filter->count = end - first;
}

static void apply_filter(const struct filter *filter, const uint8_t *line, size_t stride,
                         uint8_t *out)
{
    const uint8_t *pixel = line + filter->first * stride;
    int32_t sums[CHANNELS] = {0};
    for (size_t i = 0; i < filter->count; i++)
        for (size_t channel = 0; channel < CHANNELS; channel++)
            sums[channel] += filter->weights[i] * pixel[i * stride + channel];
    for (size_t channel = 0; channel < CHANNELS; channel++) {
        int32_t sum = sums[channel] + (1 << (WEIGHT_BITS - 1));
        out[channel] = sum < 0 ? 0 : (uint8_t)min_size((size_t)sum >> WEIGHT_BITS, UINT8_MAX);
    }
}

/* At an equal length each filter has one weight that is not zero, and this is a copy. */
static bool resample_lines(struct lines from, struct lines to, size_t n_lines)
{
    size_t most_inputs = 2 * (size_t)SUPPORT * divide_up(from.length, to.length) + 1;
    size_t at_once = min_size(divide_up(FILTER_ROOM, most_inputs), MAX_FILTERS);
    int32_t *weights = calloc(at_once * most_inputs, sizeof *weights);
    if (!weights)
        return false;
    struct filter filters[MAX_FILTERS];
    for (size_t first = 0; first < to.length; first += at_once) {
        size_t count = min_size(at_once, to.length - first);
        for (size_t i = 0; i < count; i++) {
            filters[i].weights = weights + i * most_inputs;
            make_filter(from.length, to.length, first + i, &filters[i]);
        }
        for (size_t line = 0; line < n_lines; line++)
            for (size_t i = 0; i < count; i++)
                apply_filter(&filters[i], from.bytes + line * from.line_stride, from.pixel_stride,
                             to.bytes + line * to.line_stride + (first + i) * to.pixel_stride);
    }
    free(weights);
    return true;
}

/* A rectangle within a picture's rows. */
struct area {
    uint8_t *bytes;
    size_t width, height, stride;
};

static struct lines rows_of(struct area area)
{
    return (struct lines){area.bytes, area.width, CHANNELS, area.stride};
}

static struct lines columns_of(struct area area)
{
    return (struct lines){area.bytes, area.height, area.stride, CHANNELS};
}

static bool resample(struct area from, struct area to)
{
    struct area between = {NULL, to.width, from.height, to.width * CHANNELS};
    between.bytes = calloc(between.height, between.stride);
    bool ok = between.bytes && resample_lines(rows_of(from), rows_of(between), from.height) &&
              resample_lines(columns_of(between), columns_of(to), to.width);
    free(between.bytes);
    return ok;
}

/* Halves go to the even side, as in Python. */
static size_t rounded(double value)
{
    return (size_t)rint(value);
}

bool resample_padded(const struct picture *picture, uint8_t grey, const struct picture *out,
                     struct error *err)
{
    double width = (double)picture->width, height = (double)picture->height;
    double box_aspect = (double)out->width / (double)out->height;
    struct area to = {out->rgb, out->width, out->height, out->width * CHANNELS};
    if (width / height > box_aspect)
        to.height = max_size(rounded(height / width * (double)out->width), 1);
    else if (width / height < box_aspect)
        to.width = max_size(rounded(width / height * (double)out->height), 1);
    memset(out->rgb, grey, out->height * to.stride);
    to.bytes += rounded((double)(out->height - to.height) / 2) * to.stride +
                rounded((double)(out->width - to.width) / 2) * CHANNELS;
    struct area from = {picture->rgb, picture->width, picture->height, picture->width * CHANNELS};
    return resample(from, to) || error_no_memory(err, "resizing an image");
}
